"""An app's settings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from handrail._core.budget import Budget
from handrail._core.conversation import Price

if TYPE_CHECKING:
    from handrail._models import ModelLike


@dataclass(frozen=True, kw_only=True)
class Config:
    name: str
    db: str
    models: tuple[ModelLike, ...] = ()  # the default, then its fallbacks
    prices: Mapping[str, Price] = field(default_factory=dict)
    budget: Budget | None = None
    environment: str = "production"
    policy_version: str | None = None
    concurrency: Mapping[str, int] = field(default_factory=dict)  # by dependency, such as tool:refund
    notify: tuple[str, ...] = ()
    url: str | None = None  # of the console, for links in notices
    lease: float = 15.0
    longest_pause: float = 5.0  # a sleep or a back-off that is longer parks the run

    def caps(self, dependencies: tuple[str, ...]) -> dict[str, int]:
        return {name: self.concurrency[name] for name in dependencies if name in self.concurrency}
