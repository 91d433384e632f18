"""Match bank rows with ledger rows, one to one, by reference, amount and date."""

import datetime
import hashlib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from enum import StrEnum
from functools import partial
from typing import Literal

from handrail._demo.pairing import Pairing, pair_nearest, pair_within_tolerance
from handrail._demo.statements import Entry

Side = Literal["bank", "ledger", "both"]


class Kind(StrEnum):
    MISSING_IN_LEDGER = "missing_in_ledger"
    MISSING_IN_BANK = "missing_in_bank"
    DUPLICATE = "duplicate"
    AMOUNT_MISMATCH = "amount_mismatch"
    DATE_MISMATCH = "date_mismatch"


@dataclass(frozen=True, slots=True)
class Unmatched:
    """One difference. Where both sides have the row, its fields are the bank's and `ledger_*` are the ledger's."""

    id: str
    side: Side
    kind: Kind
    reference: str
    amount: Decimal
    date: datetime.date
    description: str
    difference: Decimal
    """Bank minus ledger."""
    currency: str = ""
    ledger_amount: Decimal | None = None
    ledger_date: datetime.date | None = None


@dataclass(frozen=True, slots=True)
class Difference:
    """The outcome of a reconciliation. `rows` has the largest difference first."""

    rows: list[Unmatched]
    matched: int
    net: Decimal
    """Bank minus ledger over `rows`. Opposite differences cancel out here, so do not alert on it."""
    gross: Decimal
    """The differences added without their signs: the figure to alert on."""
    rounding: Decimal
    """Bank minus ledger over the matched pairs: what the tolerance let through."""


def match(bank: Sequence[Entry], ledger: Sequence[Entry]) -> Difference:
    """Pair as many rows as possible and explain the rest. The order of the rows does not matter."""
    identity = partial(_identity, with_currency=all(entry.currency for side in (bank, ledger) for entry in side))

    def same_day(entry: Entry) -> Hashable:
        return identity(entry), entry.date

    agreed = _pair_by(same_day, pair_within_tolerance, bank, ledger)
    # Rows with no reference have nothing else in common, so they either agree or stand alone.
    bank_left, bank_blank = _split_by_reference(agreed.bank)
    ledger_left, ledger_blank = _split_by_reference(agreed.ledger)
    late = _pair_by(identity, pair_within_tolerance, bank_left, ledger_left)
    wrong = _pair_by(same_day, pair_nearest, late.bank, late.ledger)
    both = _pair_by(identity, pair_nearest, wrong.bank, wrong.ledger)

    rows = [_mismatch(Kind.DATE_MISMATCH, *pair) for pair in late.pairs]
    rows += [_mismatch(Kind.AMOUNT_MISMATCH, *pair) for pair in wrong.pairs + both.pairs]
    paired = agreed.pairs + late.pairs
    rows += _alone("bank", both.bank + bank_blank, (pair[0] for pair in paired), identity)
    rows += _alone("ledger", both.ledger + ledger_blank, (pair[1] for pair in paired), identity)
    return Difference(
        rows=_with_ids(rows),
        matched=len(agreed.pairs),
        net=sum((row.difference for row in rows), Decimal(0)),
        gross=sum((abs(row.difference) for row in rows), Decimal(0)),
        rounding=sum((ours.amount - theirs.amount for ours, theirs in agreed.pairs), Decimal(0)),
    )


def _canonical(reference: str) -> str:
    """A reference without what typing or a spreadsheet changes: case, spaces, and the zeros around a number."""
    text = "".join(unicodedata.normalize("NFKC", reference).casefold().split())
    number = re.fullmatch(r"([0-9]+)(?:\.0)?", text)
    return (number[1].lstrip("0") or "0") if number else text


def _identity(entry: Entry, *, with_currency: bool) -> Hashable:
    return _canonical(entry.reference), entry.currency if with_currency else ""


def _split_by_reference(entries: list[Entry]) -> tuple[list[Entry], list[Entry]]:
    return [e for e in entries if e.reference.strip()], [e for e in entries if not e.reference.strip()]


def _pair_by(
    key: Callable[[Entry], Hashable],
    pair: Callable[[list[Entry], list[Entry]], Pairing],
    bank: Iterable[Entry],
    ledger: Iterable[Entry],
) -> Pairing:
    groups: defaultdict[Hashable, tuple[list[Entry], list[Entry]]] = defaultdict(lambda: ([], []))
    for side, entries in enumerate((bank, ledger)):
        for entry in entries:
            groups[key(entry)][side].append(entry)
    whole = Pairing([], [], [])
    for group in groups.values():
        part = pair(*group)
        whole.pairs.extend(part.pairs)
        whole.bank.extend(part.bank)
        whole.ledger.extend(part.ledger)
    return whole


def _row(side: Side, kind: Kind, entry: Entry, difference: Decimal) -> Unmatched:
    return Unmatched(
        "", side, kind, entry.reference, entry.amount, entry.date, entry.description, difference, entry.currency
    )


def _mismatch(kind: Kind, bank: Entry, ledger: Entry) -> Unmatched:
    row = _row("both", kind, bank, bank.amount - ledger.amount)
    description = bank.description or ledger.description
    return replace(row, description=description, ledger_amount=ledger.amount, ledger_date=ledger.date)


def _alone(
    side: Side, entries: list[Entry], paired: Iterable[Entry], identity: Callable[[Entry], Hashable]
) -> Iterable[Unmatched]:
    """Rows with no partner. One that repeats the reference and amount of a paired row is a duplicate."""
    amounts = {entry.amount for entry in entries}
    seen = {(identity(e), e.amount) for e in paired if e.amount in amounts and e.reference.strip()}
    missing = Kind.MISSING_IN_LEDGER if side == "bank" else Kind.MISSING_IN_BANK
    for entry in entries:
        kind = Kind.DUPLICATE if (identity(entry), entry.amount) in seen else missing
        yield _row(side, kind, entry, entry.amount if side == "bank" else -entry.amount)


def _with_ids(rows: list[Unmatched]) -> list[Unmatched]:
    """Name each row by its content, so that the id survives changes to other rows."""
    taken: Counter[str] = Counter()
    named = []
    for row in sorted(rows, key=lambda row: (-abs(row.difference), row.date, row.reference, repr(row))):
        content = repr((row.side, _canonical(row.reference), row.amount.as_integer_ratio(), row.date.isoformat()))
        digest = hashlib.sha256(content.encode()).hexdigest()[:8]
        taken[digest] += 1
        named.append(replace(row, id=digest if taken[digest] == 1 else f"{digest}-{taken[digest]}"))
    return named
