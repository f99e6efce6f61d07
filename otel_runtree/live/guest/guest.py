"""The life of the worker in the agent's process: start, fork, flush and exit."""

from __future__ import annotations

import atexit
import multiprocessing.util
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from opentelemetry import trace

from otel_runtree.build import ItemSettings
from otel_runtree.live import clock
from otel_runtree.live.counts import Counts, describe, log
from otel_runtree.live.guest.inbox import STARTED, Inbox
from otel_runtree.live.guest.station import Plan, Station
from otel_runtree.live.guest.worker import Reach, Worker
from otel_runtree.live.settings import GuestSettings
from otel_runtree.settings import reject_unknown, resolve
from otel_runtree.sinks.settings import SinkSettings

# A step may be importing a module or be inside SQLite, and a child would inherit those locks held for ever.
_FORK_WAIT = 2.0
# So it is with the standard output's lock when a sink prints. This wait is short, since a sink may hang on a network.
_FORK_WAIT_FOR_SINK = 0.1

_guests: list[Guest] = []


def make_plan(targets: Sequence[object], given: Mapping[str, Any], *, sees_starts: bool) -> Plan:
    reject_unknown(given, GuestSettings, ItemSettings, SinkSettings)
    if targets:
        more = given.get("to") or ()
        groups = [one if isinstance(one, list | tuple) else [one] for one in (*targets, more)]
        given = {**given, "to": [target for group in groups for target in group]}
    return Plan(resolve(GuestSettings, given), resolve(ItemSettings, given), resolve(SinkSettings, given), sees_starts)


class Guest:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.inbox = Inbox(self._attend)
        self.is_closed = False
        self._reset(None)
        # Opened here, so that a setting that cannot be used is raised to whoever gave it.
        self._worker.station = Station(plan, self._counts)
        self._start()
        _guests.append(self)
        multiprocessing.util.register_after_fork(self, Guest._flush_when_child_returns)
        if multiprocessing.parent_process():
            self._flush_when_child_returns()
        if plan.sees_starts:  # An exporter must stay open until its span processor has flushed into it.
            atexit.register(self.shutdown)

    def stats(self) -> dict[str, int]:
        return {f"{name}.{label}": total for (name, label), total in sorted(self._counts.snapshot().items())}

    def force_flush(self, timeout_millis: float, reach: Reach = Reach.ENDED) -> bool:
        if self.is_closed or not self._is_started:
            return True
        deadline = clock.now() + timeout_millis / 1000
        try:
            converted, station = self._worker.flush(deadline, reach), self._worker.station
            return converted and station is not None and station.delivery.flush(deadline)
        except Exception as error:
            log.warning("Cannot flush: %s", describe(error))
            return False

    def shutdown(self, timeout_millis: float | None = None) -> None:
        if self.is_closed:
            return
        self.is_closed = True
        timeout = self.plan.live.shutdown_timeout if timeout_millis is None else timeout_millis / 1000
        try:
            if self._is_started:
                self._finish(clock.now() + timeout)
        except Exception as error:
            log.warning("Cannot shut down cleanly: %s", describe(error))
        self.inbox.alarm = 0
        self._drop_inbox()
        atexit.unregister(self.shutdown)
        if self in _guests:
            _guests.remove(self)

    def retire(self) -> None:
        """Shut down in favour of a successor. A provider cannot let go of us, and what it still sends is no loss."""
        self.shutdown()
        self.inbox.attend = self.inbox.clear

    def _finish(self, deadline: float) -> None:
        # The last tenth of the time is kept for delivering what has been built by then.
        converted = self._worker.flush(deadline - clock.left_until(deadline) / 10, Reach.FINAL)
        if station := self._worker.station:
            if not converted and (traces := len(station.pipeline.assembler)):
                message = f"{traces} traces were not converted within shutdown_timeout"
                self._counts.warn("skipped", "shutdown", message, traces)
            station.close(deadline)

    def _attend(self) -> None:
        if self.is_closed and not self.inbox.alarm:
            self._drop_inbox()
        elif self._starting.acquire(blocking=False):
            self._start()
        else:
            self._worker.attend()

    def _drop_inbox(self) -> None:
        count = sum(kind != STARTED for kind, _ in list(self.inbox))
        self.inbox.clear()
        if count:
            self._counts.warn("dropped", "shutdown", "Spans came too late for the shutdown, and are dropped", count)

    def _reset(self, inherited: list[str] | None) -> None:
        counts = self._counts = Counts()
        self._worker = Worker(
            self.inbox, self.plan.live.max_queue, counts, lambda: Station(self.plan, counts, inherited)
        )
        self._starting = threading.Lock()
        self._held_for_fork: dict[int, list[threading.RLock]] = {}

    @property
    def _is_started(self) -> bool:
        return self._starting.locked()

    def _start(self) -> None:
        self._starting.acquire(blocking=False)
        self._worker.start()

    def _flush_when_child_returns(self) -> None:
        """A process made by multiprocessing leaves through os._exit, past every atexit handler."""
        last_flush = partial(self.force_flush, self.plan.live.shutdown_timeout * 1000, Reach.EVERYTHING)
        multiprocessing.util.Finalize(None, last_flush, exitpriority=0)

    def before_fork(self) -> None:
        held = [lock for lock, patience in self._locks() if lock.acquire(timeout=patience)]
        self._held_for_fork[threading.get_ident()] = held

    def _locks(self) -> Iterator[tuple[threading.RLock, float]]:
        """In the order in which our threads take them, each with the time for which a fork waits for it."""
        yield self._worker.busy, _FORK_WAIT
        if station := self._worker.station:
            yield from ((courier.busy, _FORK_WAIT_FOR_SINK) for courier in station.delivery.couriers)
            if station.journal:
                yield station.journal.database.lock, _FORK_WAIT

    def after_fork_in_parent(self) -> None:
        for lock in self._held_for_fork.pop(threading.get_ident(), ()):
            lock.release()

    def after_fork_in_child(self) -> None:
        """What the parent had is the parent's to write. Threads, sinks and the slot are made anew at the first span."""
        under_way = {span.context.trace_id for kind, span in list(self.inbox) if kind == STARTED}
        under_way.add(trace.get_current_span().get_span_context().trace_id)
        if station := self._worker.station:
            under_way.update(station.running.trace_ids())
            if station.journal:
                _never_finalise(station.journal)
        self.inbox.clear()
        self.inbox.alarm = 0
        self._reset([f"{trace_id:032x}" for trace_id in under_way if trace_id])


def _never_finalise(journal: object) -> None:
    """Closing the parent's SQLite connection or lock, even at exit, would break them for the parent."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(journal))


def _for_each_guest(hook: Callable[[Guest], None]) -> None:
    for guest in list(_guests):
        hook(guest)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=partial(_for_each_guest, Guest.before_fork),
        after_in_parent=partial(_for_each_guest, Guest.after_fork_in_parent),
        after_in_child=partial(_for_each_guest, Guest.after_fork_in_child),
    )
