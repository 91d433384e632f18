"""Real `handrail worker` processes on the app of shop.py."""

import os
import subprocess
import sys

from tests.support.services import ROOT


class Processes:
    def __init__(self, folder):
        self.folder = folder
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            process.kill()
            process.wait()
        print(self.log)

    def start(self, db, *options, lease=15, **settings):
        settings |= {"HANDRAIL_DB": db, "HANDRAIL_LEASE_SECONDS": str(lease), "SHOP_FOLDER": str(self.folder)}
        command = [sys.executable, "-m", "handrail", "worker", "--app", "tests.fleet.shop_app", *options]
        with (self.folder / "workers.log").open("ab") as log:
            process = subprocess.Popen(command, cwd=ROOT, env=os.environ | settings, stdout=log, stderr=log)
        self._started.append(process)
        return process

    def by_pid(self, pid):
        return next(process for process in self._started if process.pid == pid)

    @property
    def log(self):
        file = self.folder / "workers.log"
        return file.read_text() if file.exists() else ""
