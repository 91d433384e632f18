"""Burr on SQLite: the blocking API, a graph built once, no tracker, and the state saved after each action."""

import threading
from functools import cache
from itertools import pairwise
from uuid import uuid4

from burr.core import ApplicationBuilder, GraphBuilder, State, action
from burr.core.persistence import SQLitePersister

from bench.contenders.base import Contender, fetch


@action(reads=["size", "results"], writes=["results"])
def read(state: State) -> State:
    return state.append(results=fetch(state["size"]))


@cache
def chain(steps):
    names = [f"read{number}" for number in range(steps)]
    graph = GraphBuilder().with_actions(**dict.fromkeys(names, read)).with_transitions(*pairwise(names)).build()
    return graph, names


class SharedPersister(SQLitePersister):
    """One connection for all threads: waiting on a lock is quicker than SQLite's busy handler's sleeps."""

    turn = threading.Lock()

    def save(self, *args, **kwargs):
        with self.turn:
            super().save(*args, **kwargs)


class Entry(Contender):
    def __init__(self, db, in_flight):
        super().__init__(db, in_flight)
        self.persister = SharedPersister(db, connection=self.connect_sqlite())
        self.persister.initialize()

    def run(self, job, lane):
        graph, names = chain(job.steps)
        application = (
            ApplicationBuilder()
            .with_graph(graph)
            .with_entrypoint(names[0])
            .with_state(size=job.size, results=[])
            .with_identifiers(app_id=uuid4().hex)
            .with_state_persister(self.persister)
            .build()
        )
        _, _, state = application.run(halt_after=names[-1:])
        return sum(map(len, state["results"]))

    def setting(self, query):
        return self.persister.connection.execute(query).fetchone()[0]
