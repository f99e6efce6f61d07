"""Joins an agent's process to its spool, and keeps that working across forks and at exit."""

from __future__ import annotations

import atexit
import ctypes
import multiprocessing.util
import os
import threading
import time
from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan

from otel_runtree.drivers.helper.config import IN_HELPER, Config
from otel_runtree.drivers.inprocess import container
from otel_runtree.drivers.inprocess.supervisor import Supervisor
from otel_runtree.drivers.inprocess.writer import SpoolWriter
from otel_runtree.drivers.live import clock
from otel_runtree.drivers.live.counts import Counts, describe_error, log
from otel_runtree.drivers.live.settings import MB
from otel_runtree.drivers.live.untraced import start_thread
from otel_runtree.drivers.spool.spool import Role, Spool
from otel_runtree.drivers.spool.status import Flush, read_status
from otel_runtree.pipeline.build import ItemBuilder
from otel_runtree.sinks.targets import open_sink

# A dead helper is noticed, and its log is passed on, within this many seconds.
_WATCH_EVERY = 0.25
# A flush sleeps for a share of the time that it has waited, within these bounds, so a long one costs little CPU.
_SLEEP_SHARE, _SHORTEST_SLEEP, _LONGEST_SLEEP = 0.2, 0.003, 0.05
# Before each sleep, a flush tells the engine to hurry for this many seconds more.
_AWAITED_FOR = 0.5
# After its last delivery the engine gets this many seconds to close the targets and free its slot.
_ENGINE_END_SECONDS = 2.0
# Several hooks may run on the way out. Those within this many seconds of one that gave up do not wait again.
_ONE_EXIT_SECONDS = 5.0

_lifecycles: list[Lifecycle] = []


class _Unjoined:
    """Stands in for the writer in a forked child until its first span, and in any process after the shutdown."""

    def __init__(self, join: Callable[..., SpoolWriter | None]) -> None:
        self._join = join

    def start(self, span: ReadableSpan) -> None:
        if writer := self._join():
            writer.start(span)

    def end(self, span: ReadableSpan) -> None:
        if writer := self._join(counts_drop=True):
            writer.end(span)

    def log(self, emitted: Any) -> None:
        if writer := self._join(counts_drop=True):
            writer.log(emitted)


