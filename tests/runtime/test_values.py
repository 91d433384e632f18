"""What a tool returns comes back the same after a resume, or is refused once and clearly."""

import asyncio
import re
import threading
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, SecretStr

from handrail import App, Run
from handrail.testing import ScriptedModel
from tests.support.flows import settled


@dataclass(frozen=True)
class Blob:
    data: bytes
    amount: Decimal


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


KEPT = [
    (str, "a\0b"),
    (Decimal, Decimal("0.10")),
    (Decimal, Decimal("1234567890123456789012345678901234.5678")),
    (int, 2**70),
    (bytes, b"\xff\0"),
    (Blob, Blob(b"\xfe", Decimal("1.50"))),
    (datetime, datetime(2026, 3, 29, 3, 40, tzinfo=ZoneInfo("Europe/Berlin"))),
    (dict[int, frozenset[str]], {1: frozenset("ab")}),
    (str, "x" * 5_000_000),
    (Any, nested(99)),
]
REFUSED = [
    (str, "\ud800", "cannot be stored|does not fit"),
    (float, float("nan"), "NaN"),
    (str, "x" * 17_000_000, "limit is 16 MiB"),
    (Any, nested(101), "nested more than 100"),
    (Any, nested(10_000), "nested more than 100"),
    (Any, Decimal(1), "Declare its type"),
    (SecretStr, SecretStr("key"), "call.deps"),
    (int, "seven", "does not fit its type"),
]


def echo_flow(app, name, kind, value, calls, seen):
    async def give():
        calls.append(name)
        return value

    async def take(given):
        seen.append(given)

    give.__annotations__, take.__annotations__ = {"return": kind}, {"given": kind, "return": None}
    give, take = app.read(name=f"give{name}")(give), app.command(name=f"take{name}")(take)

    @app.flow(name=f"echo{name}")
    async def echo(run: Run) -> None:
        got = await give()
        await take(got)
        await run.input("pause", "?")
        seen.append(got)

    return echo


async def test_awkward_values_survive_a_resume(db):
    async with App("t", db=db) as app:
        for index, (kind, value) in enumerate(KEPT):
            calls, seen = [], []
            info = await app.run(echo_flow(app, index, kind, value, calls, seen)())
            await app.operator().answer(info.id, "go")
            assert (await settled(app, info)).status == "completed"
            assert calls == [index] and seen == [value, value], index
            assert kind is not Decimal or str(seen[1]) == str(value)


async def test_values_that_cannot_be_stored_fail_once_with_the_cause(db):
    async with App("t", db=db) as app:
        for index, (kind, value, cause) in enumerate(REFUSED):
            calls = []
            info = await app.run(echo_flow(app, index, kind, value, calls, [])())
            assert (info.status, calls) == ("failed", [index])
            assert re.search(cause, info.stop.message), info.stop.message


async def test_an_error_with_unstorable_text_still_ends_the_run(db):
    app = App("t", db=db)

    @app.read
    async def bad() -> None:
        raise ValueError("nul \0 surrogate \ud800")

    @app.flow
    async def job(run: Run, in_flow: bool) -> None:
        if in_flow:
            raise ValueError("nul \0 surrogate \ud800")
        await bad()

    async with app:
        for in_flow in (True, False):
            info = await app.run(job(in_flow))
            assert info.status == "failed" and "nul \ufffd surrogate \ufffd" in info.stop.message
            timeline = await app.operator().show(info.id)
            assert "ValueError" in (timeline.traceback if in_flow else timeline.steps[0].details["traceback"])


async def test_a_blocking_handler_times_out_while_the_loop_and_the_lease_live_on(db, monkeypatch):
    monkeypatch.setenv("HANDRAIL_LEASE_SECONDS", "1")
    app, rival, release, calls = App("t", db=db), App("t", db=db), threading.Event(), []

    @app.read(timeout=timedelta(seconds=1.6))
    def block() -> None:
        calls.append(1)
        release.wait(120)

    async def job(run: Run) -> None:
        await block()

    rival.flow(job)
    async with app, rival:
        watching = asyncio.create_task(rival.work())
        info = await app.run(app.flow(job)())
        watching.cancel()
        assert "1.6 s, set by timeout=" in info.stop.message
        await asyncio.wait([watching])
    release.set()
    assert (info.status, info.stop.reason, calls) == ("budget_exceeded", "step_timeout", [1])


@pytest.mark.parametrize(
    ("define", "complaint"),
    [
        (lambda app: app.read(lambda day: day), "needs a type"),
        (lambda app: app.command(once=["payment"])(pay), "not among the parameters"),
        (lambda app: app.command(once="amount")(pay), "list of parameter names"),
        (lambda app: app.command(consequence="Pay {amout}")(pay), "'amout'"),
        (lambda app: app.command(pay).precondition(lambda payee: True), "'payee'"),
        (lambda app: app.command(retry=3)(pay), "no option retry"),
        (lambda app: app.read(timeout=30)(pay), "timedelta"),
        (lambda app: [app.read(pay), app.read(pay)], "two tools"),
        (lambda app: app.flow(pay), "async def"),
    ],
)
def test_a_wrong_definition_is_refused_where_it_is_written(define, complaint):
    with pytest.raises(ValueError, match=complaint):
        define(App("t"))


def pay(amount: Decimal) -> None: ...


async def test_a_long_number_from_a_person_or_a_model_keeps_every_digit_as_a_decimal(sqlite_db):
    digits = "1.234567890123456789"
    app = App("t", db=sqlite_db, model=ScriptedModel(lambda prompt: digits))

    class Payment(BaseModel):
        amount: Decimal
        rate: float

    @app.flow
    async def job(run: Run, payment: Payment) -> tuple[Decimal, float, Decimal]:
        return payment.amount, payment.rate, await run.ask("amount", "How much?", returns=Decimal)

    async with app:
        info = await app.run(job.from_json(f'{{"payment": {{"amount": {digits}, "rate": {digits}}}}}'))
    assert info.result == (Decimal(digits), float(digits), Decimal(digits))
