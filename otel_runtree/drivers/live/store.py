"""Where spans wait: the protocol, and the store in memory. `journal/spans.py` is the one on disk.

A trace is open until it is released, then retained so that a late span can revise its item, then forgotten. Of a
forgotten trace only the id stays, so that a span that comes even later becomes a part with an id of its own.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from enum import IntEnum
from typing import Protocol

from msgspec import Struct

from otel_runtree.drivers.live.compact import Compactor
from otel_runtree.drivers.live.compressed_list import CompressedList
from otel_runtree.model.span import FLAG_PARENT_IS_REMOTE, LogRecord, Span, TraceEntry, is_score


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
    memory: int | None = None
    """What the entries take as they are stored, if that is not their `size`."""

    def count(self, entries: Sequence[TraceEntry], size: int) -> None:
        self.records += len(entries)
        self.size += size
        for entry in entries:
            if type(entry) is Span and entry.end_ns is not None:
                if entry.parent_id is None:
                    self.top = TopSpan.ROOT
                elif entry.flags & FLAG_PARENT_IS_REMOTE:
                    self.top = max(self.top, TopSpan.REMOTE)
        # A trace that has only scores so far has probably been written and forgotten, so no root is waited for. If the
        # scores came early instead, the trace's spans follow as usual.
        if self.records == len(entries) and all(map(is_score, entries)):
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


# The ids of this many forgotten traces are kept, which takes some megabytes of the agent's memory.
_MAX_FORGOTTEN_IDS = 50_000
# Python spends roughly this many bytes on a record, apart from its values.
_RECORD_OVERHEAD = 800
# A trace that would take more memory than this is converted in a compact form, which costs more CPU.
_COMPACT_ABOVE_MEMORY = 64 << 20


class _TraceInMemory(Struct):
    totals: TraceTotals
    entries: CompressedList[TraceEntry]
    written: LastRelease
    is_remainder: bool


class MemoryStore:
    def __init__(self) -> None:
        self._traces: dict[str, _TraceInMemory] = {}
        self._retained: OrderedDict[str, float] = OrderedDict()
        self._retained_memory = 0
        self._forgotten: OrderedDict[str, TopSpan] = OrderedDict()

    def transaction(self) -> AbstractContextManager[object]:
        return nullcontext()

    def add(self, traces: Mapping[str, list[TraceEntry]]) -> list[TraceTotals]:
        all_totals = []
        for trace_id, entries in traces.items():
            trace = self._open(trace_id)
            sizes, memories = zip(*map(_estimate, entries), strict=True)
            trace.entries.extend(entries, memories)
            trace.totals.count(entries, sum(sizes))
            trace.totals.memory = trace.entries.memory
            all_totals.append(trace.totals)
        return all_totals

    def load(self, trace_id: str) -> StoredTrace:
        trace = self._open(trace_id)
        entries = iter(trace.entries)
        if trace.entries.original_memory > _COMPACT_ABOVE_MEMORY:
            entries = map(Compactor().compact, entries)
        return StoredTrace(list(entries), trace.written, trace.is_remainder)

    def holds(self, trace_id: str) -> bool:
        return trace_id in self._traces

    def mark(self, trace_id: str, written: LastRelease, retained_at: float | None) -> None:
        trace = self._open(trace_id)
        trace.totals.revision, trace.written = written.revision, written
        if retained_at is not None:
            self._retained[trace_id] = retained_at
            self._retained_memory += trace.entries.memory

    def forget(self, trace_id: str, now: float) -> None:
        self._forgotten[trace_id] = self._open(trace_id).totals.top
        del self._traces[trace_id]
        if len(self._forgotten) > _MAX_FORGOTTEN_IDS:
            self._forgotten.popitem(last=False)

    def set_aside(self, trace_id: str, cause: str, now: float) -> None:
        self.forget(trace_id, now)

    def prune(self, retained_before: float, max_size: float, now: float) -> None:
        while self._retained:
            trace_id, retained_at = next(iter(self._retained.items()))
            if retained_at >= retained_before and self._retained_memory <= max_size:
                return
            self.forget(trace_id, now)

    def _open(self, trace_id: str) -> _TraceInMemory:
        if (trace := self._traces.get(trace_id)) is None:
            top = self._forgotten.pop(trace_id, None)
            totals = TraceTotals(trace_id, top=top or TopSpan.NONE)
            trace = self._traces[trace_id] = _TraceInMemory(totals, CompressedList(), LastRelease(), top is not None)
        elif self._retained.pop(trace_id, None) is not None:
            self._retained_memory -= trace.entries.memory
        return trace


def estimate_memory(entry: TraceEntry) -> int:
    return _estimate(entry)[1]


def _estimate(entry: TraceEntry) -> tuple[int, int]:
    """Roughly how large an entry is with a byte for each character, and how many bytes of memory it keeps alive.

    The two differ since one emoji makes every character of its text take four bytes.
    """
    texts: list[str] = []
    rest = _RECORD_OVERHEAD
    if type(entry) is Span:
        rest += len(entry.name) + len(entry.status_message)
        for value in entry.attributes.values():
            if type(value) is str:
                texts.append(value)
            elif type(value) is not int:
                rest += _size_apart_from_texts(value, texts)
        for event in entry.events:
            rest += _size_apart_from_texts(event.attributes, texts)
        for link in entry.links:
            rest += _size_apart_from_texts(link.attributes, texts)
    elif type(entry) is LogRecord:
        rest += _size_apart_from_texts((entry.body, entry.attributes), texts)
    return rest + sum(map(len, texts)), rest + sum(map(str.__sizeof__, texts))


def _size_apart_from_texts(value: object, texts: list[str]) -> int:
    """The value's texts are added to `texts`. The numbers are CPython's sizes for an object of each type, rounded."""
    if isinstance(value, str):
        texts.append(value)
        return 50
    if isinstance(value, (list, tuple)):
        return 60 + sum([_size_apart_from_texts(inner, texts) for inner in value])
    if isinstance(value, dict):
        return 200 + sum([_size_apart_from_texts(inner, texts) for inner in value.values()])
    return 50 + len(value) if isinstance(value, bytes) else 30
