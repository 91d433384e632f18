"""Read the rows of a CSV file. A row is skipped only if it is plainly no movement; any other doubt is a refusal."""

import csv
import io
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from handrail._demo.statements.amounts import currency_in, read_amounts
from handrail._demo.statements.dates import DateOrder, read_dates
from handrail._demo.statements.entry import Entry, Refusal, one_line, quoted
from handrail._demo.statements.header import Header, find_header

_BALANCE = re.compile(r"(?:opening|closing) balance:?|balance (?:brought|carried) forward:?", re.I)
_TOTAL = re.compile(rf"(?:(?:grand |sub[- ]?)?totals?|sum|summe|(?:genel )?toplam) ?:?|{_BALANCE.pattern}", re.I)
_ROUNDED_REFERENCE = re.compile(r"\d(?:[.,]\d+)?E\+\d+")
_FORCED_TEXT = re.compile(r'="(.*)"|\'(.*)')
_SIGNS = {"d": -1, "dr": -1, "dbit": -1, "debit": -1, "c": 1, "cr": 1, "crdt": 1, "credit": 1}


class _Row(NamedTuple):
    line: int
    width: int
    reference: str
    amount: str
    date: str
    description: str
    currency: str = ""
    out: str = ""
    mark: str = ""


def read_csv(text: str, date_order: DateOrder | None, decimal_mark: str | None) -> list[Entry]:
    """Read the movements below the header."""
    lines = io.StringIO(text, newline=None)
    header = find_header(lines)
    rows = list(_movements(lines, header))
    _check_widths(rows, header)
    if "out" in header.columns:
        amounts, sided = _from_two_columns(rows, decimal_mark), header.sided
    else:
        amounts, sided = _from_one_column(rows, decimal_mark)
    dates = read_dates([(row.line, row.date) for row in rows], date_order)
    currency = header.currency
    return [
        Entry(one_line(_reference(row)), amount, day, one_line(row.description), _currency(row) or currency, sided)
        for row, amount, day in zip(rows, amounts, dates, strict=True)
    ]


def _from_one_column(rows: list[_Row], decimal_mark: str | None) -> tuple[list[Decimal], bool]:
    """The amounts, and whether their signs are taken from a column of debit and credit marks."""
    amounts = read_amounts([(row.line, row.amount) for row in rows], decimal_mark)
    signs = [_SIGNS.get(row.mark.lower().rstrip("."), 0) for row in rows]
    if not any(signs) or any(amount < 0 for amount in amounts):
        return amounts, False
    if not all(signs):
        odd = rows[signs.index(0)]
        cause = f"no amount has a sign, and {quoted(odd.mark)} is neither debit nor credit"
        raise Refusal(cause, "Write debit or credit in that cell, or give the amounts their signs", odd.line)
    return [amount * sign for amount, sign in zip(amounts, signs, strict=True)], True


def _from_two_columns(rows: list[_Row], decimal_mark: str | None) -> list[Decimal]:
    """Some banks write all money out with a minus. In other files a minus there marks a reversal."""
    cells = [
        (row.line, text or ("0" if row.out or row.amount else "")) for row in rows for text in (row.out, row.amount)
    ]
    figures = read_amounts(cells, decimal_mark)
    out, into = figures[::2], figures[1::2]
    sign = -1 if any(figure > 0 for figure in out) else 1
    return [received + sign * paid for paid, received in zip(out, into, strict=True)]


def _records(lines: io.StringIO, header: Header) -> Iterator[tuple[int, list[str]]]:
    # Strict, because otherwise one stray quote swallows the rows that follow it.
    trimmed = (line.rstrip(" \n") + "\n" for line in lines)
    reader = csv.reader(trimmed, delimiter=header.separator, skipinitialspace=True, strict=True)
    line = header.line + 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        fix = 'Close the quoted cell, and write a quote inside a cell as ""'
        raise Refusal(f"the row is not valid CSV ({error})", fix, line) from None


def _movements(lines: io.StringIO, header: Header) -> Iterator[_Row]:
    for line, cells in _records(lines, header):
        if not any(cells) or cells == header.cells or (cells[0].startswith("# ") and not any(cells[1:])):
            continue
        named = {name: cells[position] if position < len(cells) else "" for name, position in header.columns.items()}
        row = _Row(line, len(cells), **named)
        if _is_total(row, cells) or _is_units(row, header):
            continue
        if any(cells[len(header.cells) :]):
            raise _too_wide(row, header)
        yield row


def _is_total(row: _Row, cells: list[str]) -> bool:
    if _TOTAL.fullmatch(row.date):
        return True
    if row.date:  # A dated row that says "Total" may be a payment to a firm of that name.
        return bool(_BALANCE.fullmatch(row.reference or row.description))
    return any(_TOTAL.fullmatch(cell) for cell in ([row.reference] if row.reference else cells))


def _is_units(row: _Row, header: Header) -> bool:
    return row.line == header.line + 1 and not row.reference and not re.search(r"\d", row.amount + row.out + row.date)


def _check_widths(rows: list[_Row], header: Header) -> None:
    """Some banks end every row with a separator. If only some rows are wider, a cell has been split in two."""
    width = max(len(header.cells), min((row.width for row in rows), default=0))
    for row in rows:
        if row.width > width:
            raise _too_wide(row, header)


def _too_wide(row: _Row, header: Header) -> Refusal:
    cause = f"the row has {row.width} cells but the header has {len(header.cells)}"
    return Refusal(cause, f"Put double quotes around a cell that contains {header.separator!r}", row.line)


def _reference(row: _Row) -> str:
    if _ROUNDED_REFERENCE.fullmatch(row.reference):
        cause = f"a spreadsheet has rounded the reference to {quoted(row.reference)}"
        raise Refusal(cause, "Export the file again with that column formatted as text", row.line)
    forced = _FORCED_TEXT.fullmatch(row.reference)
    return "".join(forced.groups("")) if forced else row.reference


def _currency(row: _Row) -> str:
    return currency_in(row.currency.upper() or f"{row.amount} {row.out}")
