"""One row of a statement, and the error for a file whose rows cannot be trusted."""

import datetime
import re
import unicodedata
from dataclasses import dataclass, field
from decimal import Decimal


@dataclass(frozen=True, slots=True)
class Entry:
    """One movement of money. Money in is positive; `currency` is empty where the file names none."""

    reference: str
    amount: Decimal
    date: datetime.date
    description: str = ""
    currency: str = ""
    sided: bool = field(default=False, compare=False)
    """Its sign comes from the word debit or credit, read as a bank means it. A ledger may mean the opposite."""


class StatementError(ValueError):
    """A file was refused. The message names the file, the line, the cause and the fix."""


class Refusal(Exception):
    """Why a reader gave up. `read_entries` adds the file's name."""

    def __init__(self, cause: str, fix: str, line: int | None = None) -> None:
        super().__init__(f"{cause}. {fix}.")
        self.line = line


def one_line(text: str) -> str:
    """Free text as a person sees it: single spaces, composed accents, no control characters."""
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", unicodedata.normalize("NFC", text)).strip()


def quoted(text: str) -> str:
    """Show a piece of a file in a message: short, and with control characters escaped."""
    return repr(text if len(text) <= 60 else text[:60] + "...")
