"""The threads that empty the event queue.

The worker stores events and builds items. It polls while spans are arriving, and otherwise sleeps until woken. A build
runs the user's redactor and may take any time, so meanwhile a second thread stores events and keeps to the limits.
"""

from __future__ import annotations

import queue
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from functools import partial

from otel_runtree.drivers.inprocess.event_handler import DriverConfig, EventHandler
from otel_runtree.drivers.inprocess.event_queue import ENDED, STARTED, EventQueue, trace_id_of
from otel_runtree.drivers.live import clock
from otel_runtree.drivers.live.counts import Counts, describe
from otel_runtree.drivers.live.untraced import start_thread, untraced

# Polling spares the agent's thread the cost of waking ours for each span. It goes on for a while after the last event.
_POLL_INTERVAL, _AWAKE_FOR = 0.04, 2.0
# Even an idle process must prune its store and adopt the slots of dead processes.
_LONGEST_SLEEP = 5.0
# A step is bounded in seconds, since a fork or a flush has to wait for it to end.
_MAX_RELEASE_SECONDS = 1.0
# The ids of the traces that lost an event to a full queue take some megabytes at most.
_MAX_LOST_IDS = 100_000
# Events are stored in groups of this many bytes, so that a long queue has room again as soon as possible.
_STORED_AT_ONCE = 8 << 20
# A failure such as a full disk will not be over at once.
_PAUSE_AFTER_ERROR = 1.0


class FlushScope(Enum):
    """Which traces a flush releases."""

    ENDED = "the traces whose top span has ended"
    EVERYTHING = "also the others, as they stand"
    FINAL = "everything, and then the worker stops"


@dataclass
class _Flush:
    deadline: float
    scope: FlushScope
    succeeded: bool = False
    done: threading.Event = field(default_factory=threading.Event)


