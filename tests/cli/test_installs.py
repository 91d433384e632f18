"""Handrail as users get it: in an environment of its own, outside the checkout, with no extra."""

import shutil
import sys
import venv

import pytest

from tests.support.cli import execute
from tests.support.services import ROOT, free_port, system_program

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def pip(*words):
    execute("-m", "pip", *words, "--quiet", "--disable-pip-version-check", program=sys.executable, timeout=800).ok()


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the working tree, so that uncommitted changes are tested too."""
    folder, git = tmp_path_factory.mktemp("source"), system_program("git")
    shutil.copytree(ROOT / "src", folder / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for words in (["init"], ["add", "."], [*author, "commit", "--message", "Test"]):
        execute(*words, program=git, cwd=folder).ok()
    return folder


@pytest.fixture(scope="module")
def installed(source, tmp_path_factory):
    """The programs of an environment that has the built wheel."""
    folder = tmp_path_factory.mktemp("installed")
    pip("wheel", source, "--no-deps", "--wheel-dir", folder)
    venv.create(folder / "venv", symlinks=True)
    pip("--python", folder / "venv", "install", *folder.glob("*.whl"), "--constraint", ROOT / "constraints.txt")
    return folder / "venv" / "bin"


def check_demo(installed):
    screen = execute("demo", program=installed / "handrail").ok().out
    assert "2,287 matched, 13 unmatched" in screen and "2 model calls" in screen
    assert f"{installed / 'handrail'} approve cmd_" in screen


def test_the_wheel_runs_the_demo_and_the_starter(installed):
    check_demo(installed)
    execute("init", program=installed / "handrail").ok()
    words = ["run", "refund_order", "--input", '{"order_id": "A-1"}', "--app", "flows.py", "--json"]
    assert execute(*words, program=installed / "handrail").json["result"] == "Refunded $40.00 on order A-1."


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        ("web", "serve --app demo --port {port}"),
        ("mcp", "mcp --app demo"),
        ("a2a", "a2a --app demo --port {port}"),
        ("temporal", "worker --app demo --temporal 127.0.0.1:{port}"),
        ("postgres", "migrate --db postgresql://127.0.0.1:{port}/handrail"),
        ("notices", "users add dana --notify json://127.0.0.1:{port}"),
        ("openai", "demo --model openai:gpt-4o"),
        ("anthropic", "demo --model anthropic:claude-haiku-4-5"),
        ("google", "demo --model google:gemini-2.5-flash"),
    ],
)
def test_a_missing_extra_is_named_with_its_install_command(installed, extra, words):
    result = execute(*words.format(port=free_port()).split(), program=installed / "handrail")
    said = result.out + result.err
    assert result.code != 0
    assert f'pip install ".[{extra}]"' in said
    assert "Traceback" not in said and "PYTHONDEVMODE" not in said


def test_a_git_url_gives_a_working_demo(installed, source):
    pip("--python", installed.parent, "uninstall", "--yes", "handrail")
    pip("--python", installed.parent, "install", f"git+{source.as_uri()}")
    check_demo(installed)
