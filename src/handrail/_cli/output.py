"""Printing. Text from users and models stays text: no markup, and no control characters."""

import json
import re
import sys
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import pydantic_core
from rich.console import Console
from rich.table import Table
from rich.text import Text

# C0 but tab and newline, DEL and C1, surrogates, and the marks that reorder text.
_CONTROLS = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069]")


def plain(value: object, style: str = "") -> Text:
    return Text(_CONTROLS.sub(lambda found: ascii(found.group())[1:-1], "" if value is None else str(value)), style)


def line(value: object, style: str = "", *, most: int | None = None) -> Text:
    """For text inside a line of ours, which a line break of its own could otherwise imitate."""
    text = ("" if value is None else str(value)).replace("\n", "\\n").replace("\t", " ")
    return plain(text if most is None or len(text) <= most else text[: most - 1] + "…", style)


def compact(value: object) -> str:
    return json.dumps(jsonable(value), ensure_ascii=False)


def jsonable(value: object) -> Any:
    return pydantic_core.to_jsonable_python(value, bytes_mode="base64")


def console() -> Console:
    """Off a terminal nothing is wrapped, so that ids and commands survive a pipe."""
    return Console(highlight=False, markup=False, emoji=False, width=None if sys.stdout.isatty() else 10_000)


def say(value: object = "", style: str = "") -> None:
    console().print(value if isinstance(value, Text) else plain(value, style), soft_wrap=True)


def complain(message: str) -> None:
    Console(stderr=True, highlight=False).print(plain(message, "red"), soft_wrap=True)


def note(message: str) -> None:
    """A remark that is no part of the result."""
    Console(stderr=True, highlight=False).print(plain(message, "dim"), soft_wrap=True)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, right: Collection[str] = ()) -> None:
    draw(grid(headings, rows, right=right))


def draw(drawn: Table) -> None:
    """Without the spaces that pad its last column."""
    screen = console()
    with screen.capture() as captured:
        screen.print(drawn)
    print(re.sub(r"(?m) +$", "", captured.get()), end="")


def grid(headings: Sequence[str], rows: Iterable[Sequence[object]], *, right: Collection[str] = ()) -> Table:
    """`right` names the columns of figures."""
    drawn = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        whole = heading in ("id", "run", *right)
        drawn.add_column(heading, overflow="fold", no_wrap=whole, justify="right" if heading in right else "left")
    for row in rows:
        drawn.add_row(*(cell if isinstance(cell, Text) else line(cell) for cell in row))
    return drawn


def as_json(value: object) -> None:
    print(json.dumps(jsonable(value), indent=2))
