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
    def __init__(self, postgres, settings: dict[str, str], folder: Path):
        self.faults = Counter()
        self._postgres = postgres
        self._environment = os.environ | settings | {"HANDRAIL_LEASE_SECONDS": str(LEASE_SECONDS)}
        self._folder = folder

    def __enter__(self):
        self._workers = [self._start(place) for place in range(WORKERS)]
        return self

    def __exit__(self, *_):
        for worker in self._workers:
            worker.kill()
            worker.wait()

    async def suffer(self, fault: str, dice: random.Random) -> None:
        self._check_alive()
        self.faults[fault] += 1
        place = dice.randrange(WORKERS)
        victim = self._workers[place]
        if fault == "SIGKILL":
            victim.kill()
            victim.wait()
            self._workers[place] = self._start(place)
        elif fault == "SIGSTOP":
            victim.send_signal(signal.SIGSTOP)
            await asyncio.sleep(dice.uniform(LEASE_SECONDS + 0.5, LONGEST_FREEZE))
            victim.send_signal(signal.SIGCONT)
        else:
            await self._until_connected()
            await asyncio.to_thread(self._postgres.restart, crash=dice.random() < 0.5)

    async def _until_connected(self) -> None:
        """A worker that has never reached its database exits, as it takes the address for a wrong one."""
        while not all("Working for" in self._log(place).read_text() for place in range(WORKERS)):
            self._check_alive()
            await asyncio.sleep(0.05)

    def _check_alive(self) -> None:
        for place, worker in enumerate(self._workers):
            if (status := worker.poll()) is not None:
                said = self._log(place).read_text()[-4000:]
                raise RuntimeError(f"A worker ended by itself with status {status}:\n{said}")

    def _log(self, place: int) -> Path:
        return self._folder / f"worker-{place}.log"

    def _start(self, place: int):
        command = [sys.executable, "-m", "handrail", "worker", "--app", "chaos.worker", "--concurrency", "16"]
        with self._log(place).open("wb") as log:
            return subprocess.Popen(command, cwd=ROOT, env=self._environment, stdout=log, stderr=log)
