"""The one thread that decodes requests, commits them in groups, and releases traces in between.

Releasing gets the larger share of its time. So under more load than it can convert, senders wait for their answers,
and no debt of finished but unwritten traces builds up.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue

from google.protobuf.message import Message

from otel_runtree.live import clock
from otel_runtree.live.counts import Counts, describe, log
from otel_runtree.live.delivery import Delivery
from otel_runtree.live.journal.journal import Journal
from otel_runtree.live.pipeline import Pipeline
from otel_runtree.live.settings import MB
from otel_runtree.live.store import Loss, TraceEntry
from otel_runtree.otlp.decoded import Decoded
from otel_runtree.sidecar.responses import ErrorStatus, Rejection, Signal
from otel_runtree.sinks.otlp.loop import is_own_export

_MAX_WAITING = 32 * MB
_STORE_SLICE, _RELEASE_SLICE = 0.03, 0.25
_LONGEST_SLEEP = 0.5
_SHORTEST_SLEEP = 0.02
_WARN_EVERY = 60.0
_LOOP = "a target of this sidecar leads back to it, directly or through a Collector; the returning spans are dropped"


@dataclass(slots=True)
class _Request:
    signal: Signal
    decode: Callable[[bytes], Decoded]
    body: bytes
    answer: Future[Message] = field(default_factory=Future)


@dataclass(slots=True)
class _Read:
    request: _Request
    entries: list[TraceEntry]
    accepted: int
    dropped: dict[str, int]
    complaint: str


class Intake:
    def __init__(self, journal: Journal, pipeline: Pipeline, delivery: Delivery, counts: Counts) -> None:
        self._journal = journal
        self._pipeline = pipeline
        self._delivery = delivery
        self._counts = counts
        self._requests: SimpleQueue[_Request | None] = SimpleQueue()
        # Each has one writer, so their difference needs no lock.
        self._bytes_in = self._bytes_out = 0
        self._thread = threading.Thread(target=self._run, name="intake", daemon=True)
        self._drain_until: float | None = None
        self._maintained_at = self._warned_at = 0.0
        self.unavailable_reason: str | None = None
        """Why requests are turned away at present."""

    def start(self) -> None:
        self._pipeline.resume(self._journal.spans.open_traces())
        self._thread.start()

    def check_capacity(self) -> None:
        if unavailable_reason := self.unavailable_reason or (
            self._bytes_in - self._bytes_out > _MAX_WAITING and "too many requests wait"
        ):
            raise Rejection(ErrorStatus.UNAVAILABLE, f"{unavailable_reason}; try again")

    def submit(self, signal: Signal, decode: Callable[[bytes], Decoded], body: bytes) -> Future[Message]:
        """The OTLP response, once the request is stored, or a Rejection. Call it from one thread only."""
        self.check_capacity()
        self._bytes_in += len(body)
        self._requests.put(request := _Request(signal, decode, body))
        return request.answer

    def drain(self, deadline: float) -> bool:
        """Release what has ended, and stop. Other traces stay in the journal. False if the time ran out."""
        self._drain_until = deadline
        self._requests.put(None)
        self._thread.join(clock.left_until(deadline) + 1)
        return not self._thread.is_alive()

    def _run(self) -> None:
        pause = 0.0
        while self._drain_until is None:
            try:
                self._store_group(pause)
                self._pipeline.release_due(clock.now() + _RELEASE_SLICE)
                self._maintain()
                until_due = clock.left_until(self._pipeline.assembler.next_deadline())
                pause = until_due and min(max(until_due, _SHORTEST_SLEEP), _LONGEST_SLEEP)
            except Exception as error:
                self._note_failure(error)
                pause = _LONGEST_SLEEP
        try:
            self._pipeline.release_ended(self._drain_until)
        except Exception as error:
            self._note_failure(error)

    def _store_group(self, pause: float) -> None:
        group: list[_Read] = []
        try:
            request = self._requests.get(timeout=pause)
            close_at = clock.now() + _STORE_SLICE
            while request:
                if read := self._read(request):
                    group.append(read)
                request = self._requests.get_nowait() if clock.now() < close_at else None
        except Empty:
            pass
        if not group:
            return
        try:
            self._pipeline.add(entry for read in group for entry in read.entries)
        except Exception as error:
            self._note_failure(error)
            for read in group:
                read.request.answer.set_exception(
                    Rejection(ErrorStatus.UNAVAILABLE, f"{self.unavailable_reason}; try again")
                )
        else:
            for read in group:
                self._acknowledge(read)

    def _read(self, request: _Request) -> _Read | None:
        body, request.body = request.body, b""
        self._bytes_out += len(body)
        if not request.answer.set_running_or_notify_cancel():
            return None
        try:
            decoded = request.decode(body)
        except Exception as error:
            request.answer.set_exception(Rejection(ErrorStatus.UNDECODABLE, f"cannot decode the request: {error}"))
            return None
        origins = {id(record.origin): record.origin for record in decoded.records}
        own = {key for key, origin in origins.items() if is_own_export(origin)}
        entries: list[TraceEntry] = [record for record in decoded.records if id(record.origin) not in own]
        accepted, looped = len(entries), len(decoded.records) - len(entries)
        entries += [Loss(bad.trace_id, "unreadable_span", str(bad)) for bad in decoded.rejected if bad.trace_id]
        dropped = {"loop": looped, "unreadable": len(decoded.rejected), "no_trace_id": decoded.untraced}
        return _Read(request, entries, accepted, dropped, _LOOP if looped else "".join(map(str, decoded.rejected[:1])))

    def _acknowledge(self, read: _Read) -> None:
        signal, dropped = read.request.signal, read.dropped
        self._counts.add("received", signal.name, read.accepted)
        self._counts.add("dropped", "no_trace_id", dropped["no_trace_id"])
        # The stock exporters ignore a partial success, so it is logged here too.
        for reason in ("loop", "unreadable"):
            if dropped[reason]:
                self._counts.warn(
                    "dropped", reason, f"Part of a request was dropped: {read.complaint}", dropped[reason]
                )
        read.request.answer.set_result(signal.export_response(dropped["loop"] + dropped["unreadable"], read.complaint))

    def _maintain(self) -> None:
        if clock.now() < self._maintained_at + _LONGEST_SLEEP / 2:
            return
        self._maintained_at = clock.now()
        self._pipeline.resume(self._journal.spans.reopen_retried())
        if not self._journal.reclaim_space(clock.now()):
            self._set_unavailable("the disk of the state folder is nearly full")
        else:
            self._set_unavailable("a target's backlog has reached max_backlog_mb" if self._delivery.is_full() else None)

    def _note_failure(self, error: Exception) -> None:
        self._counts.add("errors", "journal")
        self._maintained_at = clock.now()
        self._set_unavailable(f"the journal cannot be written ({describe(error)})")

    def _set_unavailable(self, unavailable_reason: str | None) -> None:
        self.unavailable_reason = unavailable_reason
        if unavailable_reason and clock.now() >= self._warned_at + _WARN_EVERY:
            self._warned_at = clock.now()
            log.warning("Senders are told to try again, since %s.", unavailable_reason)
