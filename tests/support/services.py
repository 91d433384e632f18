"""Finding the programs that tests need, and what to do when one is absent."""

import os
import shutil
import socket
from pathlib import Path
from typing import NoReturn

import pytest

ROOT = Path(__file__).resolve().parents[2]
TOOLS = Path(os.environ.get("HANDRAIL_TOOLS") or Path.home() / ".cache" / "handrail-tools")


def in_ci() -> bool:
    return os.environ.get("CI", "").lower() in ("true", "1")


def missing(reason: str) -> NoReturn:
    """Skip on a laptop; fail in CI, which installs everything."""
    if in_ci():
        pytest.fail(f"CI must provide this: {reason}", pytrace=False)
    pytest.skip(reason)


def tool(folder: str, program: str) -> str:
    """The path of a program that `make tools` installs, such as `tool("temporal", "temporal")`."""
    path = TOOLS / folder / "bin" / program
    if not path.exists():
        missing(f"{path} is not installed; run `make tools`")
    return str(path)


def system_program(program: str) -> str:
    """The path of a program from the operating system's packages, such as chromium or promtool."""
    return shutil.which(program) or missing(f"{program} is not on PATH; see scripts/system-packages.sh")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
