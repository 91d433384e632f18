"""Puts the verbs together, and turns errors into a sentence and an exit status."""

import importlib
import sys

import typer

from handrail._cli import output
from handrail._core.errors import HandrailError, Invalid

# Each has a `verbs` Typer, and imports nothing heavy until one of its verbs is run.
MODULES = (
    "demo",
    "running",
    "working",
    "serving",
    "looking",
    "deciding",
    "steering",
    "governing",
    "tokens",
    "auditing",
    "measuring",
    "tenancy",
    "crashtest",
    "releasing",
    "keeping",
    "bridges",
)


def build() -> typer.Typer:
    cli = typer.Typer(
        help="A durable control plane for LLM agents. Start with `handrail demo`.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for name in MODULES:
        cli.add_typer(importlib.import_module(f"handrail._cli.{name}").verbs)
    return cli


def main() -> None:
    try:
        build()(prog_name="handrail")
    except HandrailError as error:
        output.complain(str(error))
        sys.exit(2 if isinstance(error, Invalid) else 1)
