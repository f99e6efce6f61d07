"""Appends spans and log records to the spool, on the agent's own threads. It takes no lock, and never raises."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import TraceFlags

from otel_runtree.drivers.live.counts import Counts, describe_error
from otel_runtree.drivers.live.packing import encoded
from otel_runtree.drivers.live.settings import MB
from otel_runtree.drivers.live.untraced import OWN_TRACE_ID
from otel_runtree.drivers.spool.records import HEADER, NO_PROCESS, Exiting, Lost, SpoolRecord
from otel_runtree.drivers.spool.spool import Spool
from otel_runtree.sources.sdk import read_log, read_span, read_start

# The spool's size and the disk's free space are looked at again after this many bytes.
_CHECK_ROOM_EVERY = MB
# The ids of this many dropped spans are remembered, which takes some megabytes.
_MAX_LOST = 50_000
_DROPPED_WARNING = "Spans of this trace were dropped, since the spool or its disk was full (see max_spool_mb)."


class SpoolWriter:
    """Each process has one of its own. `rejoin` gives its successor once the process has closed the spool's files."""

    def __init__(self, spool: Spool, max_size: float, counts: Counts, rejoin: Callable[[], SpoolWriter | None]) -> None:
        self._spool = spool
        self._rejoin = rejoin
        self._max_size = max_size
        self._counts = counts
        self._pid = os.getpid()
        self._room = 0.0
        self._lost: list[Lost] = []
        self._running: dict[str, tuple[weakref.ref[ReadableSpan], int]] = {}
        """The spans that started here and have not ended, by id, each with the number of attributes at its start."""
        self._seen_running: set[str] = set()

    def start(self, span: ReadableSpan) -> None:
        try:
            if _is_wanted(span):
                record = read_start(span)
                self._running[record.span_id] = weakref.ref(span), len(record.attributes)
                self._append(record, self._pid)
        except Exception:  # The same trouble is reported when the span ends.
            pass

    def end(self, span: ReadableSpan) -> None:
        try:
            if _is_wanted(span):
                record = read_span(span, converts=False)
                self._running.pop(record.span_id, None)
                self._append(record, self._pid)
        except Exception as error:
            context = getattr(span, "context", None)
            self._note_loss(error, getattr(context, "trace_id", None), getattr(context, "span_id", None))

    def log(self, emitted: Any) -> None:
        try:
            if (record := read_log(emitted)).trace_id:
                self._append(record, self._pid)
            else:
                self._counts.warn("dropped", "no_trace_id", "a score was dropped, since its log record has no trace id")
        except Exception as error:
            self._note_loss(error, emitted.log_record.trace_id, None)

    def catch_up(self) -> None:
        """Record earlier losses, and the attributes that new spans were given just after their start.

        Many instrumentations say only then what a span is, and the item of a process that is killed needs to know.
        """
        seen, self._seen_running = self._seen_running, set()
        for span_id, span, attributes_at_start in self._running_spans():
            self._seen_running.add(span_id)
            if span_id not in seen and len(span.attributes or ()) > attributes_at_start:
                self._write_snapshot(span)
        self._write_losses()

    def exit(self) -> None:
        """Write the running spans as they stand, and tell the engine not to wait for them."""
        for _, span, _ in self._running_spans():
            self._write_snapshot(span)
        self.catch_up()
        with suppress(OSError):
            self._append(Exiting(), self._pid)

    def _running_spans(self) -> Iterator[tuple[str, ReadableSpan, int]]:
        for span_id, (reference, attributes_at_start) in self._running.copy().items():
            if (span := reference()) is None:  # The program has let go of it without ending it.
                self._running.pop(span_id, None)
            else:
                yield span_id, span, attributes_at_start

    def _write_snapshot(self, span: ReadableSpan) -> None:
        with suppress(Exception):
            if (snapshot := read_span(span)).end_ns is None:
                self._append(snapshot, NO_PROCESS)

    def _append(self, record: SpoolRecord, pid: int) -> None:
        try:
            self._write(encoded(record), pid)
        except OSError:
            if self._spool.is_intact() or not (successor := self._rejoin()):
                raise
            successor._write(encoded(record), pid)

    def _write(self, data: bytes, pid: int) -> None:
        spool = self._spool
        self._room -= len(data)
        if self._room < 0:
            self._check_room(len(data))
        while True:
            generation = spool.control.generation
            frame = HEADER.pack(spool.marker, len(data), generation, pid) + data
            if os.write(spool.files[generation % 2], frame) < len(frame):
                raise OSError("only part of a record could be written")
            if spool.control.generation == generation:
                return

    def _check_room(self, needed: int) -> None:
        size, disk = self._spool.size(), self._spool.disk()
        # The engine needs room to move the spool into the journal, so the spool takes at most half of what is left.
        room = min(self._max_size - size, (disk.free - disk.reserve - size) / 2) - needed
        self._room = min(room, _CHECK_ROOM_EVERY)
        if room < 0:
            raise OSError(
                "it has reached max_spool_mb" if size + needed > self._max_size else "its disk is nearly full"
            )

    def _note_loss(self, error: Exception, trace_id: object, span_id: object) -> None:
        if isinstance(error, OSError):
            code, message = "dropped_spans", _DROPPED_WARNING
            self._counts.warn("dropped", "spool_full", f"Spans are dropped, since the spool takes no more: {error}")
        else:
            code, message = "unreadable_span", f"A span or log record is unreadable: {describe_error(error)}"
            self._counts.warn("dropped", "unreadable", message)
        if isinstance(trace_id, int) and trace_id and len(self._lost) < _MAX_LOST:
            self._lost.append(
                Lost(f"{trace_id:032x}", f"{span_id:016x}" if isinstance(span_id, int) else None, code, message)
            )
            # Written at once if possible, so that the trace's item cannot go out without its warning.
            self._write_losses()

    def _write_losses(self) -> None:
        with suppress(OSError, IndexError):  # Another thread may empty the list meanwhile.
            while self._lost:
                self._append(self._lost[-1], self._pid)
                self._lost.pop()


def _is_wanted(span: ReadableSpan) -> bool:
    # A SpanContext is a tuple, and indexing it saves two property calls.
    context = span.context
    return bool(context[3] & TraceFlags.SAMPLED) and context[0] != OWN_TRACE_ID
