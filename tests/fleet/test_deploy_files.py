"""The files in deploy/, without a container engine: their commands run as plain processes on real servers."""

import json
import re
import shutil
import sys
import tomllib
from contextlib import ExitStack

import pytest
import yaml

from tests.support.cli import execute, invoke, spawn, wait_for
from tests.support.services import ROOT, free_port
from tests.support.temporal import temporal_address  # noqa: F401

DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text()
COPIED = [name for line in re.findall(r"^COPY (.*)", DOCKERFILE, re.MULTILINE) for name in line.split()[:-1]]


def services(name):
    return yaml.safe_load((ROOT / "deploy" / name).read_text())["services"]


def test_the_dockerfile_names_files_and_extras_that_exist():
    let_in = re.findall(r"^!(.*)", (ROOT / "deploy/Dockerfile.dockerignore").read_text(), re.MULTILINE)
    assert [name for name in let_in if (ROOT / name).exists()] == COPIED
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(re.search(r"ARG EXTRAS=(.*)", DOCKERFILE)[1].split(",")) <= set(project["optional-dependencies"])
    assert {project["readme"], *project["license-files"]} <= set(COPIED)


@pytest.mark.slow
@pytest.mark.parametrize("file", ["compose.yaml", "compose.temporal.yaml"])
def test_the_services_commands_bring_up_a_fleet_that_pays_an_approved_refund(file, postgres_db, tmp_path, request):
    base, port = services("compose.yaml"), str(free_port())
    here = {"0.0.0.0": "127.0.0.1", "8000": port}
    if "temporal" in file:
        here["temporal:7233"] = request.getfixturevalue("temporal_address")
    shutil.copy(ROOT / "deploy/flows.py", tmp_path)
    settings = dict(pair.split("=") for pair in re.search(r"^ENV (.*)", DOCKERFILE, re.MULTILINE)[1].split())
    settings |= base["worker"]["environment"] | {"HANDRAIL_DB": postgres_db, "no_proxy": "127.0.0.1"}
    commands = [base["web"]["command"], *[services(file)["worker"]["command"]] * base["worker"]["deploy"]["replicas"]]
    _, _, *check = [word.replace("8000", port) for word in base["web"]["healthcheck"]["test"]]

    def handrail(*words):
        return invoke(*words, "--db", postgres_db, "--app", tmp_path / "flows.py", "--json").ok().json

    with ExitStack() as stack:
        fleet = [
            stack.enter_context(spawn(*(here.get(word, word) for word in command), cwd=tmp_path, env=settings))
            for command in commands
        ]
        assert "Serving refunds" in fleet[0].stdout.readline()
        assert all("Working for refunds" in worker.stderr.readline() for worker in fleet[1:])
        execute(*check, program=sys.executable, env=settings).ok()
        handrail("users", "add", "dana", "--role", "finance")
        handrail("start", "make_good", "--input", json.dumps({"payment_id": "p1", "amount": "250"}), "--as", "lee")
        (proposal,) = wait_for(lambda: handrail("approvals"))
        handrail("approve", proposal["id"], "--as", "dana")
        assert wait_for(lambda: handrail("runs", "--status", "completed"))[0]["result"] == "re_p1"
        for process in fleet:
            process.terminate()
        said = "".join(process.communicate(timeout=60)[0] for process in fleet)
        assert ([process.returncode for process in fleet], said.count("would now refund 250")) == ([0, 0, 0], 1)
