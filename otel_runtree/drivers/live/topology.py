"""What a release needs to know of a trace's entries: whether the root is there, and whether parents are missing."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from otel_runtree.drivers.live.stored import StoredTrace
from otel_runtree.model.span import LogRecord, Loss, Record, Span, TraceEntry, is_score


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
        # A running span's latest snapshot is used only if the ended span has not arrived.
        still_running = [span for span_id, span in unended.items() if spans.setdefault(span_id, span) is span]
        self.records += still_running
        self.has_running_spans = bool(still_running)
        self._spans = spans
        top_spans = [span for span in spans.values() if span.parent_id not in spans]
        orphans = [span for span in top_spans if span.parent_id is not None]
        self.has_root = len(orphans) < len(top_spans)
        self.is_under_remote_parent = not self.has_root and any(span.parent_is_remote for span in orphans)
        # Without a root, a remote parent belongs to another service, so it is not waited for.
        is_remote_only = bool(orphans) and all(span.parent_is_remote for span in orphans)
        self.has_gap = bool(orphans) if self.has_root else not (is_remote_only or all(map(is_score, entries)))
        """True if a parent is missing that may yet arrive."""

    @property
    def is_unfinished(self) -> bool:
        """True if the run itself may go on, as when it waits for a person."""
        return self.has_running_spans or (self.has_gap and not self.has_root)

    def span_ids(self) -> list[str]:
        return list(self._spans)

    def part_name(self) -> str:
        """The suffix of a partial item's id, which is the span id of its earliest top span.

        The root is the last choice, since every forked process may end the same root and their ids would collide.
        """
        non_roots = {span_id: span for span_id, span in self._spans.items() if span.parent_id is not None}
        top_spans = [span for span in non_roots.values() if span.parent_id not in non_roots] or self._spans.values()
        if top_spans:
            return min((span.start_ns, span.span_id) for span in top_spans)[1]
        logs = [record for record in self.records if isinstance(record, LogRecord)]
        return min(((log.time_ns, log.span_id or f"{log.time_ns:016x}") for log in logs), default=(0, "0" * 16))[1]

    def remainder_name(self) -> str:
        """The suffix of the item with the rest of a trace that was written before its end.

        A span that was running at that time is in both items, so its id cannot name this one. The suffix is the id of
        the first span to have ended since or, if that is a top span, its end time.
        """
        for span in self._spans.values():
            if span.end_ns is not None:
                return span.span_id if span.parent_id in self._spans else f"{span.end_ns:016x}"
        return self.part_name()


def has_new_entries(stored: StoredTrace) -> bool:
    """True if anything arrived since the last item was written, apart from what a sender sent twice."""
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