class Lifecycle:
    _spool: Spool
    _supervisor: Supervisor

    def __init__(self, config: Config) -> None:
        self.config = config
        self.counts = Counts()
        self.is_closed = self._is_silent = IN_HELPER in os.environ
        self.writer: SpoolWriter | _Unjoined = _Unjoined(self._join)
        self._joining = threading.RLock()
        self._held_for_fork: dict[int, list[threading.RLock]] = {}
        self._gave_up_at = -inf
        self._has_spool = not self.is_closed
        if self.is_closed:
            return
        _check(config)
        self._open_spool()
        self._supervisor.check()
        self._join()
        _lifecycles.append(self)
        multiprocessing.util.register_after_fork(self, Lifecycle._prepare_multiprocessing_child)
        if multiprocessing.parent_process():
            self._prepare_multiprocessing_child()
        container.install_hooks(_flush_all_before_exit)
        if config.sees_starts:  # An exporter must stay open until its span processor has flushed into it.
            atexit.register(self.shutdown)

    def force_flush(self, timeout_millis: float | None) -> bool:
        try:
            if not isinstance(self.writer, SpoolWriter) or not (writer := self._join()):
                return True
            writer.catch_up()
            if timeout_millis is None:
                return self._wait(self._flush(is_exiting=False), inf).has_succeeded
            flush = Flush(self._spool, inf, gives_up_on_failure=False)
            return self._wait(flush, flush.began + timeout_millis / 1000).has_succeeded
        except Exception as error:
            log.warning("Cannot flush: %s", describe_error(error))
            return False

    def flush_before_exit(self) -> None:
        """Deliver this process's traces, finished or not. It stops nothing, since the process may survive after all."""
        if isinstance(writer := self.writer, SpoolWriter) and self._spool.is_intact():
            writer.exit()
            if self._wait_at_exit(flush := self._flush(is_exiting=True), inf) and self._owner == os.getpid():
                self._spool.control.save_wanted_at = wanted_at = clock.monotonic()
                self._wait_for_engine(lambda: read_status(self._spool).save_answered >= wanted_at, inf)
                self._report_undelivered(flush)
            if engine := self._supervisor.engine:
                engine.flushes_everything = False

    def shutdown(self, timeout_millis: float | None = None) -> None:
        if self.is_closed:
            return
        self.is_closed = True
        writer, self.writer = self.writer, _Unjoined(self._join)
        try:
            if self._spool.is_intact():
                self._leave(writer, inf if timeout_millis is None else clock.monotonic() + timeout_millis / 1000)
        except Exception as error:
            log.warning("Cannot shut down cleanly: %s", describe_error(error))
        atexit.unregister(self.shutdown)
        if self in _lifecycles:
            _lifecycles.remove(self)

    def shut_down_for_replacement(self) -> None:
        """Shut down, and discard later spans without a warning: a provider cannot remove a processor."""
        self._is_silent = True
        self.shutdown()

    def stats(self) -> dict[tuple[str, str], int]:
        totals = Counts(read_status(self._spool).counts if self._has_spool else None)
        for (name, label), count in self.counts.snapshot().items():
            totals.add(name, label, count)
        return totals.snapshot()

    def _open_spool(self) -> None:
        spool = Spool.create(self.config.live.state)
        if self.config.live.state:
            # The engine opens it again. This is so that a journal which cannot be used raises to whoever named it.
            from otel_runtree.drivers.live.journal.journal import Journal

            Journal(spool.descriptors.folder, counts=self.counts, is_locked=True).close()
        self._spool, self._supervisor, self._owner = spool, Supervisor(self.config, spool, self.counts), os.getpid()

    def _join(self, *, counts_drop: bool = False) -> SpoolWriter | None:
        """The writer of this process, which is made here if there is none yet.

        With `counts_drop` the caller has a record to write, which is counted as dropped if there can be no writer.
        """
        try:
            with self._joining:
                if not self.is_closed and not self._spool.is_intact():
                    self.writer = _Unjoined(self._join)
                    _never_finalise((self._spool, self._supervisor))
                    self._open_spool()
                if not self.is_closed and not isinstance(self.writer, SpoolWriter):
                    max_size = self.config.live.max_spool_mb * MB
                    self.writer = SpoolWriter(self._spool, max_size, self.counts, self._join)
                    start_thread(partial(self._watch, self.writer), "otel-runtree-supervisor")
        except Exception as error:
            self.counts.warn("errors", "engine", f"Cannot set up the writing of spans: {describe_error(error)}")
        if isinstance(self.writer, SpoolWriter):
            return self.writer
        if counts_drop and not self._is_silent:
            cause = "came too late for the shutdown" if self.is_closed else "have no spool"
            self.counts.warn(
                "dropped", "shutdown" if self.is_closed else "spool_full", f"Spans {cause}, and are dropped"
            )
        return None

    def _watch(self, writer: SpoolWriter) -> None:
        while self.writer is writer:
            try:
                if not self._spool.is_intact():
                    self._join()
                    return
                self._supervisor.check()
                writer.catch_up()
            except Exception as error:
                self.counts.warn("errors", "engine", f"Cannot watch over the engine: {describe_error(error)}")
            time.sleep(_WATCH_EVERY)

    def _flush(self, *, is_exiting: bool) -> Flush:
        if is_exiting and (engine := self._supervisor.engine):
            engine.flushes_everything = True
        settings = self.config.live
        return Flush(self._spool, settings.shutdown_timeout, gives_up_on_failure=is_exiting and bool(settings.state))

    def _wait(self, flush: Flush, deadline: float) -> Flush:
        control = self._spool.control
        while True:
            # Another process may write here at the same moment, so the request is repeated each time.
            control.flush_wanted_at = max(control.flush_wanted_at, flush.began)
            control.awaited_until = clock.monotonic() + _AWAITED_FOR
            if flush.is_over(self._supervisor.check()) or clock.monotonic() >= deadline:
                return flush
            sleep = min(max((clock.monotonic() - flush.began) * _SLEEP_SHARE, _SHORTEST_SLEEP), _LONGEST_SLEEP)
            time.sleep(max(0.0, min(sleep, deadline - clock.monotonic())))

    def _wait_at_exit(self, flush: Flush, deadline: float) -> bool:
        """Return True if this wait has given up. An exit hook that follows one which gave up returns False at once."""
        if clock.monotonic() < self._gave_up_at + _ONE_EXIT_SECONDS or self._wait(flush, deadline).has_succeeded:
            return False
        self._gave_up_at = clock.monotonic()
        return True

    def _report_undelivered(self, flush: Flush) -> None:
        """Count what has not reached its target. The engine logs the items that it has saved, and this the others."""
        if flush.undelivered is None:
            self.counts.warn("errors", "shutdown", "Not all traces had been converted at shutdown")
        elif not self.config.live.state:
            status = self._supervisor.check()
            has_helper = self._spool.has_engine_elsewhere() and not status.has_ended
            outlook = "they are left to the helper process" if has_helper else "set state to keep such items"
            for name, items in flush.undelivered.items():
                self.counts.add("undelivered", name, items)
                if name in status.waiting:
                    log.warning("%d items had not reached %s at shutdown; %s", items, name, outlook)

    def _leave(self, writer: SpoolWriter | _Unjoined, deadline: float) -> None:
        """Leave the spool, which forked relatives may go on using, and wait for this process's items."""
        if isinstance(writer, SpoolWriter) and not self._is_unused():
            writer.exit()
        # The flush begins before this process leaves, so that an engine which then ends has answered it.
        flush = self._flush(is_exiting=True)
        self._spool.leave()
        if self._spool.has_agents():
            self._hand_over(flush if isinstance(writer, SpoolWriter) else None, deadline)
        else:
            self._end_as_last(flush, deadline)
        self._supervisor.check()
        self._spool.give_up_role(Role.SUPERVISOR)
        if not (self._supervisor.engine and self._supervisor.is_running()):
            self._spool.release_journal()

    def _hand_over(self, flush: Flush | None, deadline: float) -> None:
        """Other processes remain. `flush` is None if this one has written nothing, and so has nothing to wait for."""
        if flush:
            self._wait_at_exit(flush, deadline)
        self._supervisor.stop()
        if self._supervisor.engine:  # Another process can start an engine only once our thread has ended.
            self._wait_for_engine_to_end(deadline)

    def _end_as_last(self, flush: Flush, deadline: float) -> None:
        """The engine ends by itself once it has delivered everything, since it has no agents now."""
        has_given_up = False
        if self._is_unused() and not self._supervisor.engine:
            # A short program need not wait for a helper that is still starting.
            self._supervisor.stop()
            self._supervisor.kill_helper()
        else:
            has_given_up = self._wait_at_exit(flush, deadline)
        self._wait_for_engine_to_end(deadline)
        self._supervisor.stop()
        if has_given_up:
            self._report_undelivered(flush)

    def _is_unused(self) -> bool:
        return not (self._spool.control.generation or self._spool.size() or self.config.live.state)

    def _wait_for_engine_to_end(self, deadline: float) -> None:
        self._wait_for_engine(lambda: not self._supervisor.is_running(), deadline)

    def _wait_for_engine(self, is_done: Callable[[], bool], deadline: float) -> None:
        """The wait is short, unless the engine says that it is busy, as it is while it saves undelivered items."""
        control, until = self._spool.control, clock.monotonic() + _ENGINE_END_SECONDS
        while not is_done() and clock.monotonic() < min(deadline, max(until, control.busy_until)):
            time.sleep(_SHORTEST_SLEEP)

    def _prepare_multiprocessing_child(self) -> None:
        """A child of `multiprocessing` may end without running the atexit handlers."""
        multiprocessing.util.Finalize(None, self.flush_before_exit, exitpriority=0)

    def before_fork(self) -> None:
        held = [lock for lock, wait_limit in self._supervisor.locks_for_fork() if lock.acquire(timeout=wait_limit)]
        self._held_for_fork[threading.get_ident()] = held

    def after_fork_in_parent(self) -> None:
        for lock in self._held_for_fork.pop(threading.get_ident(), ()):
            lock.release()

    def after_fork_in_child(self) -> None:
        """The child goes on with the same spool and engine. It gets a writer and a thread at its first span."""
        if engine := self._supervisor.engine:
            _never_finalise(engine)
        self._supervisor.after_fork_in_child()
        self.counts = self._supervisor.counts = Counts()
        self.writer = _Unjoined(self._join)
        self._joining, self._held_for_fork, self._gave_up_at = threading.RLock(), {}, -inf


