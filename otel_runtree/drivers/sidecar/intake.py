"""The thread that decodes requests, commits them in groups, and hands finished traces to the workers in between.

It never waits for a conversion. Large requests are decoded on a second thread, so small ones do not wait for those.
"""

from __future__ import annotations

import threading
from concurrent.futures import Future
from contextlib import suppress
from math import inf
from queue import Empty, SimpleQueue

from google.protobuf.message import Message

from otel_runtree.drivers.live import clock
from otel_runtree.drivers.live.counts import describe_error, log
from otel_runtree.drivers.live.dispatcher import Dispatcher
from otel_runtree.drivers.live.journal.journal import Journal
from otel_runtree.drivers.sidecar.bodies import LARGE_BODY, Bodies
from otel_runtree.drivers.sidecar.joining import TraceJoiner
from otel_runtree.drivers.sidecar.pool import WorkerPool
from otel_runtree.drivers.sidecar.requests import Request
from otel_runtree.drivers.sidecar.responses import ErrorStatus, Rejection
from otel_runtree.drivers.sidecar.settings import SidecarSettings
from otel_runtree.model.span import Loss
from otel_runtree.otlp.coding_sessions import LiveSessions

# A group of requests is committed after this many seconds at the latest, so that the workers are never idle for long.
_MAX_GROUP_SECONDS = 0.03
# Traces that fall due within the shortest sleep share one batch. The longest keeps maintenance going when idle.
_SHORTEST_SLEEP, _LONGEST_SLEEP = 0.02, 0.5
# A full disk or backlog must be noticed soon, but it lasts, so it is logged only now and then.
_MAINTAIN_EVERY, _WARN_EVERY = 0.25, 60.0
# The journal absorbs a burst. If finished traces wait this long for a worker, the load is too high to catch up with.
_MAX_LAG_MINUTES = 5
# After the deadline of a drain, the thread gets this long to end the workers.
_STOP_WORKERS_SECONDS = 1.0
# Requests wait while the journal is read at the start, so no more than this many traces are, of this many bytes each.
_TRACES_RECALLED, _LARGEST_RECALLED = 100, 1 << 20
_LOOP_MESSAGE = (
    "a target of this sidecar leads back to it, directly or through a Collector; the returning spans are dropped"
)


