"""Starts, flushes and stops the worker in the agent's process, and keeps it working across forks and at exit."""

from __future__ import annotations

import atexit
import ctypes
import multiprocessing.util
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from opentelemetry import trace

from otel_runtree.drivers.inprocess.event_handler import DriverConfig, EventHandler, InProcessSettings, count_shed_trace
from otel_runtree.drivers.inprocess.event_queue import STARTED, EventQueue, trace_id_of
from otel_runtree.drivers.inprocess.exit_hooks import ExitHooks
from otel_runtree.drivers.inprocess.worker import FlushScope, Worker
from otel_runtree.drivers.live import clock
from otel_runtree.drivers.live.counts import Counts, describe, log
from otel_runtree.drivers.live.settings import MB
from otel_runtree.model.settings import reject_unknown, resolve
from otel_runtree.pipeline.build import ItemSettings
from otel_runtree.prices import load_price_table
from otel_runtree.sinks.settings import SinkSettings

# A fork waits this long for our threads, which may be importing a module or be inside SQLite. The child would inherit
# those locks and could never take them.
_FORK_WAIT = 2.0
# A sink that prints holds the standard output's lock in the same way. This wait is short, since a sink may hang.
_FORK_WAIT_FOR_SINK = 0.1
# This is the default of the SDK's own `force_flush`.
_FLUSH_TIMEOUT_MILLIS = 30_000
# At shutdown, this last share of the time is kept for delivering what has been built by then.
_DELIVERY_SHARE = 0.1

_lifecycles: list[Lifecycle] = []


def resolve_config(targets: Sequence[object], given: Mapping[str, Any], *, sees_starts: bool) -> DriverConfig:
    reject_unknown(given, InProcessSettings, ItemSettings, SinkSettings)
    if targets:
        more = given.get("to") or ()
        groups = [target if isinstance(target, list | tuple) else [target] for target in (*targets, more)]
        given = {**given, "to": [target for group in groups for target in group]}
    return DriverConfig(
        resolve(InProcessSettings, given), resolve(ItemSettings, given), resolve(SinkSettings, given), sees_starts
    )


