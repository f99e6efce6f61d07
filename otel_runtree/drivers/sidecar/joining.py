"""Joins two traces in the journal once they prove to be one run, as `otlp.coding_sessions` finds of coding agents.

The events that came without a trace id move to the trace of their spans, which gives the item that `convert` would. If
the events' item has been written by then, it cannot be taken back, so the spans move instead and revise it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import inf

from msgspec.structs import replace

from otel_runtree.drivers.live.dispatcher import Dispatcher
from otel_runtree.drivers.live.journal.codec import Chunk, chunk_of
from otel_runtree.drivers.live.journal.journal import Journal
from otel_runtree.model.span import LogRecord, TraceEntry
from otel_runtree.otlp.coding_sessions import Join, remember

# A Codex conversation has a join for each turn, and its events are never this many turns behind its spans.
_JOINS_KEPT = 64


class TraceJoiner:
    """Only the thread that uses the dispatcher may use it."""

    def __init__(self, journal: Journal, dispatcher: Dispatcher) -> None:
        self._journal, self._dispatcher = journal, dispatcher
        self._joins: dict[str, list[Join]] = {}
        """By trace id, where the entries that come later must go, in order of time."""

    def redirected(self, chunks: Iterable[Chunk]) -> list[Chunk]:
        placed: list[Chunk] = []
        for chunk in chunks:
            joins = self._joins.get(chunk.trace_id)
            placed += self._divided(chunk.entries(), joins) if joins else [chunk]
        return placed

    def join(self, join: Join) -> None:
        """Call this after the records that showed the join have been stored."""
        join = join._replace(target=self._destination(join.target))
        earlier = self._joins.get(join.source, [])
        if join.source == join.target or (earlier and earlier[-1].until_ns >= join.until_ns):
            return
        if not self._can_move(join.source) and self._can_move(join.target):
            join, earlier = Join(join.target, join.source, inf), []
        if self._can_move(join.source):
            store = self._journal.spans
            with self._journal.database.transaction():
                all_totals = store.add_chunks(self._divided(store.take(join.source), [join]))
            self._dispatcher.withdraw(join.source)
            self._dispatcher.arrived(all_totals)
        others = [other for other in earlier[-_JOINS_KEPT:] if other.target != join.target]
        remember(self._joins, join.source, [*others, join])

    def _divided(self, entries: Sequence[TraceEntry], joins: Sequence[Join]) -> list[Chunk]:
        """The entries of the joins' source, as a chunk for each trace that they belong in."""
        traces: dict[str, list[TraceEntry]] = {}
        for entry in entries:
            at_ns = entry.time_ns if type(entry) is LogRecord else 0
            join = next((join for join in joins if at_ns <= join.until_ns), None)
            trace_id = self._destination(join.target) if join else joins[0].source
            traces.setdefault(trace_id, []).append(replace(entry, trace_id=trace_id))
        return [chunk_of(trace_id, moved) for trace_id, moved in traces.items()]

    def _destination(self, trace_id: str) -> str:
        """There is no cycle, since a join's target is always a trace that has not moved, and is not its source."""
        while (joins := self._joins.get(trace_id)) and joins[-1].until_ns == inf:
            trace_id = joins[-1].target
        return trace_id

    def _can_move(self, trace_id: str) -> bool:
        is_written = self._journal.spans.load_without_entries(trace_id).written.revision > 0
        return not (is_written or self._dispatcher.is_with_a_worker(trace_id))
