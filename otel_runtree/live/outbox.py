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
from otel_runtree.live.store import weigh

BATCH = 64


class Parcel(Struct):
    key: int
    """Tells this parcel from a newer revision that has taken its place."""
    trace: FinishedTrace
    attempts: int = 0


class Backlog(Struct, frozen=True):
    items: int
    size: int


class Outbox(Protocol):
    def put(self, traces: Sequence[FinishedTrace], due_at: float) -> None: ...

    def due(self, now: float) -> list[Parcel]:
        """Some of the parcels that are due, earliest first. They stay until `remove` or `refuse`."""

    def next_due(self) -> float | None: ...

    def remove(self, parcels: Sequence[Parcel]) -> None: ...

    def retry(self, parcel: Parcel, due_at: float) -> None:
        """Count a failed attempt, and let the others go first."""

    def refuse(self, parcel: Parcel, cause: str, now: float) -> None: ...

    def backlog(self) -> Backlog: ...


class _Waiting(Struct):
    parcel: Parcel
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
                waiting = self._waiting[trace.item.id] = _Waiting(Parcel(self._last_key, trace), due_at, _weigh(trace))
                self._size += waiting.size

    def due(self, now: float) -> list[Parcel]:
        with self._lock:
            return [waiting.parcel for waiting in islice(self._waiting.values(), BATCH) if waiting.due_at <= now]

    def next_due(self) -> float | None:
        with self._lock:
            return min((waiting.due_at for waiting in islice(self._waiting.values(), BATCH)), default=None)

    def remove(self, parcels: Sequence[Parcel]) -> None:
        with self._lock:
            for parcel in parcels:
                if self._find(parcel):
                    self._drop(parcel.trace.item.id)

    def retry(self, parcel: Parcel, due_at: float) -> None:
        with self._lock:
            if waiting := self._find(parcel):
                parcel.attempts += 1
                waiting.due_at = due_at
                self._waiting.move_to_end(parcel.trace.item.id)

    def refuse(self, parcel: Parcel, cause: str, now: float) -> None:
        self.remove([parcel])

    def backlog(self) -> Backlog:
        return Backlog(len(self._waiting), self._size)

    def _find(self, parcel: Parcel) -> _Waiting | None:
        waiting = self._waiting.get(parcel.trace.item.id)
        return waiting if waiting is not None and waiting.parcel is parcel else None

    def _drop(self, item_id: str) -> None:
        if (waiting := self._waiting.pop(item_id, None)) is not None:
            self._size -= waiting.size


def _weigh(trace: FinishedTrace) -> int:
    """About how many bytes it keeps alive."""
    item = trace.item
    text = sum([len(turn.text) for turn in item.conversation])
    return text + 400 * (len(item.conversation) + len(item.run_tree)) + sum(weigh(p.span) for p in trace.spans)
