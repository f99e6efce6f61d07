"""What a release needs to know about the entries of a trace."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from otel_runtree.live.store import Loss, StoredTrace, TraceEntry
from otel_runtree.span import LogRecord, Record, Span


class Topology:
    def __init__(self, entries: Sequence[TraceEntry]) -> None:
        spans: dict[str, Span] = {}
        self.records: list[Record] = []
        self.losses: list[tuple[str, str]] = []
        unended = {}
        for entry in entries:
            if isinstance(entry, Loss):
                self.losses.append((entry.code, entry.message))
            elif isinstance(entry, Span) and entry.end_ns is None:
                unended[entry.span_id] = entry
            else:
                self.records.append(entry)
                if isinstance(entry, Span):
                    spans[entry.span_id] = entry
        # The snapshot of a running span gives way to a later one, and to the span itself.
        for span_id, span in unended.items():
            if spans.setdefault(span_id, span) is span:
                self.records.append(span)
        self._spans = spans
        self._tops = [span for span in spans.values() if span.parent_id not in spans]

    @property
    def has_root(self) -> bool:
        return any(span.parent_id is None for span in self._tops)

    @property
    def has_only_remote_parent(self) -> bool:
        return not self.has_root and any(span.parent_is_remote for span in self._tops)

    @property
    def has_gap(self) -> bool:
        """A parent is missing that may yet come. With no root, a remote one is somebody else's."""
        if self.has_root:
            return any(span.parent_id is not None for span in self._tops)
        return not (self._tops and all(span.parent_is_remote for span in self._tops))

    def part_name(self) -> str:
        """The id of the earliest top span. A root is the last choice, since every forked process may end it."""
        below = {span_id: span for span_id, span in self._spans.items() if span.parent_id is not None}
        tops = [span for span in below.values() if span.parent_id not in below] or self._spans.values()
        if tops:
            return min((span.start_ns, span.span_id) for span in tops)[1]
        logs = [record for record in self.records if isinstance(record, LogRecord)]
        return min(((log.time_ns, log.span_id or f"{log.time_ns:016x}") for log in logs), default=(0, "0" * 16))[1]


def has_new_entries(stored: StoredTrace) -> bool:
    """Whether anything came since the last item, apart from what a sender sent twice."""
    if not stored.written.revision:
        return True
    known = set(map(_identity, stored.entries[: stored.written.entries]))
    return not known.issuperset(map(_identity, stored.entries[stored.written.entries :]))


def _identity(entry: TraceEntry) -> Hashable:
    if isinstance(entry, Span):
        return entry.span_id, entry.end_ns
    if isinstance(entry, LogRecord):
        return entry.span_id, entry.time_ns, entry.event_name, repr(entry.body), repr(entry.attributes)
    return entry
