"""Running trials in interleaved rounds, each in a new process on a fresh database."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from bench.workloads import Workload
from tests.support.postgres import Postgres, find_binaries
from tests.support.services import ROOT

TRIAL_SECONDS = 600


@dataclass(frozen=True)
class Trial:
    """A trial's figures by metric, or why it has none."""

    workload: str
    contender: str
    figures: dict[str, float]
    error: str | None = None


@dataclass(frozen=True)
class Plan:
    workloads: list[Workload]
    contenders: list[str]
    rounds: int
    scale: float
    peers_python: str

    def order(self) -> Iterator[tuple[Workload, str]]:
        """Contenders take turns, and each round starts one further on, so drift in the machine falls on all alike."""
        for number in range(self.rounds):
            for workload in self.workloads:
                names = [name for name in workload.contenders if name in self.contenders]
                yield from ((workload, names[(number + turn) % len(names)]) for turn in range(len(names)))


def run_rounds(plan: Plan) -> Iterator[Trial]:
    with ExitStack() as stack:
        server = None
        if any(workload.database == "postgres" for workload in plan.workloads):
            server = stack.enter_context(Postgres(find_binaries(), durable=True))
        for workload, contender in plan.order():
            with server.database() if workload.database == "postgres" else sqlite_file() as db:
                yield run_trial(plan, workload, contender, db)


@contextmanager
def sqlite_file() -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="handrail-bench-") as folder:
        yield f"{folder}/bench.db"


def run_trial(plan: Plan, workload: Workload, contender: str, db: str) -> Trial:
    python = sys.executable if contender in ("handrail", "floor") else plan.peers_python
    command = [python, "-m", "bench.trial", workload.name, contender, db, str(plan.scale)]
    limit = TRIAL_SECONDS * max(1, plan.scale)
    # pip compiled the peers, so the checkout may cache its bytecode too.
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    try:
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=limit)
    except subprocess.TimeoutExpired:
        return Trial(workload.name, contender, {}, f"Not finished after {limit:g} s")
    if done.returncode:
        return Trial(workload.name, contender, {}, done.stderr.strip() or f"Exit status {done.returncode}")
    return Trial(workload.name, contender, json.loads(done.stdout.splitlines()[-1]))
