"""Decides when a trace is done. It is told counts and times and returns trace ids; it has no I/O, thread or clock.

A trace is released at the first of these, and the reason names the rule:

| Reason           | When                                                                              |
|------------------|-----------------------------------------------------------------------------------|
| `size`           | at once, when it has reached the limit of one trace                               |
| `capacity`       | at once, when too much is open: the oldest first, but still running traces last   |
| `ended`          | `grace` after the last span that was seen to start has ended                      |
| `unended_spans`  | `gap_wait` after the top span has ended while others run on                       |
| `root`           | `grace` after the last arrival, once the root is there and no parent is missing   |
| `missing_parent` | `gap_wait` after the root, when a parent is still missing                         |
| `remote_parent`  | `gap_wait` after the last arrival, when only remote parents are missing           |
| `idle`           | `idle_timeout` after the last arrival, unless its top span is known to be running |
| `age`            | `max_age` after it opened                                                         |

The assembler keeps no span ids, so it learns of a missing parent only after `due` has returned the trace: see
`put_back`. A top span is the root, or a span whose parent is in another process.
"""

from __future__ import annotations

import heapq
from collections import OrderedDict
from itertools import islice
from math import inf

from msgspec import Struct

from otel_runtree.drivers.live.settings import MB, LiveSettings
from otel_runtree.drivers.live.stored import TopSpan, TraceTotals

# Each revision rebuilds the whole item. Waiting longer for a larger trace keeps that to a small share of the CPU.
_REVISION_WAIT_PER_RECORD = 0.001
# Closed traces leave stale entries in the heap. Rebuilding it for fewer than this many is not worth the time.
_MAX_STALE_DEADLINES = 1024
# The search for a trace that is not running looks at this many, so that roots which never end cannot make it slow.
_MAX_RUNNING_SKIPPED = 1024


class OpenTrace(Struct, gc=False):
    opened_at: float
    active_at: float
    top_ended_at: float = inf
    """When the top span ended. From then on the trace waits only for late spans."""
    scheduled_at: float = inf
    records: int = 0
    spans: int = 0
    size: int = 0
    top: TopSpan = TopSpan.NONE
    revising: bool = False
    has_gap: bool = False
    running: int | None = None
    """How many spans have started and not ended, or None if the driver does not see spans start."""
    top_running: bool = False


class Assembler:
    def __init__(self, settings: LiveSettings) -> None:
        self._settings = settings
        self._open: OrderedDict[str, OpenTrace] = OrderedDict()
        self._schedule: list[tuple[float, str]] = []
        self._size = 0

    def __len__(self) -> int:
        return len(self._open)

    def __contains__(self, trace_id: str) -> bool:
        return trace_id in self._open

    def arrived(self, totals: TraceTotals, now: float) -> None:
        """Take note that the store has received more entries of a trace, or that fewer of its spans are running."""
        if (trace := self._open.get(totals.trace_id)) is None:
            trace = self._open[totals.trace_id] = OpenTrace(now, now)
        self._size += totals.size - trace.size
        trace.records, trace.spans, trace.size, trace.top = totals.records, totals.spans, totals.size, totals.top
        trace.active_at, trace.revising, trace.has_gap = now, totals.revision > 0, False
        trace.running, trace.top_running = totals.running, totals.top_running
        if totals.top_running:
            trace.top_ended_at = inf
            # The oldest traces are released first for capacity, and an active run must not go before an abandoned one.
            self._open.move_to_end(totals.trace_id)
        elif totals.top == TopSpan.ROOT or totals.running is not None:
            trace.top_ended_at = min(trace.top_ended_at, now)
        self._schedule_release(totals.trace_id, trace)

    def next_deadline(self) -> float:
        """A time before which no trace is due."""
        if self._is_over_capacity():
            return 0.0
        return self._schedule[0][0] if self._open and self._schedule else inf

    def due(self, now: float) -> tuple[str, str] | None:
        """The id of a trace to release, and the reason. The caller must then call `take`."""
        while self._schedule and self._schedule[0][0] <= now:
            scheduled_at, trace_id = heapq.heappop(self._schedule)
            trace = self._open.get(trace_id)
            if trace is not None and trace.scheduled_at == scheduled_at:
                trace.scheduled_at = inf
                deadline, reason = self._deadline(trace)
                if deadline <= now:
                    return trace_id, reason
                self._schedule_release(trace_id, trace)
        oldest = self._oldest_not_running() if self._is_over_capacity() else None
        return (oldest, "capacity") if oldest else None

    def take(self, trace_id: str) -> OpenTrace:
        """Close a trace, and return what `put_back` needs."""
        trace = self._open.pop(trace_id)
        self._size -= trace.size
        if len(self._schedule) > 2 * len(self._open) + _MAX_STALE_DEADLINES:
            self._schedule = sorted((other.scheduled_at, other_id) for other_id, other in self._open.items())
        return trace

    def put_back(self, trace_id: str, trace: OpenTrace, *, has_gap: bool) -> None:
        """Go on with the wait of a trace that was taken, and then not released after all."""
        self._open[trace_id] = trace
        self._size += trace.size
        trace.has_gap, trace.scheduled_at = has_gap, inf
        self._schedule_release(trace_id, trace)

    def open_ids(self) -> list[str]:
        return list(self._open)

    def ended_ids(self) -> list[str]:
        """The traces whose top span has ended. A flush releases these without waiting for late spans."""
        return [
            trace_id
            for trace_id, trace in self._open.items()
            if (trace.top != TopSpan.NONE if trace.running is None else not trace.top_running)
        ]

    def _oldest_not_running(self) -> str | None:
        """The oldest trace whose top span is not known to be running, or else simply the oldest."""
        first = None
        for trace_id in islice(self._open, _MAX_RUNNING_SKIPPED):
            if not self._open[trace_id].top_running:
                return trace_id
            first = first or trace_id
        return first

    def _is_over_capacity(self) -> bool:
        return len(self._open) > self._settings.max_open_traces or self._size > self._settings.max_open_mb * MB

    def _schedule_release(self, trace_id: str, trace: OpenTrace) -> None:
        # A deadline that has moved later needs no new entry: `due` reschedules the trace when the old entry is reached.
        deadline = self._deadline(trace)[0]
        if deadline < trace.scheduled_at:
            trace.scheduled_at = deadline
            heapq.heappush(self._schedule, (deadline, trace_id))

    def _deadline(self, trace: OpenTrace) -> tuple[float, str]:
        limits = self._settings
        if trace.spans >= limits.max_spans or trace.size >= limits.max_trace_mb * MB:
            return 0.0, "size"
        deadline, reason = self._completion_deadline(trace)
        if trace.revising:
            deadline = max(deadline, trace.opened_at + trace.records * _REVISION_WAIT_PER_RECORD)
        too_old = trace.opened_at + limits.max_age
        return (deadline, reason) if deadline <= too_old else (too_old, "age")

    def _completion_deadline(self, trace: OpenTrace) -> tuple[float, str]:
        waits = self._settings
        wait_limit = trace.top_ended_at + max(waits.gap_wait, waits.grace)
        settled = min(trace.active_at + waits.grace, wait_limit)
        if trace.running is not None:
            return (wait_limit, "unended_spans") if trace.running else (settled, "ended")
        if trace.top == TopSpan.ROOT:
            return (wait_limit, "missing_parent") if trace.has_gap else (settled, "root")
        if trace.top == TopSpan.REMOTE and not trace.has_gap:
            return trace.active_at + waits.gap_wait, "remote_parent"
        return trace.active_at + waits.idle_timeout, "idle"