class Intake:
    def __init__(self, settings: SidecarSettings, journal: Journal, dispatcher: Dispatcher, pool: WorkerPool) -> None:
        self._settings = settings
        self._journal = journal
        self._dispatcher = dispatcher
        self._pool = pool
        self.counts = journal.counts
        self.bodies = Bodies(settings, journal.folder)
        # A None in this queue only wakes the thread.
        self._requests: SimpleQueue[Request | None] = SimpleQueue()
        self._large_requests: SimpleQueue[Request] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="intake", daemon=True)
        self._drain_until: float | None = None
        self._maintained_at = self._warned_at = 0.0
        self._repairs = 0
        self._sessions = LiveSessions()
        self._joiner = TraceJoiner(journal, dispatcher)
        self.unavailable_reason: str | None = None
        """Why requests are turned away at present."""

    def start(self) -> None:
        self._pool.wake = lambda: self._requests.put(None)
        self._dispatcher.start()
        self._thread.start()
        threading.Thread(target=self._decode_large_requests, name="large-requests", daemon=True).start()

    def check_capacity(self) -> None:
        if self.unavailable_reason:
            raise Rejection(ErrorStatus.UNAVAILABLE, f"{self.unavailable_reason}; try again")

    def problem(self) -> str | None:
        """What an operator should know: why requests are turned away, or else that the journal had to be repaired."""
        return self.unavailable_reason or (self._journal.last_repair and "the journal has been repaired; see the log")

    def submit(self, request: Request) -> Future[Message]:
        """The OTLP response, once the request is stored, or a Rejection. The intake closes the request's body."""
        self._requests.put(request)
        return request.response

    def drain(self, deadline: float) -> bool:
        """Release what has ended, and stop. Other traces stay in the journal. False if the time ran out."""
        self._drain_until = deadline
        self._requests.put(None)
        self._thread.join(clock.left_until(deadline) + _STOP_WORKERS_SECONDS)
        return not self._thread.is_alive()

    def _run(self) -> None:
        pause = 0.0
        try:
            self._recall_model_calls()
        except Exception as error:
            self._note_failure(error)
        while self._drain_until is None:
            try:
                self._store_group(pause)
                self._pool.kill_overdue()
                until_due = clock.left_until(self._dispatcher.advance(clock.now()))
                self._maintain()
                pause = min(max(until_due, _SHORTEST_SLEEP), _LONGEST_SLEEP)
            except Exception as error:
                self._note_failure(error)
                pause = _LONGEST_SLEEP
        try:
            while self._dispatcher.flush() and (left := clock.left_until(self._drain_until)):
                self._store_group(min(left, _LONGEST_SLEEP))
        except Exception as error:
            self._note_failure(error)
        self._pool.stop()
        self._dispatcher.stop()

    def _recall_model_calls(self) -> None:
        """A coding agent's event may have come before a restart, and its span after it. They must still be joined."""
        entries = self._journal.spans.newest_entries(_TRACES_RECALLED, _LARGEST_RECALLED)
        self._sessions.joins(entry for entry in entries if not isinstance(entry, Loss))

    def _store_group(self, pause: float) -> None:
        """Decode the requests that wait, store them in one transaction, and then answer them."""
        group: list[Request] = []
        with suppress(Empty):
            request = self._requests.get(timeout=pause)
            close_at = clock.now() + _MAX_GROUP_SECONDS
            while True:
                # A large request comes back from its own thread already decoded, which its running response shows.
                if request and (request.response.running() or self._decode(request, LARGE_BODY)):
                    group.append(request)
                if clock.now() >= close_at:
                    break
                request = self._requests.get_nowait()
        if not group:
            return
        try:
            self._store(group)
        except Exception as error:
            self._note_failure(error)
            for request in group:
                reason = f"the journal cannot be written ({describe_error(error)}); try again"
                request.response.set_exception(Rejection(ErrorStatus.UNAVAILABLE, reason))
        else:
            for request in group:
                self._acknowledge(request)

    def _store(self, group: list[Request]) -> None:
        chunks = self._joiner.redirected(chunk for request in group for chunk in request.chunks)
        repairs = self._journal.database.repairs
        try:
            all_totals = self._journal.spans.add_chunks(chunks)
        except Exception:
            if self._journal.database.repairs == repairs:
                raise
            all_totals = self._journal.spans.add_chunks(chunks)
        self._dispatcher.arrived(all_totals)
        for join in (join for request in group for join in request.joins):
            self._joiner.join(join)

    def _decode_large_requests(self) -> None:
        while True:
            if self._decode(request := self._large_requests.get(), inf):
                self._requests.put(request)
                # This waits for the commit, so that only one large request is in memory at a time.
                request.response.exception()
            del request

    def _decode(self, request: Request, max_size: float) -> bool:
        """False if the sender has gone, or the request has been rejected or passed to the thread for large ones."""
        rejection = None
        try:
            if not request.response.cancelled():
                if not request.decompress(max_size):
                    self._large_requests.put(request)
                    return False
                request.decode(self._settings.max_request_spans, self._sessions)
        except Rejection as error:
            # The error is copied, since its traceback and its context would keep all that was decoded in memory.
            rejection = Rejection(error.error_status, str(error))
        request.body.close()
        if not request.response.set_running_or_notify_cancel():
            return False
        if rejection:
            request.chunks = []
            request.response.set_exception(rejection)
        return not rejection

    def _acknowledge(self, request: Request) -> None:
        request.chunks = []
        why = _LOOP_MESSAGE if request.looped else request.first_problem
        self.counts.add("received", request.signal.name, request.records)
        self.counts.add("dropped", "no_trace_id", request.untraced)
        # The stock exporters ignore a partial success, so it is logged here too.
        for reason, count in (("loop", request.looped), ("unreadable", request.unreadable)):
            if count:
                self.counts.warn("dropped", reason, f"Part of a request was dropped: {why}", count)
        request.response.set_result(request.signal.export_response(request.looped + request.unreadable, why))

    def _maintain(self) -> None:
        if (now := clock.now()) < self._maintained_at + _MAINTAIN_EVERY:
            return
        self._maintained_at = now
        if self._journal.is_erasure_wanted():
            self._dispatcher.erase()
        self._journal.prune(self._settings, now)
        self._dispatcher.reopen_retried()
        if not self._journal.reclaim_space(now):
            self._set_unavailable("the disk of the state folder is nearly full")
        elif self._dispatcher.delivery.is_full():
            self._set_unavailable("a target's backlog has reached max_backlog_mb")
        elif self._dispatcher.lag() > _MAX_LAG_MINUTES * 60:
            self._set_unavailable(f"conversion is more than {_MAX_LAG_MINUTES} minutes behind")
        else:
            self._set_unavailable(None)

    def _note_failure(self, error: Exception) -> None:
        if self._repairs != (repairs := self._journal.database.repairs):
            self._repairs = repairs  # The repair has been reported, and the next attempt will succeed.
            return
        self.counts.add("errors", "journal")
        self._maintained_at = clock.now()
        self._set_unavailable(f"the journal cannot be written ({describe_error(error)})")

    def _set_unavailable(self, unavailable_reason: str | None) -> None:
        self.unavailable_reason = unavailable_reason
        if unavailable_reason and clock.now() >= self._warned_at + _WARN_EVERY:
            self._warned_at = clock.now()
            log.warning("Senders are told to try again, since %s.", unavailable_reason)
