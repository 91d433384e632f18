"""What a crash test found."""

import textwrap
from dataclasses import dataclass
from typing import Literal

Kind = Literal["duplicate_effect", "overspend", "unapproved_effect", "different_result", "incomplete"]
SHOWN_EVENTS = 30


@dataclass(frozen=True, slots=True, kw_only=True)
class Failure:
    kind: Kind
    subject: str  # a flow, a tool or a limit
    message: str
    remedy: str
    schedule: str  # the first that showed it
    events: tuple[str, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class CrashReport:
    """True if the flow passed. As text, it is the report that `handrail crashtest` prints."""

    flow: str
    passed: bool
    schedules: tuple[str, ...]  # that were run
    left_out: int  # for the limit, or because the test stopped early
    commands: tuple[str, ...]  # that the run without faults sent
    failures: tuple[Failure, ...]
    notes: tuple[str, ...]

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return self.text('schedule="{}"')

    __repr__ = __str__  # which is what pytest shows of `assert report`

    def text(self, replay: str) -> str:
        """`replay` says how to run one schedule again, with {} in the schedule's place."""
        count = f"{len(self.schedules)} schedule{'s' * (len(self.schedules) != 1)}"
        rest = f" ({self.left_out} more not run)" if self.left_out else ""
        sent = ", ".join(self.commands) or "none"
        parts = [f"{self.flow} {'passed' if self.passed else 'FAILED'}: {count}{rest}. Commands reached: {sent}."]
        parts += [_described(failure, replay) for failure in self.failures]
        return "\n\n".join(parts + [f"Note: {note}" for note in self.notes])


def _described(failure: Failure, replay: str) -> str:
    events = [f"{number:>3}. {event}" for number, event in enumerate(failure.events, 1)]
    if len(events) > SHOWN_EVENTS:
        events[5 : 5 - SHOWN_EVENTS] = ["     ..."]
    before, _, after = replay.rpartition("{}")
    lines = [*events, f"Fix: {failure.remedy}", f"Replay: {before}{failure.schedule}{after}"]
    heading = failure.kind.replace("_", " ").capitalize()
    return f"{heading}: {failure.message}\n" + textwrap.indent("\n".join(lines), "  ")
