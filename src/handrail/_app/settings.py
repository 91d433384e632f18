"""Fills in an app's settings from the environment, when it is opened."""

import os
import re
from dataclasses import replace

from handrail._core.errors import Invalid
from handrail._core.names import check_name
from handrail._runtime.config import Config

DEFAULT_DB = "handrail.db"


def resolved(given: Config) -> Config:
    """What the code gives comes first, then the environment, then the default."""
    model = os.environ.get("HANDRAIL_MODEL")
    environment = given.environment or os.environ.get("HANDRAIL_ENVIRONMENT") or Config.environment
    return replace(
        given,
        db=given.db or os.environ.get("HANDRAIL_DB") or DEFAULT_DB,
        models=given.models or ((model,) if model else ()),
        environment=check_name(environment, "The environment's name"),
        notify=given.notify or tuple(os.environ.get("HANDRAIL_NOTIFY", "").split()),
        url=_console(given.url or os.environ.get("HANDRAIL_URL", "").strip()),
        lease=_lease(os.environ.get("HANDRAIL_LEASE_SECONDS") or str(given.lease)),
    )


def _console(url: str) -> str | None:
    if url and not re.fullmatch(r"https?://[^\s/?#@]+[^\s?#]*", url, re.IGNORECASE):
        raise Invalid(f"HANDRAIL_URL must be the console's address, as in https://handrail.example.com, not {url!r}.")
    return url.rstrip("/") or None


def _lease(text: str) -> float:
    try:
        if 0.1 <= (seconds := float(text)) <= 3600:
            return seconds
    except ValueError:
        pass
    raise Invalid(f"HANDRAIL_LEASE_SECONDS must be a number from 0.1 to 3600, not {text!r}.")
