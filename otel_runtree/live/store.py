"""Where spans wait: the protocol, and the store in memory. `journal/spans.py` is the one on disk.

A trace is open until it is released, then retained so that a late span can revise its item, then forgotten. Of a
forgotten trace only the id stays, so that what still comes is known to be a fragment.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from enum import IntEnum
from typing import Protocol, TypeAlias

from msgspec import Struct

from otel_runtree.span import FLAG_PARENT_IS_REMOTE, LogRecord, Span


class Loss(Struct, frozen=True, tag="loss"):
    """A record that part of a trace was dropped or unreadable. It is stored with the trace and becomes a warning."""

    trace_id: str
    code: str
    message: str


TraceEntry: TypeAlias = Span | LogRecord | Loss


class TopSpan(IntEnum):
    """Which kind of top span has ended: none, one with a remote parent, or the root. The journal stores the numbers."""

    NONE = 0
    REMOTE = 1
    ROOT = 2


class TraceTotals(Struct, gc=False):
    """What the assembler is told about a stored trace."""

    trace_id: str
    records: int = 0
    size: int = 0
    top: TopSpan = TopSpan.NONE
    revision: int = 0

    def count(self, entries: Sequence[TraceEntry], size: int) -> None:
        self.records += len(entries)
        self.size += size
        for entry in entries:
            if type(entry) is Span and entry.end_ns is not None:
                if entry.parent_id is None:
                    self.top = TopSpan.ROOT
                elif entry.flags & FLAG_PARENT_IS_REMOTE:
                    self.top = max(self.top, TopSpan.REMOTE)


class LastRelease(Struct, gc=False):
    """What was written when the trace was last released."""

    revision: int = 0
    entries: int = 0
    """How many entries that item covered. Entries are kept in order of arrival, so the later ones are new."""
    part: str | None = None


class StoredTrace(Struct):
    entries: list[TraceEntry]
    written: LastRelease
    is_remainder: bool = False
    """True if earlier spans of this trace were forgotten, so that these must not replace its item."""


class SpanStore(Protocol):
    def transaction(self) -> AbstractContextManager[object]:
        """Make the changes within, and those to the outboxes, all or nothing."""

    def add(self, traces: Mapping[str, list[TraceEntry]]) -> list[TraceTotals]:
        """Append to each trace, which opens it, and return the new totals."""

    def load(self, trace_id: str) -> StoredTrace: ...

    def holds(self, trace_id: str) -> bool: ...

    def mark(self, trace_id: str, written: LastRelease, retained_at: float | None) -> None:
        """Record a release. The trace is retained from `retained_at`, or stays open if that is None."""

    def forget(self, trace_id: str, now: float) -> None: ...

    def set_aside(self, trace_id: str, cause: str, now: float) -> None:
        """Stop releasing a trace that could not be converted. A journal keeps it for `otel-runtree refused`."""

    def prune(self, retained_before: float, max_size: float, now: float) -> None: ...


# This many ids take some megabytes of the agent's memory.
_MAX_FORGOTTEN_IDS = 50_000
# Python spends roughly this many bytes on a record, apart from its values.
_RECORD_OVERHEAD = 800


class MemoryStore:
    def __init__(self) -> None:
        self._traces: dict[str, tuple[TraceTotals, StoredTrace]] = {}
        self._retained: OrderedDict[str, float] = OrderedDict()
        self._retained_size = 0
        self._forgotten: OrderedDict[str, TopSpan] = OrderedDict()

    def transaction(self) -> AbstractContextManager[object]:
        return nullcontext()

    def add(self, traces: Mapping[str, list[TraceEntry]]) -> list[TraceTotals]:
        all_totals = []
        for trace_id, entries in traces.items():
            totals, stored = self._open(trace_id)
            totals.count(entries, sum(map(estimate_size, entries)))
            stored.entries += entries
            all_totals.append(totals)
        return all_totals

    def load(self, trace_id: str) -> StoredTrace:
        return self._open(trace_id)[1]

    def holds(self, trace_id: str) -> bool:
        return trace_id in self._traces

    def mark(self, trace_id: str, written: LastRelease, retained_at: float | None) -> None:
        totals, stored = self._open(trace_id)
        totals.revision, stored.written = written.revision, written
        if retained_at is not None:
            self._retained[trace_id] = retained_at
            self._retained_size += totals.size

    def forget(self, trace_id: str, now: float) -> None:
        self._forgotten[trace_id] = self._open(trace_id)[0].top
        del self._traces[trace_id]
        if len(self._forgotten) > _MAX_FORGOTTEN_IDS:
            self._forgotten.popitem(last=False)

    def set_aside(self, trace_id: str, cause: str, now: float) -> None:
        self.forget(trace_id, now)

    def prune(self, retained_before: float, max_size: float, now: float) -> None:
        while self._retained:
            trace_id, retained_at = next(iter(self._retained.items()))
            if retained_at >= retained_before and self._retained_size <= max_size:
                return
            self.forget(trace_id, now)

    def _open(self, trace_id: str) -> tuple[TraceTotals, StoredTrace]:
        if (trace := self._traces.get(trace_id)) is None:
            top = self._forgotten.pop(trace_id, None)
            trace = self._traces[trace_id] = (
                TraceTotals(trace_id, top=top or TopSpan.NONE),
                StoredTrace([], LastRelease(), top is not None),
            )
        elif self._retained.pop(trace_id, None) is not None:
            self._retained_size -= trace[0].size
        return trace


def estimate_size(entry: TraceEntry) -> int:
    """Roughly how many bytes of memory an entry keeps alive."""
    if type(entry) is not Span:
        return _RECORD_OVERHEAD + _estimate_value_size(
            (entry.body, entry.attributes) if type(entry) is LogRecord else ()
        )
    size = _RECORD_OVERHEAD
    for value in entry.attributes.values():
        if type(value) is str:
            size += len(value)
        elif type(value) is not int:
            size += _estimate_value_size(value)
    for event in entry.events:
        size += _estimate_value_size(event.attributes)
    return size


def _estimate_value_size(value: object) -> int:
    """The numbers are CPython's sizes for an object of each type, rounded."""
    if isinstance(value, (str, bytes)):
        return 50 + len(value)
    if isinstance(value, dict):
        return 200 + sum(map(_estimate_value_size, value.values()))
    if isinstance(value, (list, tuple)):
        return 60 + sum(map(_estimate_value_size, value))
    return 30
