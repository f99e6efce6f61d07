"""The spans that have started and not ended, and the process of each. Only a span processor sees spans start."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

from otel_runtree.drivers.live.journal.database import Database
from otel_runtree.drivers.live.stored import TopSpan, TraceTotals

SpanKey: TypeAlias = tuple[str, str, int]
"""A trace id, a span id and a process id. A forked child may end a span that still runs in its parent."""


class RunningSpans:
    def __init__(self, database: Database) -> None:
        self._database = database

    def update(self, started: Iterable[tuple[SpanKey, TopSpan]], ended: Iterable[SpanKey]) -> None:
        with self._database.transaction() as sql:
            sql.executemany("DELETE FROM running WHERE trace = ? AND span = ? AND pid = ?", ended)
            sql.executemany("REPLACE INTO running VALUES (?, ?, ?, ?)", [(*key, int(top)) for key, top in started])

    def count(self, totals: TraceTotals) -> None:
        """Fill in what is running of this trace."""
        query = "SELECT count(*), max(top) FROM running WHERE trace = ?"
        ((totals.running, top),) = self._database.execute(query, totals.trace_id)
        # Under a root that has ended, a remote parent only means that the context went through a queue or a request.
        # And until any top span has ended, a running span may be the top one: its parent began before `attach`.
        totals.top_running = top is not None and (
            top == TopSpan.ROOT or totals.top == TopSpan.NONE or top == totals.top == TopSpan.REMOTE
        )

    def processes(self) -> list[int]:
        return [pid for (pid,) in self._database.execute("SELECT DISTINCT pid FROM running")]

    def abandon(self, pids: Iterable[int]) -> set[str]:
        """Stop waiting for the spans of processes that have ended. Return the ids of their traces."""
        trace_ids: set[str] = set()
        for pid in pids:
            with self._database.transaction() as sql:
                trace_ids.update(row[0] for row in sql.execute("SELECT trace FROM running WHERE pid = ?", (pid,)))
                sql.execute("DELETE FROM running WHERE pid = ?", (pid,))
        return trace_ids
