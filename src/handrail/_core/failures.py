"""Classes of failure, and how long to wait before trying again."""

from dataclasses import dataclass
from enum import StrEnum

FIRST_BACKOFF_SECONDS = 0.5
LONGEST_BACKOFF_SECONDS = 300.0
LONGEST_ASKED_SECONDS = 7 * 86_400.0


class FailureKind(StrEnum):
    TRANSIENT = "transient"  # the only kind that is tried again unchanged
    INVALID = "invalid"
    DENIED = "denied"
    REFUSED = "refused"


@dataclass(frozen=True, slots=True)
class Failure:
    """Why one attempt at a call failed."""

    kind: FailureKind
    message: str
    delay: float | None = None  # seconds that the server asked us to wait
    billable: bool = False  # the other side may have done the work, so the hold is charged in full
    traceback: str | None = None


class CallFailed(Exception):
    """Carries a `Failure` from a model or a tool to the gate. Flows never see it."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


def backoff(attempt: int, jitter: float, *, asked: float | None = None, first: float = FIRST_BACKOFF_SECONDS) -> float:
    """Seconds to wait after failed attempt number `attempt` (from 1), given `jitter` in [0, 1).

    The server's delay is a floor. Jitter is added above it, so that throttled callers do not return together.
    """
    ceiling = min(first * 2.0 ** min(attempt - 1, 30), LONGEST_BACKOFF_SECONDS)
    return max(ceiling / 2, min(asked or 0.0, LONGEST_ASKED_SECONDS)) + jitter * ceiling / 2
