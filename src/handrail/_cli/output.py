"""Printing. Text from users and models stays text: no markup, and no control characters."""

import json
import re
import sys
from collections.abc import Iterable, Sequence

import pydantic_core
from rich.console import Console
from rich.table import Table
from rich.text import Text

# C0 but tab and newline, DEL and C1, surrogates, and the marks that reorder text.
_CONTROLS = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


def plain(value: object, style: str = "") -> Text:
    return Text(_CONTROLS.sub(lambda found: ascii(found.group())[1:-1], "" if value is None else str(value)), style)


def console() -> Console:
    """Off a terminal nothing is wrapped, so that ids and commands survive a pipe."""
    return Console(highlight=False, markup=False, emoji=False, width=None if sys.stdout.isatty() else 10_000)


def say(value: object = "", style: str = "") -> None:
    console().print(value if isinstance(value, Text) else plain(value, style), soft_wrap=True)


def complain(message: str) -> None:
    Console(stderr=True, highlight=False).print(plain(message, "red"), soft_wrap=True)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        grid.add_column(heading, overflow="fold", no_wrap=heading in ("id", "run"))
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    console().print(grid)


def as_json(value: object) -> None:
    print(json.dumps(pydantic_core.to_jsonable_python(value, bytes_mode="base64"), indent=2))
