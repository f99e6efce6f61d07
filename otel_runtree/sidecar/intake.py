"""The one thread that decodes requests, commits them in groups, and releases traces in between.

Releasing gets the larger share of its time. So under more load than it can convert, senders wait for their responses,
and finished traces do not pile up unwritten.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue

from google.protobuf.message import Message

from otel_runtree.live import clock
from otel_runtree.live.counts import describe, log
from otel_runtree.live.journal.journal import Journal
from otel_runtree.live.pipeline import Pipeline
from otel_runtree.live.settings import MB
from otel_runtree.live.store import Loss
from otel_runtree.otlp.decoded import Decoded
from otel_runtree.sidecar.responses import ErrorStatus, Rejection, Signal
from otel_runtree.sinks.otlp.loop import is_own_export
from otel_runtree.span import Record

# Requests wait in memory, so past this many bytes senders are told to try again.
_MAX_WAITING = 32 * MB
# Each round of the thread spends at most these many seconds on storing requests and on releasing traces.
_STORE_SLICE, _RELEASE_SLICE = 0.03, 0.25
# Traces that fall due within the shortest sleep share one commit. The longest keeps maintenance going when idle.
_SHORTEST_SLEEP, _LONGEST_SLEEP = 0.02, 0.5
# A full disk or backlog must be noticed soon, but it lasts, so it is logged only now and then.
_MAINTAIN_EVERY, _WARN_EVERY = 0.25, 60.0
_LOOP = "a target of this sidecar leads back to it, directly or through a Collector; the returning spans are dropped"


@dataclass(slots=True)
class _Request:
    signal: Signal
    decode: Callable[[bytes], Decoded]
    body: bytes
    response: Future[Message] = field(default_factory=Future)
    records: list[Record] = field(default_factory=list)
    """The decoded records, without those that this process itself exported."""


class Intake:
    def __init__(self, journal: Journal, pipeline: Pipeline) -> None:
        self._journal = journal
        self._pipeline = pipeline
        self.counts = pipeline.counts
        self._requests: SimpleQueue[_Request | None] = SimpleQueue()
        # Only one thread writes each of these, so their difference needs no lock.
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
        if self.unavailable_reason or self._bytes_in - self._bytes_out > _MAX_WAITING:
            raise self._unavailable()

    def _unavailable(self) -> Rejection:
        reason = self.unavailable_reason or "too many requests wait"
        return Rejection(ErrorStatus.UNAVAILABLE, f"{reason}; try again")

    def submit(self, signal: Signal, decode: Callable[[bytes], Decoded], body: bytes) -> Future[Message]:
        """The OTLP response, once the request is stored, or a Rejection. Call it from one thread only."""
        self.check_capacity()
        self._bytes_in += len(body)
        self._requests.put(request := _Request(signal, decode, body))
        return request.response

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
        """Decode the requests that wait, store them in one transaction, and then answer them."""
        group: list[tuple[_Request, Decoded]] = []
        with suppress(Empty):
            request = self._requests.get(timeout=pause)
            close_at = clock.now() + _STORE_SLICE
            while request:
                if (decoded := self._decode(request)) is not None:
                    group.append((request, decoded))
                request = self._requests.get_nowait() if clock.now() < close_at else None
        if not group:
            return
        try:
            self._pipeline.add(entry for request, decoded in group for entry in (*request.records, *_losses(decoded)))
        except Exception as error:
            self._note_failure(error)
            for request, _ in group:
                request.response.set_exception(self._unavailable())
        else:
            for request, decoded in group:
                self._acknowledge(request, decoded)

    def _decode(self, request: _Request) -> Decoded | None:
        """Return None if the sender has gone or the request has been rejected."""
        body, request.body = request.body, b""
        self._bytes_out += len(body)
        if not request.response.set_running_or_notify_cancel():
            return None
        try:
            decoded = request.decode(body)
        except Exception as error:
            request.response.set_exception(Rejection(ErrorStatus.UNDECODABLE, f"cannot decode the request: {error}"))
            return None
        origins = {id(record.origin): record.origin for record in decoded.records}
        own = {key for key, origin in origins.items() if is_own_export(origin)}
        request.records = [record for record in decoded.records if id(record.origin) not in own]
        return decoded

    def _acknowledge(self, request: _Request, decoded: Decoded) -> None:
        looped, unreadable = len(decoded.records) - len(request.records), len(decoded.rejected)
        why = _LOOP if looped else "".join(map(str, decoded.rejected[:1]))
        self.counts.add("received", request.signal.name, len(request.records))
        self.counts.add("dropped", "no_trace_id", decoded.untraced)
        # The stock exporters ignore a partial success, so it is logged here too.
        for reason, count in (("loop", looped), ("unreadable", unreadable)):
            if count:
                self.counts.warn("dropped", reason, f"Part of a request was dropped: {why}", count)
        request.response.set_result(request.signal.export_response(looped + unreadable, why))

    def _maintain(self) -> None:
        if clock.now() < self._maintained_at + _MAINTAIN_EVERY:
            return
        self._maintained_at = clock.now()
        self._pipeline.resume(self._journal.spans.reopen_retried())
        if not self._journal.reclaim_space(clock.now()):
            self._set_unavailable("the disk of the state folder is nearly full")
        elif self._pipeline.delivery.is_full():
            self._set_unavailable("a target's backlog has reached max_backlog_mb")
        else:
            self._set_unavailable(None)

    def _note_failure(self, error: Exception) -> None:
        self.counts.add("errors", "journal")
        self._maintained_at = clock.now()
        self._set_unavailable(f"the journal cannot be written ({describe(error)})")

    def _set_unavailable(self, unavailable_reason: str | None) -> None:
        self.unavailable_reason = unavailable_reason
        if unavailable_reason and clock.now() >= self._warned_at + _WARN_EVERY:
            self._warned_at = clock.now()
            log.warning("Senders are told to try again, since %s.", unavailable_reason)


def _losses(decoded: Decoded) -> list[Loss]:
    return [Loss(bad.trace_id, "unreadable_span", str(bad)) for bad in decoded.rejected if bad.trace_id]
