"""Settle how a column is spelled from the column itself, and refuse where it leaves a doubt."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from handrail._demo.statements.entry import Refusal, quoted

T = TypeVar("T")


@dataclass(frozen=True)
class Spelling(Generic[T]):
    """A kind of value that people write by more than one convention."""

    noun: str
    option: str
    example: str
    readings: Callable[[str], Mapping[str, T]]
    """What a text means under each convention that allows it."""

    def read(self, cells: Sequence[tuple[int, str]], chosen: str | None, usual: str | None = None) -> list[T]:
        """Read (line, text) cells.

        A cell with two meanings follows `chosen`, else the rest of the column, else `usual` if the column has no hint.
        """
        first_lines = {text: line for line, text in reversed(cells)}
        values: dict[str, T] = {}
        doubtful: dict[str, Mapping[str, T]] = {}
        hints: set[frozenset[str]] = set()
        for text in sorted(first_lines, key=first_lines.__getitem__):
            readings = self._possible(text, chosen, first_lines[text])
            hints.add(frozenset(readings))
            if len(set(readings.values())) == 1:
                values[text] = next(iter(readings.values()))
            else:
                doubtful[text] = readings
        for text, readings in doubtful.items():
            fitting = set(readings).intersection(*hints)
            meanings = {readings[convention] for convention in ({usual} if usual and usual in fitting else fitting)}
            if len(meanings) != 1:
                raise self._ambiguous(text, readings, first_lines[text])
            values[text] = meanings.pop()
        return [values[text] for _, text in cells]

    def _possible(self, text: str, chosen: str | None, line: int) -> Mapping[str, T]:
        fix = f"Write it like {self.example}"
        if not text:
            raise Refusal(f"the {self.noun} is empty", f"{fix}, or delete the row", line)
        readings = self.readings(text) if len(text) <= 64 else {}
        if not readings:
            raise Refusal(f"{quoted(text)} is not a valid {self.noun}", fix, line)
        if chosen is None:
            return readings
        if chosen not in readings:
            cause = f"the {self.noun} {quoted(text)} does not fit {self.option} {chosen}"
            raise Refusal(cause, "Correct the cell or the option", line)
        return {chosen: readings[chosen]}

    def _ambiguous(self, text: str, readings: Mapping[str, T], line: int) -> Refusal:
        choices = " or ".join(f"{self.option} {convention} (for {value})" for convention, value in readings.items())
        cause = f"the {self.noun} {quoted(text)} is ambiguous, and the other rows do not settle it"
        return Refusal(cause, f"Give {choices}", line)
