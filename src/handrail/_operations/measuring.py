"""Measures of runs, the same for the CLI, the dashboard and Prometheus."""

from datetime import timedelta

from handrail._core.bounds import check_seconds
from handrail._core.instants import instant
from handrail._core.names import check_name
from handrail._operations import reckoning
from handrail._operations.desk import LOOK, Desk
from handrail._operations.figures import Backlog, Stats
from handrail._operations.step_costs import step_measures, tool_health
from handrail._store import backlog, tallies
from handrail._store.tallies import Window
from handrail._store.transaction import Transaction


class Measuring(Desk):
    async def stats(self, *, window: timedelta = timedelta(days=7), flow: str | None = None) -> Stats:
        """Measures of the runs that began within `window` before now, and what is waiting at present."""
        self._actor.require(*LOOK)
        seconds = check_seconds(window, "The window")
        flow = None if flow is None else check_name(flow, "A flow's name")
        return await self._db.read(lambda tx: _stats(tx, Window(tx.now - seconds, tx.now, self._actor.tenant, flow)))


def _stats(tx: Transaction, window: Window) -> Stats:
    found, journal, waiting = reckoning.Tallies(tx, window), tallies.journal(tx, window), _backlog(tx, window)
    return Stats(
        since=instant(window.since),
        until=instant(window.until),
        total=reckoning.measures(None, found.total),
        flows=reckoning.ranked(found.flows),
        tenants=reckoning.ranked(found.tenants),
        steps=tuple(step_measures(journal)),
        tools=tuple(tool_health(tx, window, journal, waiting.open_breakers)),
        days=tuple(reckoning.days(tx, window)),
        backlog=waiting,
    )


def _backlog(tx: Transaction, scope: Window) -> Backlog:
    runs, commands = backlog.due_runs(tx, scope), backlog.due_commands(tx, scope)
    proposals, unknowns = backlog.proposals(tx, scope), backlog.unknowns(tx, scope)
    workers, capacity, busy = backlog.workers(tx)
    return Backlog(
        queued_runs=runs.size,
        queued_commands=commands.size,
        queue_age=max(runs.age, commands.age),
        workers=workers,
        saturation=reckoning.share(busy, capacity),
        held_runs=backlog.held_runs(tx, scope).size,
        pending_approvals=proposals.size,
        approval_age=proposals.age,
        unknown_commands=unknowns.size,
        unknown_age=unknowns.age,
        open_breakers=tuple(backlog.open_breakers(tx)),
    )