class Lifecycle:
    _worker: Worker
    _started: threading.Lock
    _exit_deadline: float | None

    def __init__(self, config: DriverConfig) -> None:
        self.config = config
        self.events = EventQueue(
            config.live.max_queue_mb * MB, self._on_threshold, lambda: count_shed_trace(self.counts, "max_queue_mb")
        )
        self.is_closed = False
        self._reset(None)
        # The handler is made here and not on the worker's thread, so that a bad setting raises to whoever gave it.
        self._worker.handler = EventHandler(config, self.counts, self.events.shed)
        # The prices are loaded here too. If the worker imported Pydantic while the agent imported it or forked, the
        # agent could get a half-initialised module, or a child could inherit an import lock that nobody releases.
        load_price_table()
        self._started.acquire()
        self._worker.start()
        _lifecycles.append(self)
        self._install_exit_hooks()
        multiprocessing.util.register_after_fork(self, Lifecycle._prepare_multiprocessing_child)
        if multiprocessing.parent_process():
            self._prepare_multiprocessing_child()
        if config.sees_starts:  # An exporter must stay open until its span processor has flushed into it.
            atexit.register(self.shutdown)

    def force_flush(self, timeout_millis: float) -> bool:
        if self.is_closed or not self._started.locked():
            return True
        deadline = clock.now() + timeout_millis / 1000
        try:
            converted, handler = self._worker.flush(deadline, FlushScope.ENDED), self._worker.handler
            return converted and handler is not None and handler.delivery.flush(deadline)
        except Exception as error:
            log.warning("Cannot flush: %s", describe(error))
            return False

    def shutdown(self, timeout_millis: float | None = None) -> None:
        if self.is_closed:
            return
        self.is_closed = True
        timeout = self.config.live.shutdown_timeout if timeout_millis is None else timeout_millis / 1000
        try:
            if self._started.locked():
                self._exit_deadline = clock.now() + timeout
                self._finish(self._exit_deadline)
        except Exception as error:
            log.warning("Cannot shut down cleanly: %s", describe(error))
        self.events.notify_above = 0
        self._drop_queued_events()
        atexit.unregister(self.shutdown)
        if self in _lifecycles:
            _lifecycles.remove(self)

    def shut_down_for_replacement(self) -> None:
        """Shut down, and discard later events without a warning: a provider cannot remove a processor."""
        self.shutdown()
        self.events.notify = self.events.empty

    def flush_before_exit(self) -> None:
        """Deliver every trace, finished or not. It stops nothing, since the process may survive after all.

        It also runs during a shutdown, whose thread SIGTERM may have interrupted.
        """
        if not self._started.locked() or self._pid != os.getpid():
            return
        # Several hooks may run on the way out. They share one deadline, so that a dead sink is waited for only once.
        deadline = self._exit_deadline = self._exit_deadline or clock.now() + self.config.live.shutdown_timeout
        if clock.now() < deadline and (handler := self._convert_all(deadline, FlushScope.EVERYTHING)):
            handler.delivery.flush_before_exit(deadline)
        if clock.now() < deadline:
            self._exit_deadline = None

    def _finish(self, deadline: float) -> None:
        if handler := self._convert_all(deadline, FlushScope.FINAL):
            handler.close(deadline)

    def _convert_all(self, deadline: float, scope: FlushScope) -> EventHandler | None:
        converted = self._worker.flush(deadline - clock.left_until(deadline) * _DELIVERY_SHARE, scope)
        if (handler := self._worker.handler) and not converted and (traces := len(handler.pipeline.assembler)):
            message = f"{traces} traces were not converted within shutdown_timeout"
            self.counts.warn("skipped", "shutdown", message, traces)
        return handler

    def _install_exit_hooks(self) -> None:
        if self.config.live.exit_hooks and not self.is_closed:
            _exit_hooks.install()

    def _on_threshold(self) -> None:
        # The threshold is zero only once the shutdown is over. Until then the worker still takes events.
        if self.is_closed and not self.events.notify_above:
            self._drop_queued_events()
        elif self._started.acquire(blocking=False):
            self._worker.start()
            self._install_exit_hooks()
        else:
            self._worker.wake_or_drop()

    def _drop_queued_events(self) -> None:
        count = sum(kind != STARTED for kind, _, _ in list(self.events))
        self.events.empty()
        if count:
            self.counts.warn("dropped", "shutdown", "Spans came too late for the shutdown, and are dropped", count)

    def _reset(self, inherited: list[str] | None) -> None:
        self.counts = Counts()
        self._pid = os.getpid()
        self._exit_deadline = None
        self._worker = Worker(self.events, self.config, self.counts, inherited)
        # Whichever thread acquires this first starts the worker. It is never released.
        self._started = threading.Lock()
        self._held_for_fork: dict[int, list[threading.RLock]] = {}

    def _prepare_multiprocessing_child(self) -> None:
        """Such a child runs no atexit handler. Its hooks are installed here, since this runs on its main thread."""
        multiprocessing.util.Finalize(None, self.flush_before_exit, exitpriority=0)
        self._install_exit_hooks()

    def before_fork(self) -> None:
        held = [lock for lock, wait_limit in self._locks() if lock.acquire(timeout=wait_limit)]
        self._held_for_fork[threading.get_ident()] = held

    def _locks(self) -> Iterator[tuple[threading.RLock, float]]:
        """Our locks in the order in which our threads take them, each with the seconds that a fork waits for it."""
        yield self._worker.busy, _FORK_WAIT
        if handler := self._worker.handler:
            yield from ((worker.busy, _FORK_WAIT_FOR_SINK) for worker in handler.delivery.workers)
            if handler.journal:
                yield handler.journal.database.lock, _FORK_WAIT

    def after_fork_in_parent(self) -> None:
        for lock in self._held_for_fork.pop(threading.get_ident(), ()):
            lock.release()

    def after_fork_in_child(self) -> None:
        """Leave the parent's spans to the parent. The child gets its own threads, sinks and slot at its first span."""
        under_way = {trace_id_of(kind, span) for kind, span, _ in list(self.events) if kind == STARTED}
        under_way.add(trace.get_current_span().get_span_context().trace_id)
        if handler := self._worker.handler:
            under_way.update(handler.running.traces)
            if handler.journal:
                _never_finalise(handler.journal)
        self.events.empty()
        self.events.notify_above = 0
        self._reset([f"{trace_id:032x}" for trace_id in under_way if trace_id])


def _never_finalise(journal: object) -> None:
    """Keep a forked child from closing its parent's journal.

    SQLite forbids closing a connection that crossed a fork, and the finaliser of filelock 3.13 unlocks the parent's
    slot. A reference from a global would not do, since Python clears those at exit.
    """
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(journal))


class InProcessDriver:
    """The public methods that the processor and the exporter share."""

    _lifecycle: Lifecycle

    def force_flush(self, timeout_millis: float | None = None) -> bool:
        """Deliver every trace whose top span has ended. False if the time, by default 30 seconds, ran out."""
        return self._lifecycle.force_flush(_FLUSH_TIMEOUT_MILLIS if timeout_millis is None else timeout_millis)

    def shutdown(self, timeout_millis: float | None = None) -> None:
        """Deliver every trace, finished or not, and stop. The time defaults to the `shutdown_timeout` setting."""
        self._lifecycle.shutdown(timeout_millis)

    def stats(self) -> dict[str, int]:
        """Counts for this process, such as `skipped.no_agent_work` and `dropped.queue_full`."""
        totals = sorted(self._lifecycle.counts.snapshot().items())
        return {f"{name}.{label}": total for (name, label), total in totals}


def _for_each_lifecycle(hook: Callable[[Lifecycle], None]) -> None:
    for lifecycle in list(_lifecycles):
        hook(lifecycle)


_exit_hooks = ExitHooks(
    partial(_for_each_lifecycle, Lifecycle.flush_before_exit),
    lambda: sum(lifecycle.config.live.shutdown_timeout for lifecycle in _lifecycles),
)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_exit_hooks.before_fork,
        after_in_parent=_exit_hooks.after_fork_in_parent,
        after_in_child=_exit_hooks.after_fork_in_child,
    )
    os.register_at_fork(
        before=partial(_for_each_lifecycle, Lifecycle.before_fork),
        after_in_parent=partial(_for_each_lifecycle, Lifecycle.after_fork_in_parent),
        after_in_child=partial(_for_each_lifecycle, Lifecycle.after_fork_in_child),
    )
