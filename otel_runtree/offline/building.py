"""From the store's shelves to finished traces."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from otel_runtree.build import ItemBuilder, Skipped, session_of
from otel_runtree.finished import FinishedTrace
from otel_runtree.item import Item
from otel_runtree.offline.settings import By
from otel_runtree.offline.store import Entry, Shelf, Store
from otel_runtree.span import LogRecord, Record, Span, Trace, Unreadable

Outcome: TypeAlias = FinishedTrace | Skipped | Unreadable


class Job(NamedTuple):
    """What makes one item."""

    shelves: list[Shelf]
    session_id: str | None = None

    @property
    def entries(self) -> int:
        return sum(shelf.entries for shelf in self.shelves)


def jobs(store: Store, by: By) -> Iterator[Job]:
    """A session takes the place of its first trace."""
    sessions: dict[str, Job] = {}
    joined: dict[str, Job] = {}
    for shelf in store.shelves() if by == "session" else ():
        if session_id := session_of(_records(store.load(shelf))):
            joined[shelf.key] = sessions.setdefault(session_id, Job([], session_id))
            joined[shelf.key].shelves.append(shelf)
    for shelf in store.shelves():
        job = joined.get(shelf.key) or Job([shelf])
        if job.shelves[0].key == shelf.key:
            yield job


def build(job: Job, store: Store, builder: ItemBuilder) -> Outcome:
    place = f"session {job.session_id}" if job.session_id else f"trace {job.shelves[0].key}"
    try:
        if job.session_id:
            return builder.build_session(job.session_id, [_trace(one.key, store.load(one)) for one in job.shelves])
        entries = store.load(job.shelves[0])
        trace = _trace(job.shelves[0].key, entries)
        # Beside its own spans an item is only an earlier conversion of them.
        items = [entry for entry in entries if type(entry) is Item]
        if items and not any(type(record) is Span for record in trace.records):
            return builder.adopt(max(reversed(items), key=lambda item: item.revision))
        return builder.build(trace) if trace.records else Unreadable(place, "none of its spans could be read")
    except Exception as error:
        return Unreadable(place, f"it could not be converted: {error!r}")


def _records(entries: list[Entry]) -> list[Record]:
    return [entry for entry in entries if isinstance(entry, (Span, LogRecord))]


def _trace(trace_id: str, entries: list[Entry]) -> Trace:
    records = _records(entries)
    losses = () if len(records) == len(entries) else {str(one) for one in entries if type(one) is Unreadable}
    return Trace(trace_id, records, losses=[("unreadable_span", loss) for loss in sorted(losses)])
