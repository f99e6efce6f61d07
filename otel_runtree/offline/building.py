"""Builds a finished trace from each group of records in the store, or from each session's groups."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from otel_runtree.build import ItemBuilder, Skipped, session_of
from otel_runtree.finished import FinishedTrace
from otel_runtree.item import Item
from otel_runtree.offline.store import InputRecord, RecordGroup, RecordStore
from otel_runtree.settings import setting
from otel_runtree.span import LogRecord, Record, Span, Trace, Unreadable

Outcome: TypeAlias = FinishedTrace | Skipped | Unreadable
By: TypeAlias = Literal["trace", "session"]


@dataclass(frozen=True)
class ConvertSettings:
    by: By = setting("trace", "Make one item of each trace, or of all the traces that share a session id.", By)


class Job(NamedTuple):
    """The groups of records that make one item."""

    groups: list[RecordGroup]
    session_id: str | None = None

    @property
    def entries(self) -> int:
        return sum(group.entries for group in self.groups)


def jobs(store: RecordStore, by: By) -> Iterator[Job]:
    """The jobs in the order of their traces. A session has the position of its first trace."""
    sessions: dict[str, Job] = {}
    joined: dict[str, Job] = {}
    for group in store.groups() if by == "session" else ():
        if session_id := session_of(_records(store.load(group))):
            joined[group.key] = sessions.setdefault(session_id, Job([], session_id))
            joined[group.key].groups.append(group)
    for group in store.groups():
        job = joined.get(group.key) or Job([group])
        if job.groups[0].key == group.key:
            yield job


def build(job: Job, store: RecordStore, builder: ItemBuilder) -> Outcome:
    place = f"session {job.session_id}" if job.session_id else f"trace {job.groups[0].key}"
    try:
        if job.session_id:
            return builder.build_session(job.session_id, [_trace(one.key, store.load(one)) for one in job.groups])
        entries = store.load(job.groups[0])
        trace = _trace(job.groups[0].key, entries)
        # An item in the input is used only if its spans are not there too, since it is an earlier conversion of them.
        items = [entry for entry in entries if type(entry) is Item]
        if items and not any(type(record) is Span for record in trace.records):
            return builder.adopt(max(reversed(items), key=lambda item: item.revision))
        return builder.build(trace) if trace.records else Unreadable(place, "none of its spans could be read")
    except Exception as error:
        return Unreadable(place, f"it could not be converted: {error!r}")


def _records(entries: list[InputRecord]) -> list[Record]:
    return [entry for entry in entries if isinstance(entry, (Span, LogRecord))]


def _trace(trace_id: str, entries: list[InputRecord]) -> Trace:
    records = _records(entries)
    losses = () if len(records) == len(entries) else {str(one) for one in entries if type(one) is Unreadable}
    return Trace(trace_id, records, losses=[("unreadable_span", loss) for loss in sorted(losses)])
