"""Puts the verbs together, and turns errors into a sentence and an exit status."""

import gc
import importlib
import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from handrail._cli import output
from handrail._cli.helping import Verbs
from handrail._core.errors import HandrailError, Invalid
from handrail._telemetry import from_environment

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
    "evaluating",
    "releasing",
    "keeping",
    "bridges",
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"handrail {version('handrail')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def build() -> typer.Typer:
    cli = typer.Typer(
        cls=Verbs,
        rich_markup_mode=None,
        help="A durable control plane for LLM agents. Start with `handrail demo`.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    cli.callback()(_root)
    for name in MODULES:
        cli.add_typer(importlib.import_module(f"handrail._cli.{name}").verbs)
    return cli


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:  # the whole process is ours, and what it has imported lives to its end
        gc.freeze()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a terminal that lacks a character
    try:
        with from_environment():
            build()(arguments, prog_name="handrail")
    except KeyboardInterrupt:
        sys.exit(130)
    except HandrailError as error:
        output.complain(str(error))
        sys.exit(2 if isinstance(error, Invalid) else 1)
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        output.complain(f"{type(error).__name__}: {error}\nTo see where, run it again with PYTHONDEVMODE=1.")
        sys.exit(1)
