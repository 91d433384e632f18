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
    "debit": {"debits", "debitamount", "dr"},
    "credit": {"credits", "creditamount", "cr"},
    "moneyout": {"paidout", "out", "outflow", "withdrawal", "withdrawals", "withdrawalamount"},
    "moneyin": {"paidin", "in", "inflow", "deposit", "deposits", "depositamount"},
    "debitcredit": {"creditdebit", "debitorcredit", "creditdebitindicator", "dc", "cd", "drcr", "crdr"},
    "type": {"transactiontype"},
}
# Where the money can be: in one column, or in two with what goes out first.
_MONEY = (("amount",), ("moneyout", "moneyin"), ("debit", "credit"))
_MARKS = ("debitcredit", "type")
_BRACKETED = re.compile(r"[(\[]([^()\[\]]*)[)\]]")


@dataclass(frozen=True)
class Header:
    line: int
    separator: str
    cells: list[str]
    columns: dict[str, int]
    """Where each part of a row is. With two columns of money, `amount` is money in and `out` is money out."""
    sided: bool
    """Those two are headed debit and credit."""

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
            money = next((names for names in _MONEY if all(name in found for name in names)), ())
            missing = [name for name in _REQUIRED if not (money if name == "amount" else name in found)]
            if not missing:
                return Header(number, separator, cells, _columns(found, money, number), "debit" in money)
            if len(missing) < len(closest[1]):
                closest = (number, missing)
    number, missing = closest
    fix = f"Give a header row with the columns {', '.join(_REQUIRED)} (debit and credit may stand for amount)"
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


def _columns(found: dict[str, list[int]], money: tuple[str, ...], line: int) -> dict[str, int]:
    used = ("reference", "date", "description", "currency", *money)
    columns = _one_each({name: found[name] for name in used if name in found}, line)
    if len(money) == 2:
        columns["out"], columns["amount"] = (columns.pop(name) for name in money)
    elif marks := [found[name][0] for name in _MARKS if name in found]:
        columns["mark"] = marks[0]
    return columns


def _one_each(found: dict[str, list[int]], line: int) -> dict[str, int]:
    for name, positions in found.items():
        if len(positions) > 1:
            cause = f"columns {positions[0] + 1} and {positions[1] + 1} could both be the {name}"
            raise Refusal(cause, f"Name one of them '{name}' and the other something else", line)
    return {name: positions[0] for name, positions in found.items()}
