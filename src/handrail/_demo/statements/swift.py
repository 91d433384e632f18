"""Read MT940 through the mt-940 library, and refuse what it would pass over in silence."""

import datetime
import io
import logging
import re
from collections.abc import Iterator, Mapping
from typing import Any

from handrail._demo.statements.entry import Entry, Refusal, one_line

_STATEMENT_START = re.compile(rb"(?m)^(?=(?:\xef\xbb\xbf)?:20:)")
_OPENING = re.compile(rb"(?m)^:60[FM]?:")
_MOVEMENT = re.compile(rb"(?m)^:61:")
_CLOSING = re.compile(rb"(?m)^:62[FM]?:")
_TAG = re.compile(rb"(?m)^:(\d\d[A-Z]?):[^\n]*")
_NO_REFERENCE = {"", "N", "NONREF", "NOTPROVIDED", "KREF+", "EREF", "MARF", "PREF"}
_REFERENCE_FIELDS = ("customer_reference", "end_to_end_reference", "bank_reference")
_TEXT_FIELDS = ("posting_text", "applicant_name", "purpose", "additional_purpose", "transaction_details")
_AGAIN = "Download the statement from the bank again"
_PARSE_ERRORS = (RuntimeError, ValueError, ArithmeticError, LookupError, TypeError)

# The library logs its regular expressions when a field is malformed; with no handler they would reach the terminal.
logging.getLogger("mt940").addHandler(logging.NullHandler())


def read_mt940(data: bytes, encoding: str | None) -> list[Entry]:
    """Read the movements of every statement in the file."""
    preamble, *statements = _STATEMENT_START.split(data)
    if not statements or _MOVEMENT.search(preamble):
        raise Refusal("looks like MT940 but does not begin with a statement (:20:)", _AGAIN, 1)
    entries: list[Entry] = []
    line = preamble.count(b"\n") + 1
    for statement in statements:
        entries += _read_statement(statement, encoding, line)
        line += statement.count(b"\n")
    return entries


def _read_statement(statement: bytes, encoding: str | None, line: int) -> Iterator[Entry]:
    if not _OPENING.search(statement):
        raise Refusal("this MT940 statement has no opening balance (:60F:)", _AGAIN, line)
    if not _CLOSING.search(statement):
        raise Refusal("this MT940 statement has no closing balance (:62F:), so it may be cut short", _AGAIN, line)
    try:
        parsed = _parse(statement, encoding)
    except _PARSE_ERRORS:
        raise _malformed(statement, encoding, line) from None
    expected = len(_MOVEMENT.findall(statement))
    # The library ends an amount at any stray character, and overwrites a movement that has no type with the next.
    readable = sum(1 for movement in parsed if movement.data.get("id"))
    if readable != expected:
        cause = f"only {readable} of this statement's {expected} movements (:61:) can be read"
        raise Refusal(cause, "Check that each has an amount and then a type, like 250,00NTRF", line)
    if not expected and _balance(parsed.data, "opening") != _balance(parsed.data, "closing"):
        raise Refusal("this statement's balance changes, but it has no movement (:61:)", _AGAIN, line)
    return (_entry(movement.data) for movement in parsed)


def _parse(statement: bytes, encoding: str | None) -> Any:
    import mt940

    # Without these options a reversed credit comes out positive.
    return mt940.parse(io.BytesIO(statement), encoding=encoding, options=mt940.Options.all())


def _malformed(statement: bytes, encoding: str | None, line: int) -> Refusal:
    """The library's errors carry no position, so find the first field that fails alone."""
    for field in _TAG.finditer(statement):
        try:
            _parse(field[0], encoding)
        except _PARSE_ERRORS:
            line += statement.count(b"\n", 0, field.start())
            return Refusal(f"the MT940 field :{field[1].decode()}: is malformed", _AGAIN, line)
    return Refusal("this MT940 statement has a malformed field", _AGAIN, line)


def _balance(fields: Mapping[str, Any], which: str) -> object:
    return next((value.amount for name, value in fields.items() if name.endswith(f"{which}_balance")), None)


def _entry(fields: Mapping[str, Any]) -> Entry:
    # A reference that is given in both :61: and :86: arrives as two lines.
    references = (one_line(part) for name in _REFERENCE_FIELDS for part in (fields.get(name) or "").split("\n"))
    text = " ".join(fields.get(name) or "" for name in ("extra_details", *_TEXT_FIELDS))
    return Entry(
        reference=next((reference for reference in references if reference.upper() not in _NO_REFERENCE), ""),
        amount=fields["amount"].amount,
        date=datetime.date.fromordinal(fields["date"].toordinal()),
        description=one_line(text),
        currency=fields["amount"].currency or "",
    )
