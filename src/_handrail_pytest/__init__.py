"""Handrail's pytest plugin. It sits outside the package, so that a test session that does not use it loads none."""

from collections.abc import Callable
from typing import Any

import pytest


@pytest.fixture
def crashtest() -> Callable[..., Any]:
    """`handrail.testing.crashtest` as a blocking call, which fails the test with the report, or else returns it."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    from handrail import testing

    def run(*args: Any, **options: Any) -> testing.CrashReport:
        with ThreadPoolExecutor(1) as thread:  # an async test already has an event loop on this one
            report = thread.submit(asyncio.run, testing.crashtest(*args, **options)).result()
        if not report:
            pytest.fail(str(report), pytrace=False)
        return report

    return run
