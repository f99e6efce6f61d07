"""Writes the items of one outbox to one sink, on a thread of its own, so that a dead sink holds up no other."""

from __future__ import annotations

import threading
import time
from math import inf

from otel_runtree.drivers.live import clock
from otel_runtree.drivers.live.counts import Counts, describe, log
from otel_runtree.drivers.live.outbox import BATCH_SIZE, Outbox, QueuedItem
from otel_runtree.drivers.live.untraced import start_thread, untraced
from otel_runtree.sinks import retry
from otel_runtree.sinks.base import Sink, StoresFeedback, Unavailable
from otel_runtree.sinks.targets import keeps_spans

# A flush has only seconds, so it shortens the back-off to this. It still honours Retry-After.
_BACKOFF_WHILE_FLUSHING = 0.5
# `otel-runtree refused --retry` fills an outbox from another process, which cannot wake this thread.
_POLL_INTERVAL = 1.0
# A target that refuses everything would otherwise flood the log.
_LOG_EVERY_NTH_REFUSAL = 100
# `let_catch_up` sleeps long enough for a file to be written, and for at most 40 ms in all.
_CATCH_UP_SLEEP, _MAX_CATCH_UP_SLEEPS = 0.002, 20
# A flush looks at the outbox this often, and even a stop that is out of time gives an idle thread this long to end.
_FLUSH_POLL_INTERVAL, _SHORTEST_JOIN = 0.02, 0.05


