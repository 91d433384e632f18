"""The two sides of a reconciliation. Steps pass references to them, since a day's rows can outgrow a step's result."""

import hashlib
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Literal

from handrail._demo.matching import Difference, Unmatched, match
from handrail._demo.sample import sample_entries
from handrail._demo.statements import MAX_BYTES, DateOrder, Entry, StatementError, read_entries

MAX_KEPT = 10_000  # differences that a run lists; counts and totals cover them all


@dataclass(frozen=True)
class File:
    """A CSV or MT940 file, and how to read it. With `sha256`, a file that has changed since is refused."""

    path: str
    date_order: DateOrder | None = None
    decimal_mark: str | None = None
    encoding: str | None = None
    sha256: str | None = None


@dataclass(frozen=True)
class Book:
    """One side as it was read. With no file, it is the made-up sample of its day."""

    side: Literal["bank", "ledger"]
    day: date
    file: File | None
    rows: int


@dataclass(frozen=True)
class Comparison:
    matched: int
    differences: int
    gross: Decimal
    net: Decimal
    rows: list[Unmatched]  # the largest first
    ledger_debits: Literal["in", "out"] | None  # which way they were read, if the ledger has debits and credits


def open_book(side: Literal["bank", "ledger"], day: date, file: File | None) -> Book:
    book = Book(side, day, file and pinned(file), rows=0)
    return replace(book, rows=len(_entries(book)))


def compare(bank: Book, ledger: Book) -> Comparison:
    found, debits = _match(_entries(bank), _entries(ledger))
    return Comparison(found.matched, len(found.rows), found.gross, found.net, found.rows[:MAX_KEPT], debits)


def _match(bank: list[Entry], ledger: list[Entry]) -> tuple[Difference, Literal["in", "out"] | None]:
    """A debit is money out to a bank and money in to a bookkeeper. Ledgers come both ways, so the rows decide."""
    as_bank = match(bank, ledger)
    if not any(entry.sided for entry in ledger):
        return as_bank, None
    as_books = match(bank, [replace(entry, amount=-entry.amount) for entry in ledger])
    better = (as_bank.matched, -as_bank.gross) > (as_books.matched, -as_books.gross)
    return (as_bank, "out") if better else (as_books, "in")


def pinned(file: File) -> File:
    """The file by its full path and its content, so that any worker reads the same rows."""
    path = Path(file.path).expanduser().absolute()
    return replace(file, path=str(path), sha256=file.sha256 or _fingerprint(path))


@lru_cache(maxsize=2)
def read(file: File) -> list[Entry]:
    """The rows of a pinned file."""
    entries = read_entries(
        file.path, date_order=file.date_order, decimal_mark=file.decimal_mark, encoding=file.encoding
    )
    if _fingerprint(Path(file.path)) != file.sha256:
        raise StatementError(f"{file.path}: has changed since the run began. Start a new run.")
    return entries


def _entries(book: Book) -> list[Entry]:
    return read(book.file) if book.file else sample_entries(book.day)[book.side == "ledger"]


def _fingerprint(path: Path) -> str:
    try:
        if path.exists() and not path.is_file():
            raise StatementError(f"{path}: is a folder or a pipe. Give a CSV or MT940 file.")
        with path.open("rb") as file:
            return hashlib.sha256(file.read(MAX_BYTES + 1)).hexdigest()
    except OSError as error:
        raise StatementError(
            f"{path}: cannot be read ({error.strerror}). Check the path and its permissions."
        ) from None
