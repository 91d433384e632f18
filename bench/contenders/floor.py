"""The floor: no engine, only the driver. A step is one update and one insert, and runs in flight share each commit."""

from uuid import uuid4

import psycopg

from bench.contenders.base import Contender, fetch, is_postgres


class Entry(Contender):
    def __init__(self, db, in_flight):
        super().__init__(db, in_flight)
        self.connection = self.enter_context(psycopg.connect(db)) if is_postgres(db) else self.connect_sqlite()
        self.marker = "%s" if is_postgres(db) else "?"
        self.connection.execute("CREATE TABLE runs (id TEXT PRIMARY KEY, done INTEGER)")
        self.connection.execute("CREATE TABLE steps (run TEXT, number INTEGER, result TEXT, PRIMARY KEY (run, number))")
        self.connection.commit()

    def run_many(self, job, count):
        batches = (min(self.in_flight, count - done) for done in range(0, count, self.in_flight))
        return [result for batch in batches for result in self.run_together(job, batch)]

    def run_together(self, job, count):
        totals = {uuid4().hex: 0 for _ in range(count)}
        self.write("INSERT INTO runs VALUES (?, 0)", [(run,) for run in totals])
        self.connection.commit()
        for number in range(1, job.steps + 1):
            steps = [(run, number, fetch(job.size)) for run in totals]
            self.write("UPDATE runs SET done = ? WHERE id = ?", [(number, run) for run in totals])
            self.write("INSERT INTO steps VALUES (?, ?, ?)", steps)
            self.connection.commit()
            for run, _, result in steps:
                totals[run] += len(result)
        return list(totals.values())

    def write(self, statement, rows):
        self.connection.cursor().executemany(statement.replace("?", self.marker), rows)

    def setting(self, query):
        return self.connection.execute(query).fetchone()[0]
