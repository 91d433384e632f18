"""What the model is shown, and how much of its answer is believed."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import Field

from handrail._demo.matching import Unmatched

Category = Literal["fee", "interest", "tax", "chargeback", "return", "transfer", "duplicate", "timing", "other"]
UNLABELLED = "unlabelled"
MAX_LABELLED = 40  # the largest differences: one call's worth, even for a model with a small context
MAX_TEXT = 160


@dataclass(frozen=True)
class Label:
    id: Annotated[str, Field(max_length=16)]
    category: Category


@dataclass(frozen=True)
class Total:
    category: str
    rows: int
    gross: Decimal


def to_label(rows: Sequence[Unmatched]) -> list[dict[str, object]]:
    return [
        {"id": row.id, "kind": row.kind, "amount": row.amount, "text": row.description[:MAX_TEXT]}
        for row in rows[:MAX_LABELLED]
    ]


def labels_for(rows: Sequence[Unmatched]) -> Any:
    """The type of the answer. Without a bound, a small model repeats labels until it meets its output cap."""
    return Annotated[list[Label], Field(max_length=min(len(rows), MAX_LABELLED))]


def believed(labels: Sequence[Label], rows: Sequence[Unmatched]) -> dict[str, str]:
    """A category for each row's id. A model may skip rows, repeat them or invent some; that changes no figure."""
    shown = {row.id for row in rows[:MAX_LABELLED]}
    said = {label.id: label.category for label in reversed(labels) if label.id in shown}
    return {row.id: said.get(row.id, UNLABELLED) for row in rows}


def totals(labels: dict[str, str], rows: Sequence[Unmatched]) -> list[Total]:
    groups: dict[str, list[Decimal]] = {}
    for row in rows:
        groups.setdefault(labels[row.id], []).append(abs(row.difference))
    found = [Total(category, len(amounts), sum(amounts, Decimal(0))) for category, amounts in groups.items()]
    return sorted(found, key=lambda total: -total.gross)
