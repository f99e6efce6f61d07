"""Where items wait for one sink: the protocol, and the outbox in memory. `journal/outbox.py` is the one on disk.

An outbox holds only the newest revision of an item, so an older one can never overtake it.
"""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Sequence
from itertools import islice
from typing import Protocol

from msgspec import Struct

from otel_runtree.finished import FinishedTrace
from otel_runtree.live.store import estimate_size

BATCH = 64


class QueuedItem(Struct):
    key: int
    """Tells this queued from a newer revision that has taken its place."""
    trace: FinishedTrace
    attempts: int = 0


class Backlog(Struct, frozen=True):
    items: int
    size: int


class Outbox(Protocol):
    def put(self, traces: Sequence[FinishedTrace], due_at: float) -> None: ...

    def due(self, now: float) -> list[QueuedItem]:
        """Some of the batch that are due, earliest first. They stay until `remove` or `refuse`."""

    def next_due(self) -> float | None: ...

    def remove(self, batch: Sequence[QueuedItem]) -> None: ...

    def retry(self, queued: QueuedItem, due_at: float) -> None:
        """Count a failed attempt, and let the others go first."""

    def refuse(self, queued: QueuedItem, cause: str, now: float) -> None: ...

    def backlog(self) -> Backlog: ...


class _Waiting(Struct):
    queued: QueuedItem
    due_at: float
    size: int


class MemoryOutbox:
    """First in, first out, which is near enough to the order of the due times."""

    def __init__(self) -> None:
        self._waiting: OrderedDict[str, _Waiting] = OrderedDict()
        self._lock = threading.Lock()
        self._last_key = 0
        self._size = 0

    def put(self, traces: Sequence[FinishedTrace], due_at: float) -> None:
        with self._lock:
            for trace in traces:
                self._last_key += 1
                self._drop(trace.item.id)
                waiting = self._waiting[trace.item.id] = _Waiting(
                    QueuedItem(self._last_key, trace), due_at, _estimate_trace_size(trace)
                )
                self._size += waiting.size

    def due(self, now: float) -> list[QueuedItem]:
        with self._lock:
            return [waiting.queued for waiting in islice(self._waiting.values(), BATCH) if waiting.due_at <= now]

    def next_due(self) -> float | None:
        with self._lock:
            return min((waiting.due_at for waiting in islice(self._waiting.values(), BATCH)), default=None)

    def remove(self, batch: Sequence[QueuedItem]) -> None:
        with self._lock:
            for queued in batch:
                if self._find(queued):
                    self._drop(queued.trace.item.id)

    def retry(self, queued: QueuedItem, due_at: float) -> None:
        with self._lock:
            if waiting := self._find(queued):
                queued.attempts += 1
                waiting.due_at = due_at
                self._waiting.move_to_end(queued.trace.item.id)

    def refuse(self, queued: QueuedItem, cause: str, now: float) -> None:
        self.remove([queued])

    def backlog(self) -> Backlog:
        return Backlog(len(self._waiting), self._size)

    def _find(self, queued: QueuedItem) -> _Waiting | None:
        waiting = self._waiting.get(queued.trace.item.id)
        return waiting if waiting is not None and waiting.queued is queued else None

    def _drop(self, item_id: str) -> None:
        if (waiting := self._waiting.pop(item_id, None)) is not None:
            self._size -= waiting.size


def _estimate_trace_size(trace: FinishedTrace) -> int:
    """About how many bytes it keeps alive."""
    item = trace.item
    text = sum([len(turn.text) for turn in item.conversation])
    return text + 400 * (len(item.conversation) + len(item.run_tree)) + sum(estimate_size(p.span) for p in trace.spans)
