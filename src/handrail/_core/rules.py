"""The words of policy: the action that is judged, and what a rule can say about it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, TypeAlias

from handrail._core.bounds import check_seconds
from handrail._core.names import folded

Proposer: TypeAlias = Literal["code", "model"]
Risk: TypeAlias = Literal["low", "medium", "high"]
DEFAULT_APPROVER_ROLE = "approver"


@dataclass(frozen=True, slots=True, kw_only=True)
class Action:
    """A read or a command that is about to happen."""

    tool: str
    kind: Literal["read", "command"]
    risk: Risk
    arguments: Mapping[str, Any]
    proposed_by: Proposer
    flow: str
    user: str | None
    roles: frozenset[str]
    tenant: str
    environment: str


@dataclass(frozen=True, slots=True)
class Allow:
    """Lets the action pass unless something stricter objects. It waives the default approval of a model's command."""

    reason: str = ""


@dataclass(frozen=True, slots=True)
class Deny:
    """Forbids the action."""

    reason: str


@dataclass(frozen=True, slots=True)
class Approval:
    """Requires a person with `role`, other than the requester, to approve a command within `expires`.

    `when` takes any of the command's parameters by name, and says whether this call needs the approval.
    """

    role: str = DEFAULT_APPROVER_ROLE
    when: Callable[..., bool] | None = None
    expires: timedelta = timedelta(hours=24)
    reason: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "role", folded(self.role, "Approval.role"))
        check_seconds(self.expires, "Approval.expires")


Rule: TypeAlias = Callable[[Action], Allow | Deny | Approval | None]


@dataclass(frozen=True, slots=True)
class Verdict:
    """What all the rules say together."""

    outcome: Literal["allow", "approval", "deny"]
    version: str
    reason: str = ""
    roles: tuple[str, ...] = ()  # an approver needs every one of them
    expires: float | None = None  # seconds