def _check(config: Config) -> None:
    """Raise for a target, a price file or a pattern that cannot be used. The engine could only log that."""
    ItemBuilder(config.items)
    for target in config.live.targets:
        sink = open_sink(target, config.sinks)
        if sink is not target and (close := getattr(sink, "close", None)):
            close()


def _never_finalise(holder: object) -> None:
    """Keep a process from closing what is no longer its own: a connection that crossed a fork, or a lost descriptor.

    A reference from a global would not do, since Python clears those at exit.
    """
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(holder))


class InProcessDriver:
    """The public methods that the processor and the exporter share."""

    _lifecycle: Lifecycle

    def force_flush(self, timeout_millis: float | None = None) -> bool:
        """Deliver every trace whose top span has ended, and return False if that could not be done in time.

        Without a timeout it waits for as long as there is progress, and gives up after `shutdown_timeout` without any.
        """
        return self._lifecycle.force_flush(timeout_millis)

    def shutdown(self, timeout_millis: float | None = None) -> None:
        """Deliver every trace, finished or not, and stop. It waits for progress, but never past `timeout_millis`."""
        self._lifecycle.shutdown(timeout_millis)

    def stats(self) -> dict[str, int]:
        """Counts such as `skipped.no_agent_work`. Processes that were forked from one another share most of them."""
        return {f"{name}.{label}": total for (name, label), total in sorted(self._lifecycle.stats().items())}


def _for_each_lifecycle(hook: Callable[[Lifecycle], None]) -> None:
    for lifecycle in list(_lifecycles):
        hook(lifecycle)


_flush_all_before_exit = partial(_for_each_lifecycle, Lifecycle.flush_before_exit)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=partial(_for_each_lifecycle, Lifecycle.before_fork),
        after_in_parent=partial(_for_each_lifecycle, Lifecycle.after_fork_in_parent),
        after_in_child=partial(_for_each_lifecycle, Lifecycle.after_fork_in_child),
    )
