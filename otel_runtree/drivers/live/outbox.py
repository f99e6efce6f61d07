"""Where items wait for one sink: the protocol, and the outbox in memory. `journal/outbox.py` is the one on disk.

An outbox holds only the newest revision of an item, so an older one can never overtake it.
"""

from __future__ import annotations

import heapq
import threading
from collections.abc import Sequence
from itertools import count
from math import inf
from sys import getsizeof
from typing import Protocol

from msgspec import Struct

from otel_runtree.drivers.live.store import estimate_memory
from otel_runtree.model.finished import FinishedTrace

# A sink worker takes this many items at a time, so that one journal transaction serves them all.
BATCH_SIZE = 64
# Python spends roughly this many bytes on a turn or a run, apart from its text.
_NODE_OVERHEAD = 400


class QueuedItem(Struct):
    trace: FinishedTrace
    attempts: int = 0
    key: int = 0
    """Tells this item from a newer revision that has taken its place. In the journal it is the row."""
    size: int = 0
    """Only the outbox in memory sets this. The journal keeps it in a column."""


class Backlog(Struct, frozen=True):
    items: int
    size: int


class Outbox(Protocol):
    def put(self, traces: Sequence[FinishedTrace], due_at: float) -> None: ...

    def due(self, now: float) -> list[QueuedItem]:
        """Up to `BATCH_SIZE` items that are due, earliest first. They stay until `remove` or `refuse` is called."""

    def next_due(self) -> float | None: ...

    def remove(self, batch: Sequence[QueuedItem]) -> None: ...

    def retry(self, queued: QueuedItem, due_at: float) -> None:
        """Count a failed attempt, and let the others go first."""

    def refuse(self, queued: QueuedItem, cause: str, now: float) -> None: ...

    def backlog(self) -> Backlog: ...


class MemoryOutbox:
    def __init__(self) -> None:
        self._items: dict[str, QueuedItem] = {}
        self._schedule: list[tuple[float, int, str]] = []
        """A heap of due times, each with an item's key and id. An entry whose key is out of date is skipped."""
        self._keys = count()
        self._lock = threading.Lock()
        self._size = 0

    def put(self, traces: Sequence[FinishedTrace], due_at: float) -> None:
        with self._lock:
            for trace in traces:
                if older := self._items.get(trace.item.id):
                    self._size -= older.size
                queued = self._items[trace.item.id] = QueuedItem(trace, size=_estimate_trace_size(trace))
                self._size += queued.size
                self._schedule_at(queued, due_at)

    def due(self, now: float) -> list[QueuedItem]:
        with self._lock:
            earliest = self._earliest(BATCH_SIZE, now)
            return [self._items[item_id] for _, _, item_id in earliest]

    def next_due(self) -> float | None:
        with self._lock:
            return next((due_at for due_at, _, _ in self._earliest(1, inf)), None)

    def remove(self, batch: Sequence[QueuedItem]) -> None:
        with self._lock:
            for queued in filter(self._is_newest, batch):
                self._size -= self._items.pop(queued.trace.item.id).size

    def retry(self, queued: QueuedItem, due_at: float) -> None:
        with self._lock:
            if self._is_newest(queued):
                queued.attempts += 1
                self._schedule_at(queued, due_at)

    def refuse(self, queued: QueuedItem, cause: str, now: float) -> None:
        self.remove([queued])

    def backlog(self) -> Backlog:
        return Backlog(len(self._items), self._size)

    def _is_newest(self, queued: QueuedItem) -> bool:
        return self._items.get(queued.trace.item.id) is queued

    def _schedule_at(self, queued: QueuedItem, due_at: float) -> None:
        queued.key = next(self._keys)
        heapq.heappush(self._schedule, (due_at, queued.key, queued.trace.item.id))

    def _earliest(self, most: int, now: float) -> list[tuple[float, int, str]]:
        found: list[tuple[float, int, str]] = []
        while len(found) < most and self._schedule and self._schedule[0][0] <= now:
            _, key, item_id = entry = heapq.heappop(self._schedule)
            if item_id in self._items and self._items[item_id].key == key:
                found.append(entry)
        for entry in found:
            heapq.heappush(self._schedule, entry)
        return found


def _estimate_trace_size(trace: FinishedTrace) -> int:
    """Roughly how many bytes of memory the trace keeps alive."""
    item = trace.item
    texts = sum(getsizeof(turn.text) for turn in item.conversation)
    spans = sum(estimate_memory(placed.span) for placed in trace.spans)
    kept = len(trace.kept.requests) if trace.kept else 0
    return texts + spans + kept + _NODE_OVERHEAD * (len(item.conversation) + len(item.run_tree))
