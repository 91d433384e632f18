"""Whose tracer provider gets the spans: the user's if they have set one, else the command line's own."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer, TracerProvider

# Never made the global provider: that is the user's to set, and other libraries' spans may hold payloads.
fallback: Callable[[], TracerProvider | None] | None = None
_NAMED_IN_ENVIRONMENT = "OTEL_PYTHON_TRACER_PROVIDER" in os.environ


def current() -> TracerProvider | None:
    """Nobody can have set a provider without importing the API, so this never imports it."""
    api = sys.modules.get("opentelemetry.trace")
    if (
        api is not None
        # While none is set, the API searches the environment at each call. Its variable says so far sooner.
        and (getattr(api, "_TRACER_PROVIDER", True) is not None or _NAMED_IN_ENVIRONMENT)
        and hasattr(api, "get_tracer_provider")  # another thread may be halfway through importing it
    ):
        found: TracerProvider = api.get_tracer_provider()
        if type(found) is not api.ProxyTracerProvider:
            return None if type(found) is api.NoOpTracerProvider else found
    return None if fallback is None else fallback()


@lru_cache(maxsize=1)
def tracer_of(provider: TracerProvider) -> Tracer:
    return provider.get_tracer("handrail")
