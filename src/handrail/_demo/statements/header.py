"""Find a CSV file's header row, and with it the separator and the columns."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from handrail._demo.statements.amounts import currency_in
from handrail._demo.statements.entry import Refusal

HEADER_WITHIN_LINES = 100

_REQUIRED = ("reference", "amount", "date", "description")
_OTHER_NAMES = {
    "reference": {"ref", "refno", "referenceno", "referencenumber", "paymentreference", "transactionreference"},
    "amount": {"transactionamount", "amt"},
    "date": {"valuedate", "bookingdate", "postingdate", "transactiondate"},
    "description": {"details", "memo", "narrative"},
    "currency": {"ccy"},
}
_BRACKETED = re.compile(r"[(\[]([^()\[\]]*)[)\]]")


@dataclass(frozen=True)
class Header:
    line: int
    separator: str
    cells: list[str]
    columns: dict[str, int]

    @property
    def currency(self) -> str:
        """The currency in a heading such as "Amount (EUR)"."""
        unit = _BRACKETED.search(unicodedata.normalize("NFKC", self.cells[self.columns["amount"]]))
        return currency_in(unit[1]) if unit else ""


def find_header(lines: io.StringIO) -> Header:
    """Consume lines up to the first that names every column, whichever separator it takes."""
    closest: tuple[int, list[str]] = (1, list(_REQUIRED))
    for number, line in enumerate(islice(lines, HEADER_WITHIN_LINES), 1):
        for separator, cells in _splits(line):
            found = _candidates(cells)
            missing = [name for name in _REQUIRED if name not in found]
            if not missing:
                return Header(number, separator, cells, _one_each(found, number))
            if len(missing) < len(closest[1]):
                closest = (number, missing)
    number, missing = closest
    fix = f"Give a header row with the columns {', '.join(_REQUIRED)}"
    if len(missing) < len(_REQUIRED):
        raise Refusal(f"the header has no column named {' or '.join(missing)}", fix, number)
    cause = f"is neither MT940 nor CSV with a header row in its first {HEADER_WITHIN_LINES} lines"
    raise Refusal(cause, f"{fix}, in UTF-8 unless you give --encoding", number)


def _splits(line: str) -> Iterator[tuple[str, list[str]]]:
    for separator in ",;\t|":
        try:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        except csv.Error:
            continue  # Not a header, then: a title may hold anything.
        yield separator, [cell.strip() for cell in cells]


def _candidates(cells: list[str]) -> dict[str, list[int]]:
    """The positions that each column could have. Its own name wins over its other names."""
    words = [_word(cell) for cell in cells]
    found = {}
    for name, others in _OTHER_NAMES.items():
        exact = [position for position, word in enumerate(words) if word == name]
        if positions := exact or [position for position, word in enumerate(words) if word in others]:
            found[name] = positions
    return found


def _word(heading: str) -> str:
    # Dropping accents also undoes the dotted and dotless i of a change of case on a Turkish system.
    plain = unicodedata.normalize("NFKD", heading).upper().lower()
    return re.sub(r"[\W_]", "", _BRACKETED.sub("", plain))


def _one_each(found: dict[str, list[int]], line: int) -> dict[str, int]:
    for name, positions in found.items():
        if len(positions) > 1:
            cause = f"columns {positions[0] + 1} and {positions[1] + 1} could both be the {name}"
            raise Refusal(cause, f"Name one of them '{name}' and the other something else", line)
    return {name: positions[0] for name, positions in found.items()}