class Worker:
    def __init__(self, events: EventQueue, config: DriverConfig, counts: Counts, inherited: list[str] | None) -> None:
        self.handler: EventHandler | None = None
        self.busy = threading.RLock()
        """The thread holds this during each step, so that a fork can wait for the step to end."""
        self._events = events
        self._max_queue = config.live.max_queue
        self._counts = counts
        self._open_handler = partial(EventHandler, config, counts, events.shed, inherited)
        # Unlike an Event, a SimpleQueue may be used from a finaliser or a signal handler.
        self._requests: queue.SimpleQueue[_Flush | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._intake_thread: threading.Thread | None = None
        self._is_stopped = False
        self._lost: set[int] = set()
        self._overflowed = False
        self._active_at = clock.now()

    def start(self) -> None:
        # gevent may have patched the library since the fork. A wait on the old queue would block every greenlet.
        self._requests = queue.SimpleQueue()
        self._events.notify_above = self._max_queue
        self._thread = start_thread(self._run, "otel-runtree")

    def wake_or_drop(self) -> None:
        """Runs on the agent's thread. Wake the worker if it sleeps, and drop the newest event if the queue is full."""
        events = self._events
        if not events.notify_above:
            events.notify_above = self._max_queue
            self._requests.put(None)
        if len(events) > self._max_queue:
            with suppress(IndexError):
                self._drop(*events.pop()[:2])

    def _drop(self, kind: int, payload: object) -> None:
        if kind != STARTED and payload is not None:
            self._overflowed = True
            self._counts.warn("dropped", "queue_full", "Spans come faster than they are converted; some are dropped")
            if len(self._lost) < _MAX_LOST_IDS and (trace_id := trace_id_of(kind, payload)):
                self._lost.add(trace_id)

    def flush(self, deadline: float, scope: FlushScope) -> bool:
        """Build the traces and put their items in the outboxes. Return False if the time ran out."""
        request = _Flush(deadline, scope)
        if self._thread is None:
            with untraced():
                self._step(request)
        else:
            self._requests.put(request)
            if self._is_stopped:
                return True
        return request.done.wait(clock.left_until(deadline)) and request.succeeded

    def _run(self) -> None:
        request = None
        while True:
            pause = self._step(request)
            if request and request.scope is FlushScope.FINAL:
                self._stop()
                return
            try:
                request = self._requests.get(timeout=pause)
            except queue.Empty:
                request = None

    def _stop(self) -> None:
        """End the second thread, and answer the flushes that came too late: the final one has done their work."""
        self._is_stopped = True
        if self.handler:
            self.handler.free_while_building.release()
        while not self._requests.empty():
            if request := self._requests.get():
                request.succeeded = True
                request.done.set()

    def _store_during_builds(self, handler: EventHandler) -> None:
        while True:
            with handler.free_while_building:
                if self._is_stopped:
                    return
                try:
                    self._store_events(handler)
                    handler.shed_excess()
                except Exception as error:
                    self._counts.warn("errors", "worker", f"Cannot store spans, and will retry: {describe(error)}")
            time.sleep(_POLL_INTERVAL)

    def _step(self, request: _Flush | None) -> float:
        """Do one round of work, and return the seconds until the next."""
        repairs = self._journal_repairs()
        try:
            with self.busy:
                handler = self.handler = self.handler or self._open_handler()
                if self._thread and not self._intake_thread:
                    store = partial(self._store_during_builds, handler)
                    self._intake_thread = start_thread(store, "otel-runtree-intake")
                handler.maintain()
                if request:
                    self._flush(handler, request)
                else:
                    self._store_events(handler)
                    handler.release_due(clock.now() + _MAX_RELEASE_SECONDS)
            return self._pause(handler)
        except Exception as error:
            if self._journal_repairs() != repairs:  # The step met damage that is now repaired, and may be the last.
                return self._step(request)
            self._counts.warn("errors", "worker", f"Cannot store or release spans, and will retry: {describe(error)}")
            return _PAUSE_AFTER_ERROR
        finally:
            if request:
                request.done.set()

    def _journal_repairs(self) -> int:
        return self.handler.journal.database.repairs if self.handler and self.handler.journal else 0

    def _store_events(self, handler: EventHandler) -> None:
        events = self._events
        count = len(events)
        if count:
            self._active_at = clock.now()
        try:
            while True:
                group, taken, size = events.take(count, _STORED_AT_ONCE)
                held = handler.unstored_memory
                handler.handle(group, _take_all(self._lost))
                del group
                freed = size + held - handler.unstored_memory
                events.free_bytes += freed
                if not (count := count - taken) or not events:
                    break
        finally:
            # This comes last, so that a trace that was shed during the loop is not released with spans missing.
            handler.forget_shed(_take_all(events.newly_shed))
            events.recount(handler.unstored_memory)
        if handler.unstored:
            handler.handle(())
        if self._overflowed and not events:
            self._overflowed = False
            handler.handle([(ENDED, span) for span in handler.running.ended_without_event()])

    def _flush(self, handler: EventHandler, request: _Flush) -> None:
        self._store_events(handler)
        handler.release_due(request.deadline)
        # Spans that came while their trace was being built have waited until now.
        handler.handle(())
        pipeline = handler.pipeline
        (pipeline.release_ended if request.scope is FlushScope.ENDED else pipeline.release_all)(request.deadline)
        request.succeeded = clock.now() < request.deadline

    def _pause(self, handler: EventHandler) -> float:
        events = self._events
        until_due = clock.left_until(handler.pipeline.assembler.next_deadline())
        if clock.now() < self._active_at + _AWAKE_FOR:
            events.notify_above = self._max_queue
            return _POLL_INTERVAL if until_due else 0.0
        # The threshold is lowered before the queue is checked, so a new event is either seen here or wakes us.
        events.notify_above = 0
        has_work = events or events.newly_shed or handler.unstored
        return _POLL_INTERVAL if has_work else min(until_due, _LONGEST_SLEEP)


def _take_all(ids: set[int]) -> list[int]:
    """Empty a set to which other threads may be adding."""
    return [ids.pop() for _ in range(len(ids))]
