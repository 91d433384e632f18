"""Pair the rows that share a reference by their amounts: one sort, then one pass."""

from collections import deque
from decimal import Decimal
from typing import NamedTuple

from handrail._demo.statements import Entry

TOLERANCE = Decimal("0.01")


class Pairing(NamedTuple):
    """(bank, ledger) pairs, and the rows left on each side."""

    pairs: list[tuple[Entry, Entry]]
    bank: list[Entry]
    ledger: list[Entry]


def pair_within_tolerance(bank: list[Entry], ledger: list[Entry]) -> Pairing:
    """Make as many pairs as possible, taking equal amounts first unless that costs a pair."""
    most = _sweep(bank, ledger, TOLERANCE)
    if not most.pairs or not (most.bank or most.ledger):
        return most
    equal = _sweep(bank, ledger, Decimal(0))
    close = _sweep(equal.bank, equal.ledger, TOLERANCE)
    pairs = equal.pairs + close.pairs
    return Pairing(pairs, close.bank, close.ledger) if len(pairs) == len(most.pairs) else most


def pair_nearest(bank: list[Entry], ledger: list[Entry]) -> Pairing:
    """Give every row of the shorter side a partner, passing over spare rows while the next one is nearer."""
    if len(bank) < len(ledger):
        pairs, spare, _ = pair_nearest(ledger, bank)
        return Pairing([(ours, theirs) for theirs, ours in pairs], [], spare)
    result = Pairing([], [], [])
    ours, theirs = _by_amount(bank), _by_amount(ledger)
    while theirs:
        entry, wanted = ours.popleft(), theirs[0].amount
        if len(ours) >= len(theirs) and abs(ours[0].amount - wanted) <= abs(entry.amount - wanted):
            result.bank.append(entry)
        else:
            result.pairs.append((entry, theirs.popleft()))
    result.bank.extend(ours)
    return result


def _sweep(bank: list[Entry], ledger: list[Entry], tolerance: Decimal) -> Pairing:
    """Pair the two smallest amounts, or set the smaller aside: nothing further on can be closer to it."""
    result = Pairing([], [], [])
    ours, theirs = _by_amount(bank), _by_amount(ledger)
    while ours and theirs:
        gap = ours[0].amount - theirs[0].amount
        if abs(gap) <= tolerance:
            result.pairs.append((ours.popleft(), theirs.popleft()))
        elif gap < 0:
            result.bank.append(ours.popleft())
        else:
            result.ledger.append(theirs.popleft())
    result.bank.extend(ours)
    result.ledger.extend(theirs)
    return result


def _by_amount(entries: list[Entry]) -> deque[Entry]:
    return deque(sorted(entries, key=lambda e: (e.amount, e.date, e.description, e.reference, e.currency)))
