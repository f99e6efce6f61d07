"""The queue of span starts, span ends and log records. It is all that the agent's own threads touch."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

from otel_runtree.drivers.inprocess.sizes import log_memory, span_memory

STARTED, ENDED, LOGGED = range(3)

# The ids of this many shed traces are kept, which takes some megabytes.
_MAX_SHED_IDS = 50_000
# With less than this share free the queue counts as full, so that it is not searched again for every small trace.
_MIN_FREE_SHARE = 1 / 64
# No agent makes more bytes of spans in a second than this, which is about the speed of copying into new memory.
_MAX_SPAN_BYTES_PER_SECOND = 3e9


class ShedTraces(OrderedDict[int, None]):
    """The ids of the traces that are shed, that is, dropped whole under load. The quietest is forgotten first."""

    def add(self, trace_id: int) -> None:
        self[trace_id] = None
        if len(self) > _MAX_SHED_IDS:
            self.popitem(last=False)

    def has(self, trace_id: int) -> bool:
        try:
            self.move_to_end(trace_id)
        except KeyError:
            return False
        return True


class EventQueue(deque[list[Any]]):
    """An event is its kind, its payload and its bytes. The payload becomes None if its trace is shed.

    The agent's threads keep the queue within `max_memory` themselves, since ours may get no CPU. They take no lock.
    Measuring a span's size is the most costly thing that they do here. So they leave it to the worker until
    `unmeasured_until`, the earliest time at which the queue could be full. A worker that keeps up always postpones that
    time before it is reached.

    After an append they call `notify` if `len(events) > events.notify_above`. That threshold is the queue's limit in
    events while the worker is polling. It is zero while the worker sleeps, after a fork and after shutdown.
    """

    def __init__(self, max_memory: float, notify: Callable[[], None], on_shed: Callable[[], None]) -> None:
        super().__init__()
        self._max_memory = int(max_memory)
        self.notify = notify
        self._on_shed = on_shed
        self.shed = ShedTraces()
        self.newly_shed: set[int] = set()
        """The shed traces of which the worker may still hold earlier spans."""
        self.notify_above = 0
        self.free_bytes = self._max_memory
        self.unmeasured_until = 0.0
        self._is_full = False

    def offer(self, kind: int, payload: Any) -> None:
        if self.shed and self.refuses(kind, payload):
            return
        if self.unmeasured_until and monotonic() >= self.unmeasured_until:
            self.unmeasured_until = 0.0
            for event in list(self):
                self._measure(event)
        size = span_memory(payload) if kind == ENDED else log_memory(payload)
        if size > self.free_bytes:
            self._overflow(kind, payload)
            return
        self.free_bytes -= size
        self.append([kind, payload, size])
        if len(self) > self.notify_above:
            self.notify()

    def _measure(self, event: list[Any]) -> int:
        """The event's bytes, which are subtracted from `free_bytes` the first time that it is measured."""
        kind, payload, size = event
        if kind == ENDED and not size and payload is not None:
            event[2] = size = span_memory(payload)
            self.free_bytes -= size
        return int(size)

    def refuses(self, kind: int, payload: Any) -> bool:
        """True if the event's trace is shed. In a full queue a start sheds it too, since it keeps a span alive."""
        if self.shed.has(trace_id := trace_id_of(kind, payload)):
            return True
        if is_full := self._is_full:
            self._shed_trace(trace_id)
        return is_full

    def _overflow(self, kind: int, payload: Any) -> None:
        """Shed the trace of an event that does not fit, and free the space that its queued events took."""
        self._shed_trace(trace_id_of(kind, payload))
        for event in list(self):
            if (queued := event[1]) is not None and trace_id_of(event[0], queued) in self.shed:
                size, event[1:] = event[2], (None, 0)
                self.free_bytes += size
        self._is_full = self.free_bytes < self._max_memory * _MIN_FREE_SHARE

    def _shed_trace(self, trace_id: int) -> None:
        if len(self.newly_shed) < _MAX_SHED_IDS:
            self.newly_shed.add(trace_id)
        self.shed.add(trace_id)
        self._on_shed()
        if not self.notify_above:
            self.notify()

    def take(self, count: int, memory: int) -> tuple[list[tuple[int, Any]], int, int]:
        """Remove up to `count` events or `memory` bytes. Return those not shed, the number removed and their bytes."""
        events, taken, size = [], 0, 0
        with suppress(IndexError):
            while taken < count and size < memory:
                event = self.popleft()
                taken, size = taken + 1, size + self._measure(event)
                if (payload := event[1]) is not None:
                    events.append((event[0], payload))
        return events, taken, size

    def empty(self) -> None:
        self.clear()
        self.recount(0)

    def recount(self, held: int) -> None:
        """Recompute `free_bytes`, so that a lost update has no lasting effect. `held` bytes wait outside the queue."""
        counted_at = monotonic()
        self.free_bytes = self._max_memory - held - sum(map(self._measure, list(self)))
        self.unmeasured_until = counted_at + self.free_bytes / _MAX_SPAN_BYTES_PER_SECOND
        self._is_full = False


def trace_id_of(kind: int, payload: Any) -> int:
    """Zero if the payload has none, which is reported when it is read."""
    try:
        trace_id: int = (payload.log_record if kind == LOGGED else payload.context).trace_id or 0
    except AttributeError:
        return 0
    return trace_id
