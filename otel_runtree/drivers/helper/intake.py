"""Moves records from a spool into the journal. The spool's position is part of the same transaction, so an engine that
is killed at any moment is followed by one that neither skips a record nor stores one twice.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress

import msgspec

from otel_runtree.drivers.live.counts import describe_error
from otel_runtree.drivers.live.journal.journal import Journal
from otel_runtree.drivers.live.journal.running import SpanKey
from otel_runtree.drivers.live.stored import TopSpan, TraceTotals
from otel_runtree.drivers.spool.reader import Frame, Position, blocks
from otel_runtree.drivers.spool.records import NO_PROCESS, UNREADABLE, Exiting, Lost, SpoolRecord, decode_record
from otel_runtree.drivers.spool.spool import Spool, file_paths, markers_in
from otel_runtree.model.span import Loss, Span, TraceEntry

# The agents are switched to the other file when theirs has this size, or a quarter of `max_spool_mb` if that is less.
_SWITCH_AT = 16 << 20


class _Ids(msgspec.Struct):
    trace_id: str
    span_id: str | None


class SpoolIntake:
    def __init__(self, journal: Journal, *, sees_starts: bool) -> None:
        self._journal = journal
        self._sees_starts = sees_starts
        self.holds_erased = False
        """Set if the spool may hold records of an erased run. The next `read` then empties it, whatever its size."""

    def position(self, marker: bytes) -> Position | None:
        """None if this journal has never had anything of that spool."""
        rows = self._journal.database.execute("SELECT generation, offset FROM spools WHERE name = ?", marker)
        return Position(*rows[0]) if rows else None

    def read(self, spool: Spool, max_size: float) -> Iterator[list[TraceTotals]]:
        """Store all that has been written so far, and yield the traces that each block has changed."""
        control = spool.control
        position = self.position(spool.marker) or Position(max(0, control.generation - 1), 0)
        current, other = spool.files[control.generation % 2], spool.files[1 - control.generation % 2]
        is_full = os.fstat(current).st_size > min(_SWITCH_AT, max_size / 4)
        if position.generation == control.generation and (is_full or self.holds_erased):
            self.holds_erased = False
            os.ftruncate(other, 0)
            control.generation += 1
        for frames, after in blocks(spool.files, spool.marker, position, control.generation):
            yield self.store(frames, spool.marker, after)

    def read_abandoned(self, own: bytes | None = None) -> Iterator[None]:
        """Store and delete the spools that earlier agents left in the journal's folder. It yields after each block."""
        for marker in markers_in(self._journal.folder) - {own}:
            position = self.position(marker) or Position(0, 0)
            with ExitStack() as stack:
                paths = file_paths(self._journal.folder, marker)
                files = [stack.enter_context(path.open("a+b")).fileno() for path in paths]
                for frames, after in blocks(files, marker, position, position.generation + 1):
                    self.store(frames, marker, after)
                    yield
            self.delete(marker)
        self._journal.running.abandon(self._journal.running.processes())

    def delete(self, marker: bytes) -> None:
        """Delete a spool that has been read to its end and that nobody writes to."""
        for path in file_paths(self._journal.folder, marker):
            path.unlink(missing_ok=True)
        self._journal.database.execute("DELETE FROM spools WHERE name = ?", marker)

    def store(self, frames: Sequence[Frame], marker: bytes, after: Position) -> list[TraceTotals]:
        traces: dict[str, list[TraceEntry]] = defaultdict(list)
        started: dict[SpanKey, Span] = {}
        ended: list[SpanKey] = []
        exiting = []
        for pid, data in frames:
            record = self._decoded(data)
            if record is None:
                continue
            if isinstance(record, Exiting):
                exiting.append(pid)
                continue
            key = record.trace_id, record.span_id or "", pid
            if isinstance(record, Span) and record.end_ns is None and pid != NO_PROCESS:
                started[key] = record
                continue
            # A start is stored only if its end is not in the same block. It stands in for a span that never ends.
            is_end = isinstance(record, Lost) or (isinstance(record, Span) and record.end_ns is not None)
            if is_end and started.pop(key, None) is None and self._sees_starts:
                ended.append(key)
            traces[key[0]].append(Loss(key[0], record.code, record.message) if isinstance(record, Lost) else record)
        for (trace_id, _, _), span in started.items():
            traces[trace_id].insert(0, span)  # Any newer snapshot of the span must come after its start.
        journal = self._journal
        erased = set(filter(journal.erased.__contains__, traces))
        self.holds_erased |= bool(erased)
        running = [(key, TopSpan.of(span)) for key, span in started.items() if key[0] not in erased]
        with journal.database.transaction() as sql:
            journal.running.update(running, ended)
            all_totals = journal.spans.add(traces)
            all_totals += journal.spans.totals_if_open(journal.running.abandon(exiting))
            sql.execute("REPLACE INTO spools VALUES (?, ?, ?)", (marker, *after))
        return all_totals

    def _decoded(self, data: memoryview) -> SpoolRecord | None:
        try:
            record: SpoolRecord = decode_record(data)
        except UNREADABLE as error:
            message = f"A span or log record is unreadable: {describe_error(error)}"
            self._journal.counts.warn("dropped", "unreadable", message)
            with suppress(*UNREADABLE):
                ids = msgspec.msgpack.decode(data, type=_Ids)
                return Lost(ids.trace_id, ids.span_id, "unreadable_span", message)
            return None
        return record
