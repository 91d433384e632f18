"""Three worker processes, and what befalls them."""

import asyncio
import os
import random
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

from chaos.refunds import LONGEST_FREEZE

WORKERS = 3
LEASE_SECONDS = 2
ROOT = Path(__file__).resolve().parents[1]


class Fleet:
    def __init__(self, postgres, settings: dict[str, str], log: Path):
        self.faults = Counter()
        self._postgres = postgres
        self._environment = os.environ | settings | {"HANDRAIL_LEASE_SECONDS": str(LEASE_SECONDS)}
        self._log = log

    def __enter__(self):
        self._workers = [self._start() for _ in range(WORKERS)]
        return self

    def __exit__(self, *_):
        for worker in self._workers:
            worker.kill()
            worker.wait()

    async def suffer(self, fault: str, dice: random.Random) -> None:
        if ended := [worker.returncode for worker in self._workers if worker.poll() is not None]:
            raise RuntimeError(f"A worker ended by itself with status {ended[0]}:\n{self._log.read_text()[-4000:]}")
        self.faults[fault] += 1
        place = dice.randrange(WORKERS)
        victim = self._workers[place]
        if fault == "SIGKILL":
            victim.kill()
            victim.wait()
            self._workers[place] = self._start()
        elif fault == "SIGSTOP":
            victim.send_signal(signal.SIGSTOP)
            await asyncio.sleep(dice.uniform(LEASE_SECONDS + 0.5, LONGEST_FREEZE))
            victim.send_signal(signal.SIGCONT)
        else:
            await asyncio.to_thread(self._postgres.restart, crash=dice.random() < 0.5)

    def _start(self):
        command = [sys.executable, "-m", "handrail", "worker", "--app", "chaos.worker", "--concurrency", "16"]
        with self._log.open("ab") as log:
            return subprocess.Popen(command, cwd=ROOT, env=self._environment, stdout=log, stderr=log)
