"""Open a file, tell its format and hand it to the right reader."""

import codecs
import os
import re
from pathlib import Path
from typing import get_args

from handrail._demo.statements.dates import DateOrder
from handrail._demo.statements.entry import Entry, Refusal, StatementError, quoted
from handrail._demo.statements.swift import read_mt940
from handrail._demo.statements.table import read_csv

MAX_BYTES = 50_000_000

_MT940_TAG = re.compile(rb"(?m)(?:^|\r)(?:\xef\xbb\xbf)?:(?:20|25|60[FM]|61):")
_OTHER_FORMATS = {
    b"%PDF": "a PDF document",
    b"PK\x03\x04": "a workbook (xlsx, ods) or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook (xls)",
    b"\x1f\x8b": "a gzip archive",
    b"<?xml": "an XML document",
}
_EXPORT = "Export the statement as CSV or MT940"


def read_entries(
    path: str | os.PathLike[str],
    *,
    date_order: DateOrder | None = None,
    decimal_mark: str | None = None,
    encoding: str | None = None,
) -> list[Entry]:
    """Read every row of a CSV or MT940 file, or raise `StatementError`.

    The options are needed only for a file that is refused without them, and the refusal names the one to give.
    """
    try:
        _check_options(date_order, decimal_mark, encoding)
        data = _load(Path(path))
        encoding = _own_encoding(data) or encoding
        if _MT940_TAG.search(data[:4096]):
            return read_mt940(b"\n".join(data.splitlines()), encoding)
        return read_csv(_decode(data, encoding), date_order, decimal_mark)
    except Refusal as refusal:
        place = f"{os.fspath(path)}, line {refusal.line}" if refusal.line else os.fspath(path)
        raise StatementError(f"{place}: {refusal}") from None


def _check_options(date_order: str | None, decimal_mark: str | None, encoding: str | None) -> None:
    if date_order not in (None, *get_args(DateOrder)):
        raise Refusal(f"{date_order!r} is not a date order", "Give --date-order dmy, mdy or ymd")
    if decimal_mark not in (None, ".", ","):
        raise Refusal(f"{decimal_mark!r} is not a decimal mark", "Give --decimal-mark . or --decimal-mark ,")
    try:
        "".encode(encoding or "utf-8")
    except (LookupError, ValueError):
        raise Refusal(f"{quoted(encoding or '')} is not an encoding", "Give one such as --encoding cp1252") from None


def _load(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise Refusal(f"cannot be read ({error.strerror})", "Check the path and its permissions") from None
    if len(data) > MAX_BYTES:
        raise Refusal(f"is over the limit of {MAX_BYTES // 10**6} MB", "Split it by day or by account")
    if not data.removeprefix(codecs.BOM_UTF8).strip():
        raise Refusal("is empty", f"{_EXPORT} again")
    for signature, name in _OTHER_FORMATS.items():
        if data.startswith(signature):
            raise Refusal(f"is {name}", _EXPORT)
    return data


def _own_encoding(data: bytes) -> str | None:
    """What the bytes themselves show. It outranks --encoding, which may be meant for the other file of the two."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    try:
        return None if "\0" in data.decode() else "utf-8-sig"  # unmarked UTF-16 is full of NULs
    except UnicodeError:
        return None


def _decode(data: bytes, encoding: str | None) -> str:
    try:
        return data.decode(encoding or "utf-8-sig")
    except UnicodeError as error:
        raise Refusal(
            f"is not {encoding or 'UTF-8'} text",
            "Save it as 'CSV UTF-8', or name its encoding, such as --encoding cp1252 or cp1254",
            data.count(b"\n", 0, getattr(error, "start", 0)) + 1,
        ) from None
