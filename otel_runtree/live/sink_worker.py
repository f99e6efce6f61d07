"""Carries the items of one outbox to one sink, on a thread of its own, so that a dead sink holds up no other."""

from __future__ import annotations

import random
import threading
import time
from math import inf

from otel_runtree.live import clock
from otel_runtree.live.counts import Counts, describe, log
from otel_runtree.live.outbox import BATCH, Outbox, QueuedItem
from otel_runtree.live.untraced import start_thread, untraced
from otel_runtree.sinks.base import Refused, Sink, Unavailable

_FIRST_BACKOFF, _LONGEST_BACKOFF, _HURRIED_BACKOFF = 0.2, 15.0, 0.5
_LONGEST_RETRY_AFTER = 300.0
# `otel-runtree refused --retry` fills an outbox from another process, which cannot wake us.
_LOOK_AGAIN = 1.0
_LOG_EVERY_NTH_REFUSAL = 100
_CATCH_UP_LOOKS, _CATCH_UP_LOOK = 20, 0.002


class SinkWorker:
    def __init__(self, name: str, sink: Sink, outbox: Outbox, counts: Counts) -> None:
        self.name = name
        self.sink = sink
        self.outbox = outbox
        self.settle_seconds: float = getattr(sink, "settle_seconds", 0.0)
        self.busy = threading.RLock()
        """StoredTrace during each step, so that a fork can wait for one to end."""
        self._counts = counts
        self._work = threading.Event()
        self._progress = threading.Condition()
        self._thread: threading.Thread | None = None
        self._delivered: list[QueuedItem] = []
        self._written = self._failures = 0
        self._failed_at = self._backoff = self._retry_after = 0.0
        self._flush_until = 0.0
        self._stopped = False

    def start(self) -> None:
        self._thread = start_thread(self._run, "otel-runtree-delivery")

    def wake(self) -> None:
        self._work.set()

    def let_catch_up(self) -> None:
        """Leave the interpreter to a sink that is behind only for want of it.

        Each of its system calls gives up the GIL, and a busy caller would keep that for milliseconds. A sink that is
        slow or down by itself costs the caller one short look.
        """
        for _ in range(_CATCH_UP_LOOKS):
            if self._thread is None or self._failures or self.outbox.backlog().items <= BATCH:
                return
            written = self._written
            time.sleep(_CATCH_UP_LOOK)
            if self._written == written:
                return

    def begin_flush(self, deadline: float) -> None:
        """Until the deadline, or until the outbox is empty, let nothing settle and retry often."""
        self._flush_until = max(self._flush_until, deadline)
        self.wake()

    def wait_until_empty(self, deadline: float, *, through_failures: bool) -> bool:
        began = clock.now()
        while self.outbox.next_due() is not None:
            if clock.now() >= deadline or (not through_failures and self._failed_at > began):
                return False
            if self._thread is None:
                with untraced():
                    pause = self._step()
            else:
                pause = inf
            with self._progress:
                self._progress.wait(min(pause, 0.02, clock.left_until(deadline)))
        self._flush_until = 0.0
        return True

    def stop(self, deadline: float) -> bool:
        """False if a write is still under way at the deadline."""
        self._stopped = True
        self.wake()
        if self._thread is None:
            self._close_sink()
            return True
        self._thread.join(max(0.05, clock.left_until(deadline)))
        return not self._thread.is_alive()

    def _run(self) -> None:
        while not self._stopped:
            self._work.clear()
            with self.busy:
                pause = self._step()
            if pause:
                with self._progress:
                    self._progress.notify_all()
                if not self._stopped:
                    self._work.wait(min(pause, _LOOK_AGAIN))
        self._close_sink()

    def _step(self) -> float:
        """Deliver what is due, and return the seconds until there may be more."""
        now = clock.now()
        is_flushing = now < self._flush_until
        backoff = min(self._backoff, _HURRIED_BACKOFF) if is_flushing else self._backoff
        if pause := clock.left_until(self._failed_at + max(backoff, self._retry_after)):
            return pause
        try:
            self._forget_delivered()
            batch = self.outbox.due(inf if is_flushing else now)
            for queued in batch:
                if self._stopped or not self._deliver(queued):
                    break
            self._forget_delivered()
            return 0.0 if batch else clock.left_until(self.outbox.next_due() or inf)
        except Exception as error:
            self._counts.warn("errors", "outbox", f"Cannot update the backlog of {self.name}: {describe(error)}")
            return _LOOK_AGAIN

    def _forget_delivered(self) -> None:
        # Kept until this succeeds, so that a full disk does not make us send them over and over.
        if self._delivered:
            self.outbox.remove(self._delivered)
            self._delivered = []

    def _deliver(self, queued: QueuedItem) -> bool:
        try:
            self.sink.write(queued.trace)
        except Refused as refusal:
            self._refuse(queued, str(refusal))
        except BaseException as error:  # A user's sink may leak CancelledError, and the thread must outlive that.
            self._fail(queued, error)
            return False
        else:
            self._delivered.append(queued)
            self._written += 1
            self._counts.add("delivered", self.name)
            if self._failures:
                log.info("%s takes items again.", self.name)
                self._failures, self._backoff, self._retry_after = 0, 0.0, 0.0
        return True

    def _fail(self, queued: QueuedItem, error: BaseException) -> None:
        cause, retry_after = (str(error), error.retry_after) if isinstance(error, Unavailable) else (describe(error), 0)
        if not self._failures:
            log.warning("Cannot deliver to %s, and will keep trying: %s", self.name, cause)
        self._counts.add("failures", self.name)
        self._backoff = _backoff(self._failures)
        self._retry_after = min(retry_after or 0, _LONGEST_RETRY_AFTER)
        self._failures += 1
        self._failed_at = clock.now()
        self.outbox.retry(queued, self._failed_at + _backoff(queued.attempts))

    def _refuse(self, queued: QueuedItem, cause: str) -> None:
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


def _backoff(failures: int) -> float:
    # Not the module's own generator: the agent may have seeded it, and its draws must stay its own.
    return min(_FIRST_BACKOFF * 2.0 ** min(failures, 16), _LONGEST_BACKOFF) * random.SystemRandom().uniform(0.5, 1.0)