class SinkWorker:
    def __init__(self, name: str, sink: Sink, outbox: Outbox, counts: Counts) -> None:
        self.name = name
        self.sink = sink
        self.outbox = outbox
        self.settle_seconds: float = getattr(sink, "settle_seconds", 0.0)
        self.needs_spans: bool = getattr(sink, "needs_spans", False)
        self.keeps_spans = keeps_spans(sink)
        self.busy = threading.RLock()
        """The thread holds this during each step, so that a fork can wait for the step to end."""
        self._counts = counts
        self._work = threading.Event()
        self._paused = threading.Event()
        self._thread: threading.Thread | None = None
        self._delivered: list[QueuedItem] = []
        self._history = retry.FailureHistory()
        self._failed_at = self._backoff = self._retry_after = 0.0
        self._flush_until = 0.0
        self._stopped = False

    def start(self) -> None:
        self._thread = start_thread(self._run, "otel-runtree-delivery")

    def wake(self) -> None:
        self._work.set()

    def let_catch_up(self) -> None:
        """Sleep briefly while the sink is behind and making progress, so that its thread can have the GIL.

        Each system call of the sink gives up the GIL, and the thread that builds items then keeps it for milliseconds.
        Without this sleep a burst piles up in the outbox, where it can pass `max_backlog_mb` although the sink is
        healthy (`docs/performance.md` has the measurement). A sink that is slow by itself costs one sleep.
        """
        for _ in range(_MAX_CATCH_UP_SLEEPS):
            if self._thread is None or self._history.is_failing or self.outbox.backlog().items <= BATCH_SIZE:
                return
            written = self._history.successes
            time.sleep(_CATCH_UP_SLEEP)
            if self._history.successes == written:
                return

    def begin_flush(self, deadline: float) -> None:
        """Until the deadline or until the outbox is empty, ignore `settle_seconds` and shorten the back-off."""
        self._flush_until = max(self._flush_until, deadline)
        self.wake()

    def wait_until_empty(self, deadline: float, *, wait_for_retries: bool) -> bool:
        """Return False if the time runs out or, unless `wait_for_retries` is set, as soon as the sink is paused."""
        began = clock.now()
        while self.outbox.next_due() is not None:
            if clock.now() >= deadline or (not wait_for_retries and self._failed_at > began):
                return False
            self._paused.clear()
            with untraced():
                pause = self._step() if self._thread is None else inf
            self._paused.wait(min(pause, _FLUSH_POLL_INTERVAL, clock.left_until(deadline)))
        self._flush_until = 0.0
        return True

    def stop(self, deadline: float) -> bool:
        """False if a write is still under way at the deadline."""
        self._stopped = True
        self.wake()
        if self._thread is None:
            self._close_sink()
            return True
        self._thread.join(max(_SHORTEST_JOIN, clock.left_until(deadline)))
        return not self._thread.is_alive()

    def _run(self) -> None:
        while not self._stopped:
            self._work.clear()
            with self.busy:
                pause = self._step()
            if pause and not self._stopped:
                self._paused.set()
                self._work.wait(min(pause, _POLL_INTERVAL))
        self._close_sink()

    def _step(self) -> float:
        """Deliver what is due, and return the seconds until there may be more."""
        now = clock.now()
        is_flushing = now < self._flush_until
        backoff = min(self._backoff, _BACKOFF_WHILE_FLUSHING) if is_flushing else self._backoff
        if pause := clock.left_until(self._failed_at + max(backoff, self._retry_after)):
            return pause
        try:
            self._remove_delivered()
            batch = self.outbox.due(inf if is_flushing else now)
            written = self._history.successes
            for queued in batch:
                if self._stopped or not self._deliver(queued):
                    break
            # A flush ignores the items' own pauses, so it pauses here when only failing items are left.
            if is_flushing and written == self._history.successes and any(queued.attempts for queued in batch):
                self._failed_at, self._backoff = clock.now(), max(self._backoff, _BACKOFF_WHILE_FLUSHING)
            self._remove_delivered()
            return 0.0 if batch else clock.left_until(self.outbox.next_due() or inf)
        except Exception as error:
            self._counts.warn("errors", "outbox", f"Cannot update the backlog of {self.name}: {describe(error)}")
            return _POLL_INTERVAL

    def _remove_delivered(self) -> None:
        # The list is cleared only once this succeeds, so that a full disk does not make us send the items again.
        if self._delivered:
            self.outbox.remove(self._delivered)
            self._delivered = []

    def _deliver(self, queued: QueuedItem) -> bool:
        """Return False if the sink is now paused."""
        try:
            if queued.trace.feedback and isinstance(self.sink, StoresFeedback):
                self.sink.write_feedback(queued.trace.feedback)
            else:
                self.sink.write(queued.trace)
        except BaseException as error:  # A user's sink may leak CancelledError, and the thread must outlive that.
            if retry.is_retryable(error):
                return self._fail(queued, error)
            self._refuse(queued, str(error))
        else:
            self._delivered.append(queued)
            self._counts.add("delivered", self.name, 0 if queued.trace.feedback else 1)
            if self._history.is_failing:
                log.info("%s takes items again.", self.name)
            self._history.succeeded(queued.trace.item.id)
            self._backoff = self._retry_after = 0.0
        return True

    def _fail(self, queued: QueuedItem, error: BaseException) -> bool:
        history, now = self._history, clock.now()
        cause = str(error) if isinstance(error, Unavailable) else describe(error)
        was_failing = history.is_failing
        should_set_aside = history.failed(queued.trace.item.id, error)
        if history.is_failing and not was_failing:
            log.warning("Cannot deliver to %s, and will keep trying: %s", self.name, cause)
        self._counts.add("failures", self.name)
        if should_set_aside:
            self._refuse(queued, f"set aside after it kept failing while other items were delivered: {cause}")
        else:
            self.outbox.retry(queued, now + retry.backoff(queued.attempts + 1))
        self._backoff, self._retry_after = history.pause(error), retry.retry_after(error)
        if is_paused := bool(self._backoff or self._retry_after):
            self._failed_at = now
        return not is_paused

    def _refuse(self, queued: QueuedItem, cause: str) -> None:
        self._history.forget(queued.trace.item.id)
        self.outbox.refuse(queued, cause, clock.now())
        refusals = self._counts.add("refused", self.name)
        if refusals == 1 or refusals % _LOG_EVERY_NTH_REFUSAL == 0:
            log.warning("%s refused item %s (%d so far): %s", self.name, queued.trace.item.id, refusals, cause)

    def _close_sink(self) -> None:
        try:
            if close := getattr(self.sink, "close", None):
                close()
        except Exception as error:
            log.warning("Cannot close %s: %s", self.name, describe(error))
