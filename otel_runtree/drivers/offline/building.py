"""Builds a finished trace from each group of records in the store, or from each session's groups."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from msgspec.structs import replace

from otel_runtree.dialects.scores import as_log, evaluations_in, only_evaluates
from otel_runtree.drivers.offline.links import Caller
from otel_runtree.drivers.offline.store import InputRecord, RecordGroup, RecordStore
from otel_runtree.model.finished import FinishedTrace, KeptHeader
from otel_runtree.model.item import Item
from otel_runtree.model.settings import setting
from otel_runtree.model.span import LogRecord, Record, Span, Trace, Unreadable
from otel_runtree.pipeline.build import ItemBuilder, Skipped, session_part
from otel_runtree.pipeline.privacy.masking import WITHHELD
from otel_runtree.storage.late_scores import LateScores, add_scores
from otel_runtree.tree.session_versions import SessionPart, session_names
from otel_runtree.tree.sessions import join_session, session_id_of

Outcome: TypeAlias = FinishedTrace | Skipped | Unreadable
By: TypeAlias = Literal["trace", "session"]


@dataclass(frozen=True)
class ConvertSettings:
    by: By = setting("trace", "Make one item of each trace, or of all the traces that share a session id.", By)
    follow_links: bool = setting(False, "Hang a trace under the call in another trace that it links to.", bool)


class Job(NamedTuple):
    """The groups of records that make one item."""

    groups: list[RecordGroup]
    session_id: str | None = None
    """The id of the item, if it joins a session."""
    callers: dict[str, Caller] | None = None
    """For each of the groups that is a worker's trace, the call that started it."""

    @property
    def record_count(self) -> int:
        return sum(group.record_count for group in self.groups)


def jobs(store: RecordStore, by: By, callers: dict[str, Caller], builder: ItemBuilder) -> Iterator[Job]:
    """The jobs in the order of their traces. A session has the position of its first trace."""
    sessions: dict[str, list[tuple[RecordGroup, SessionPart]]] = {}
    joined: dict[str, Job] = {}
    calling = {caller.trace_id for caller in callers.values()}
    for group in store.groups() if by == "session" or callers else ():
        if group.key in callers:
            continue
        if by == "session" and (found := _session_part(group.key, store.load(group), builder)):
            sessions.setdefault(found[0], []).append((group, found[1]))
        elif group.key in calling:
            joined[group.key] = Job([group], None, {})
    by_name: dict[str, Job] = {}
    for session_id, members in sessions.items():
        for (group, _), name in zip(members, session_names(session_id, [part for _, part in members]), strict=True):
            joined[group.key] = by_name.setdefault(name, Job([], name, {}))
            joined[group.key].groups.append(group)
    for group in store.groups() if callers else ():
        if (root_id := group.key) in callers:
            while root_id in callers:
                root_id = callers[root_id].trace_id
            job = joined[group.key] = joined[root_id]
            assert job.callers is not None
            job.groups.append(group)
            job.callers[group.key] = callers[group.key]
    for group in store.groups():
        job = joined.get(group.key) or Job([group])
        if job.groups[0].key == group.key:
            yield job


def build(job: Job, store: RecordStore, builder: ItemBuilder) -> Outcome:
    place = f"session {job.session_id}" if job.session_id else f"trace {job.groups[0].key}"
    try:
        items, headers = [], []
        by_id: dict[str, Trace] = {}
        for group in job.groups:
            records = store.load(group)
            if item := _stored_item(records):
                add_scores(item, [evaluation.feedback for evaluation in evaluations_in(_spans_and_logs(records))])
                store.late_scores.join(item)
                items.append(item)
                continue
            headers.append(kept := _kept_header(records))
            for trace in _traces(group.key, records, kept, store.late_scores):
                trace.caller = (job.callers or {}).get(trace.trace_id, trace.caller)
                # The parts of one trace may have been kept with several items, which a session joins.
                if (first := by_id.setdefault(trace.trace_id, trace)) is not trace:
                    first.records, first.losses = [*first.records, *trace.records], [*first.losses, *trace.losses]
        traces = list(by_id.values())
        if job.session_id and items:
            built = (builder.unsampled.build(trace) for trace in traces)
            items += [outcome.item for outcome in built if isinstance(outcome, FinishedTrace)]
            return builder.adopt(join_session(job.session_id, items))
        if job.session_id:
            return builder.build_session(job.session_id, traces)
        if items:
            return builder.adopt(items[0])
        if not traces[0].records:
            return Unreadable(place, "none of its spans could be read")
        return builder.rebuild(headers[0], traces) if headers[0] else builder.build(*traces)
    except Exception as error:
        return Unreadable(place, f"it could not be converted: {error!r}")


def spans_to_build(key: str, records: list[InputRecord]) -> list[Span]:
    """The spans of the group's own trace. The kept spans of a part or a session are in a group that has none."""
    return [] if _stored_item(records) else [span for span in records if type(span) is Span and span.trace_id == key]


def _kept_header(records: list[InputRecord]) -> KeptHeader | None:
    headers = (record for record in records if type(record) is KeptHeader)
    return max(headers, key=lambda header: header.revision, default=None)


def _spans_and_logs(records: list[InputRecord]) -> list[Record]:
    return [record for record in records if isinstance(record, (Span, LogRecord))]


def _stored_item(records: list[InputRecord]) -> Item | None:
    """The newest stored item, or None if the input also has its spans, from which it is then built again.

    A span that only carries a score does not count, since it is not one that the item was made from.
    """
    items = [record for record in records if type(record) is Item]
    if not items or any(type(record) is Span and not only_evaluates(record) for record in records):
        return None
    return max(reversed(items), key=lambda item: item.revision)


def _session_part(key: str, records: list[InputRecord], builder: ItemBuilder) -> tuple[str, SessionPart] | None:
    if item := _stored_item(records):
        return (session_id, SessionPart.of_item(item)) if (session_id := session_id_of(item)) else None
    with builder.dialects.in_use():
        session_id, part = session_part(key, _spans_and_logs(records))
    # The ids of different sessions look the same once they are masked.
    is_masked = session_id and ("[REDACTED" in session_id or WITHHELD in session_id) and _kept_header(records)
    return (session_id, part) if session_id and not is_masked else None


def _traces(key: str, records: list[InputRecord], kept: KeptHeader | None, late_scores: LateScores) -> list[Trace]:
    """The group's one trace or, for kept spans, each trace as it was when the item was built."""
    if kept is None:
        return [_trace(key, records, late_scores)]
    own: dict[str, list[InputRecord]] = {trace_id: [] for trace_id in kept.traces}
    for record in records:
        if isinstance(record, Span | LogRecord | Unreadable) and record.trace_id in own:
            problems = type(record) is Span and kept.traces[record.trace_id].problems.get(record.span_id)
            own[record.trace_id].append(replace(record, problems=problems) if problems else record)
    traces = [replace(_trace(key, own[key], late_scores), caller=kept.traces[key].caller) for key in own]
    traces[0].losses = [*kept.losses, *traces[0].losses]
    return traces


def _trace(trace_id: str, records: list[InputRecord], late_scores: LateScores) -> Trace:
    telemetry = _spans_and_logs(records)
    unreadable = {str(record) for record in records if type(record) is Unreadable}
    feedback, problems = late_scores.of([trace_id])
    losses = [("unreadable_span", loss) for loss in sorted(unreadable)]
    losses += [("unreadable_score", problem) for problem in problems]
    return Trace(trace_id, [*telemetry, *map(as_log, feedback)], losses=losses)
