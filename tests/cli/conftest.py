import json
import re
import shlex
from pathlib import Path

import pytest

from tests.support.cli import invoke


class Shop:
    """The command line, set to the app in shop.py."""

    def __call__(self, *arguments):
        return invoke(*arguments)

    def json(self, *arguments):
        return invoke(*arguments, "--json").json

    def run(self, flow, *options, **inputs):
        return self.json("run", flow, "--input", json.dumps(inputs), *options)

    def propose(self, *orders, amount="250.00"):
        """Refunds that lee asks for and dana may approve. Gives the run's id and the proposals' ids."""
        self("users", "add", "dana", "--role", "finance").ok()
        run = self.run("make_good", "--as", "lee", orders=orders, amount=amount)
        proposals = sorted(run["unsettled"], key=lambda proposal: proposal["arguments"]["order"])
        return run["id"], *(proposal["id"] for proposal in proposals)

    def work(self):
        self("worker", "--until-idle").ok()

    def paste(self, result, **placeholders):
        """Run the last command that `result` suggests."""
        words = shlex.split(re.findall(r"(?m)handrail (.+)$", result.out)[-1])
        return self(*(placeholders.get(word, word) for word in words))

    def lines(self, file):
        return Path(file).read_text(encoding="utf-8").splitlines() if Path(file).exists() else []


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def shop(monkeypatch):
    monkeypatch.setenv("HANDRAIL_APP", str(Path(__file__).with_name("shop.py")))
    return Shop()
