"""The legal moves of runs and of commands, each as one table."""

from enum import StrEnum

from handrail._core.errors import Refused


class Status(StrEnum):
    """Where a run stands."""

    CREATED = "created"
    RUNNING = "running"
    INPUT_REQUIRED = "input_required"
    APPROVAL_REQUIRED = "approval_required"
    RECONCILIATION_REQUIRED = "reconciliation_required"
    WAITING = "waiting"
    HELD = "held"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    BUDGET_EXCEEDED = "budget_exceeded"


# Most in need of a person first: with parallel branches, a run shows the earliest of these.
WAITING = (
    Status.RECONCILIATION_REQUIRED,
    Status.APPROVAL_REQUIRED,
    Status.INPUT_REQUIRED,
    Status.HELD,
    Status.WAITING,
)
NEEDS_PERSON = WAITING[:3]
FINAL = (Status.COMPLETED, Status.FAILED, Status.CANCELLED, Status.BUDGET_EXCEEDED)
OPEN = (Status.CREATED, Status.RUNNING, *WAITING)

_FROM_OUTSIDE = (Status.CANCELLED, Status.BUDGET_EXCEEDED)
RUN_MOVES: dict[str, tuple[Status, ...]] = {
    Status.CREATED: (Status.RUNNING, *_FROM_OUTSIDE),
    Status.RUNNING: (Status.RUNNING, *WAITING, *FINAL),  # to itself: another worker takes over
    **dict.fromkeys(WAITING, (Status.RUNNING, *_FROM_OUTSIDE)),
    **dict.fromkeys(FINAL, ()),
}


def sources(target: Status) -> list[str]:
    """The statuses from which a run may move to `target`."""
    return [str(source) for source, targets in RUN_MOVES.items() if target in targets]


class CommandStatus(StrEnum):
    PROPOSED = "proposed"
    QUEUED = "queued"
    SENDING = "sending"
    UNKNOWN = "unknown"
    SUCCEEDED = "succeeded"
    DECLINED = "declined"
    WITHDRAWN = "withdrawn"


UNSENT = (CommandStatus.PROPOSED, CommandStatus.QUEUED)
UNSETTLED = (*UNSENT, CommandStatus.SENDING, CommandStatus.UNKNOWN)
WITHOUT_EFFECT = (CommandStatus.DECLINED, CommandStatus.WITHDRAWN)  # these free the key

COMMAND_MOVES: dict[str, tuple[CommandStatus, ...]] = {
    CommandStatus.PROPOSED: (CommandStatus.QUEUED, CommandStatus.WITHDRAWN),
    CommandStatus.QUEUED: (CommandStatus.SENDING, CommandStatus.WITHDRAWN),
    CommandStatus.SENDING: (CommandStatus.SUCCEEDED, CommandStatus.DECLINED, CommandStatus.UNKNOWN),
    # Back to sending: only an idempotent command, under the same key.
    CommandStatus.UNKNOWN: (CommandStatus.SUCCEEDED, CommandStatus.DECLINED, CommandStatus.SENDING),
    CommandStatus.DECLINED: (CommandStatus.SUCCEEDED,),  # a late reply outranks "not done"
    CommandStatus.SUCCEEDED: (),
    CommandStatus.WITHDRAWN: (),
}


class Withdrawal(StrEnum):
    """Why a command was never sent."""

    REJECTED = "rejected"
    EXPIRED = "expired"
    DENIED = "denied"
    STALE = "stale"  # its precondition no longer holds
    EDITED = "edited"
    RUN_ENDED = "run_ended"
    DROPPED = "dropped"  # its branch was cancelled
    SUPERSEDED = "superseded"  # an earlier command under its key turned out to have succeeded


def check_command_move(command_id: str, source: str, target: CommandStatus) -> None:
    if target not in COMMAND_MOVES[source]:
        raise Refused(f"Command {command_id} is {source}, so it cannot become {target}.")


def check_run_move(run_id: str, source: str, target: Status) -> None:
    if target not in RUN_MOVES[source]:
        raise Refused(f"Run {run_id} is {source}, so it cannot become {target}.")
