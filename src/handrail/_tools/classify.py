"""Sorts an exception from a user's handler into a class of failure."""

import socket
import time
import traceback
from email.utils import parsedate_to_datetime
from typing import Any

from handrail._core.errors import Denied, Transient
from handrail._core.failures import Failure, FailureKind
from handrail._core.names import clean_text

# By name, so that httpx, requests, aiohttp, redis and their like need not be imported.
_TRANSIENT_CLASSES = {"ConnectionError", "TimeoutError", "Timeout", "TransportError", "ClientConnectionError"}
_TRANSIENT_STATUSES = {408, 425, 429, 500, 502, 503, 504, 529}
_MAX_TRACEBACK = 20_000


def classify(error: BaseException) -> Failure:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    kind, delay = _kind(error)
    message = clean_text(f"{type(error).__name__}: {error}" if str(error) else type(error).__name__)
    trace = "".join(traceback.format_exception(error))[-_MAX_TRACEBACK:]
    return Failure(kind, message, delay=delay, traceback=trace)


def _kind(error: BaseException) -> tuple[FailureKind, float | None]:
    if isinstance(error, Transient):
        return FailureKind.TRANSIENT, error.retry_after
    response = getattr(error, "response", None)
    source = error if response is None else response
    status = getattr(source, "status_code", None) or getattr(source, "status", None)
    if isinstance(status, int) and status in _TRANSIENT_STATUSES:
        headers: Any = getattr(source, "headers", None)
        return FailureKind.TRANSIENT, _delay(headers.get("Retry-After")) if hasattr(headers, "get") else None
    if status in (401, 403) or isinstance(error, Denied):
        return FailureKind.DENIED, None
    cause = getattr(error, "reason", None)  # urllib wraps the socket's error
    for candidate in (error, cause):
        if isinstance(candidate, socket.gaierror) or _TRANSIENT_CLASSES & {c.__name__ for c in type(candidate).__mro__}:
            return FailureKind.TRANSIENT, None
    return FailureKind.INVALID, None


def _delay(header: str | None) -> float | None:
    """Retry-After holds seconds or a date."""
    try:
        text = str(header).strip()
        return float(text) if text[:1].isdigit() else max(parsedate_to_datetime(text).timestamp() - time.time(), 0)
    except ValueError:
        return None
