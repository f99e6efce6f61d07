"""Writes the items of one outbox to one sink, on a thread of its own, so that a dead sink holds up no other."""

from __future__ import annotations

import threading
import time
from math import inf
from queue import SimpleQueue

from otel_runtree.drivers.live import clock
from otel_runtree.drivers.live.counts import describe_error, log
from otel_runtree.drivers.live.journal.erasure import without_erased
from otel_runtree.drivers.live.journal.journal import Journal
from otel_runtree.drivers.live.journal.outbox import QueuedItem
from otel_runtree.drivers.live.untraced import start_thread
from otel_runtree.sinks import retry
from otel_runtree.sinks.base import Forgotten, Sink, StoresFeedback, Unavailable
from otel_runtree.sinks.targets import keeps_spans

# A flush has only seconds, so it shortens the back-off to this. It still honours Retry-After.
_BACKOFF_WHILE_FLUSHING = 0.5
# `otel-runtree refused --retry` fills an outbox from another process, which cannot wake this thread.
_POLL_INTERVAL = 1.0
# A target that refuses everything would otherwise flood the log.
_LOG_EVERY_NTH_REFUSAL = 100
# Quick writes share a commit. Slow ones are each recorded at once, so that a crash repeats few of them.
_RECORD_DELIVERIES_EVERY = 0.1
# A target that has had work for this many seconds, and has taken none of it, is not merely slow.
_HANGS_AFTER = 60.0
# A flush looks at the outbox this often, and even a stop that is out of time gives an idle thread this long to end.
_FLUSH_POLL_INTERVAL, _SHORTEST_JOIN = 0.02, 0.05


class SinkWorker:
    def __init__(self, name: str, sink: Sink, journal: Journal) -> None:
        self.name = name
        self.sink = sink
        self.outbox = journal.outbox(name)
        self.settle_seconds: float = getattr(sink, "settle_seconds", 0.0)
        self.needs_spans: bool = getattr(sink, "needs_spans", False)
        self.keeps_spans = keeps_spans(sink)
        self.busy = threading.RLock()
        """The thread holds this during each step, so that a fork can wait for the step to end."""
        self._counts, self._erased = journal.counts, journal.erased
        self._work = threading.Event()
        self._thread: threading.Thread | None = None
        self._parallel_writes: int = getattr(sink, "parallel_writes", 1)
        self._to_write: SimpleQueue[QueuedItem | None] = SimpleQueue()
        self._written: SimpleQueue[tuple[QueuedItem, BaseException | None]] = SimpleQueue()
        self._writing_since = inf
        self._delivered: list[QueuedItem] = []
        self._history = retry.FailureHistory()
        self._failed_at = self._backoff = self._retry_after = 0.0
        self._flush_until = 0.0
        self._stopped = False

    def start(self) -> None:
        self._thread = start_thread(self._run, "otel-runtree-delivery")
        # These start now and are not a `ThreadPoolExecutor`, since that takes no work once the exit has begun.
        for _ in range(self._parallel_writes - 1):
            start_thread(self._write_queued, "otel-runtree-writer")

    def wake(self) -> None:
        self._work.set()

    def takes_nothing(self) -> bool:
        return self._history.is_failing or clock.now() > self._writing_since + _HANGS_AFTER

    def hurry(self, deadline: float) -> None:
        was_hurrying, self._flush_until = clock.now() < self._flush_until, deadline
        if not was_hurrying:
            self.wake()

    def wait_until_empty(self, deadline: float) -> None:
        """The wait also ends at the deadline, and as soon as the sink is paused."""
        began = clock.now()
        while self.outbox.next_due() is not None and clock.now() < deadline and self._failed_at <= began:
            time.sleep(_FLUSH_POLL_INTERVAL)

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
                self._work.wait(min(pause, _POLL_INTERVAL))
        for _ in range(self._parallel_writes - 1):
            self._to_write.put(None)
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
            waiting, recorded_at = list(batch), now
            while waiting and not self._stopped:
                count = 1 if self._history.is_failing else self._parallel_writes
                group, waiting = waiting[:count], waiting[count:]
                if not self._deliver(group):
                    break
                if clock.now() > recorded_at + _RECORD_DELIVERIES_EVERY:
                    self._remove_delivered()
                    recorded_at = clock.now()
            # A flush ignores the items' own pauses, so it pauses here when only failing items are left.
            if is_flushing and written == self._history.successes and any(queued.attempts for queued in batch):
                self._failed_at, self._backoff = clock.now(), max(self._backoff, _BACKOFF_WHILE_FLUSHING)
            self._remove_delivered()
            return 0.0 if batch else clock.left_until(self.outbox.next_due() or inf)
        except Exception as error:
            self._counts.warn("errors", "outbox", f"Cannot update the backlog of {self.name}: {describe_error(error)}")
            return _POLL_INTERVAL

    def _remove_delivered(self) -> None:
        # The list is cleared only once this succeeds, so that a full disk does not make us send the items again.
        if self._delivered:
            self.outbox.remove(self._delivered)
            self._delivered = []

    def _deliver(self, group: list[QueuedItem]) -> bool:
        """Write the items at the same time. Return False if the sink is now paused."""
        self._writing_since = clock.now()
        for queued in group[1:]:
            self._to_write.put(queued)
        results = [(group[0], self._write(group[0])), *(self._written.get() for _ in group[1:])]
        self._writing_since = inf
        failures = []
        for queued, error in results:
            if error is None:
                self._succeed(queued)
            elif isinstance(error, Forgotten):
                self._drop_erased(queued)
            elif retry.is_retryable(error):
                failures.append((queued, error))
            else:
                self._refuse(queued, str(error))
        # Failures after the one that pauses the sink are not counted, or one outage would pause it for far too long.
        return all(self._fail(queued, error) for queued, error in failures)

    def _write_queued(self) -> None:
        while queued := self._to_write.get():
            self._written.put((queued, self._write(queued)))

    def _write(self, queued: QueuedItem) -> BaseException | None:
        # The run may have been erased since its batch was read.
        if not (trace := without_erased(queued.trace, self._erased.__contains__)):
            return Forgotten()
        try:
            if trace.feedback and isinstance(self.sink, StoresFeedback):
                self.sink.write_feedback(trace.feedback)
            else:
                self.sink.write(trace)
        except BaseException as error:  # A user's sink may leak CancelledError, and the thread must outlive that.
            return error
        return None

    def _succeed(self, queued: QueuedItem) -> None:
        self._delivered.append(queued)
        self._counts.add("delivered", self.name, 0 if queued.trace.feedback else 1)
        if self._history.is_failing:
            log.info("%s takes items again.", self.name)
        self._history.succeeded(queued.trace.item.id)
        self._backoff = self._retry_after = 0.0

    def _drop_erased(self, queued: QueuedItem) -> None:
        self._delivered.append(queued)
        self._counts.add("erased", self.name)
        self._history.forget(queued.trace.item.id)

    def _fail(self, queued: QueuedItem, error: BaseException) -> bool:
        history, now = self._history, clock.now()
        cause = str(error) if isinstance(error, Unavailable) else describe_error(error)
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
            log.warning("Cannot close %s: %s", self.name, describe_error(error))
