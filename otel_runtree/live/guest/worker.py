"""The thread that empties the inbox. It looks often while spans come, and sleeps until it is woken when none do."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from enum import Enum

from otel_runtree.live import clock
from otel_runtree.live.counts import Counts, describe
from otel_runtree.live.guest.inbox import STARTED, Inbox, trace_id_of
from otel_runtree.live.guest.station import Station
from otel_runtree.live.untraced import start_thread, untraced

_TICK = 0.04
_AWAKE_FOR = 2.0
_LONGEST_SLEEP = 5.0
_EVENTS_PER_STEP = 4096
_RELEASE_SLICE = 1.0


class Reach(Enum):
    """How far a flush goes."""

    ENDED = "the traces whose top span has ended"
    EVERYTHING = "also the others, as they stand"
    FINAL = "everything, and then the worker stops"


class _Flush:
    def __init__(self, deadline: float, reach: Reach) -> None:
        self.deadline = deadline
        self.reach = reach
        self.succeeded = False
        self.done = threading.Event()


class Worker:
    def __init__(self, inbox: Inbox, max_queue: int, counts: Counts, open_station: Callable[[], Station]) -> None:
        self.station: Station | None = None
        self.busy = threading.RLock()
        """Held during each step, so that a fork can wait for one to end."""
        self._inbox = inbox
        self._max_queue = max_queue
        self._counts = counts
        self._open_station = open_station
        # Unlike an Event, a SimpleQueue may be used from a finaliser or a signal handler.
        self._requests: queue.SimpleQueue[_Flush | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._lost: set[int] = set()
        self._overflowed = False
        self._heard_at = clock.now()

    def start(self) -> None:
        # gevent may have patched the library since the fork. A wait on the old queue would block every greenlet.
        self._requests = queue.SimpleQueue()
        self._inbox.alarm = self._max_queue
        self._thread = start_thread(self._run, "otel-runtree")

    def attend(self) -> None:
        """On the agent's thread: the worker is asleep, or the inbox is over its limit."""
        inbox = self._inbox
        if not inbox.alarm:
            inbox.alarm = self._max_queue
            self._requests.put(None)
        if len(inbox) > self._max_queue:
            with suppress(IndexError, AttributeError):
                self._drop(*inbox.pop())

    def _drop(self, kind: int, subject: object) -> None:
        if kind != STARTED:
            self._overflowed = True
            self._counts.warn("dropped", "queue_full", "Spans come faster than they are converted; some are dropped")
            if len(self._lost) < self._max_queue:
                self._lost.add(trace_id_of(kind, subject))

    def flush(self, deadline: float, reach: Reach) -> bool:
        """Get the traces into the outboxes. False if the time ran out."""
        request = _Flush(deadline, reach)
        if self._thread is None:
            with untraced():
                self._step(request)
        else:
            self._requests.put(request)
        return request.done.wait(clock.left_until(deadline)) and request.succeeded

    def _run(self) -> None:
        request = None
        while True:
            pause = self._step(request)
            if request and request.reach is Reach.FINAL:
                return
            try:
                request = self._requests.get(timeout=pause)
            except queue.Empty:
                request = None

    def _step(self, request: _Flush | None) -> float:
        """Returns the seconds until the next step."""
        try:
            with self.busy:
                station = self.station = self.station or self._open_station()
                station.tend()
                if request:
                    self._flush(station, request)
                else:
                    self._advance(station)
            return self._pause(station)
        except Exception as error:
            self._counts.warn("errors", "worker", f"Cannot store or release spans, and will retry: {describe(error)}")
            return 1.0
        finally:
            if request:
                request.done.set()

    def _advance(self, station: Station) -> int:
        """Take a bounded number of events, so that a burst waits in the inbox and not, larger, in the store."""
        inbox = self._inbox
        count = 0 if station.is_stuck else min(len(inbox), _EVENTS_PER_STEP)
        if count:
            self._heard_at = clock.now()
        lost = [self._lost.pop() for _ in range(len(self._lost))]
        station.take([inbox.popleft() for _ in range(count) if inbox], lost)
        if self._overflowed and not inbox:
            self._overflowed = False
            station.recover_dropped_ends()
        station.pipeline.release_due(clock.now() + _RELEASE_SLICE)
        return count

    def _flush(self, station: Station, request: _Flush) -> None:
        waiting = len(self._inbox) - self._advance(station)
        while waiting > 0 and self._inbox and clock.now() < request.deadline:
            waiting -= self._advance(station)
        pipeline = station.pipeline
        (pipeline.release_ended if request.reach is Reach.ENDED else pipeline.release_all)(request.deadline)
        request.succeeded = clock.now() < request.deadline

    def _pause(self, station: Station) -> float:
        inbox = self._inbox
        if len(inbox) >= _EVENTS_PER_STEP:
            return 0.0
        until_due = clock.left_until(station.pipeline.assembler.next_deadline())
        if clock.now() < self._heard_at + _AWAKE_FOR:
            inbox.alarm = self._max_queue
            return _TICK if until_due else 0.0
        # Lower the alarm first and look second: an event then either is seen here or rings it.
        inbox.alarm = 0
        return _TICK if inbox else min(until_due, _LONGEST_SLEEP)
