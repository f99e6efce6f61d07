"""Finds the runs that `forget` is asked for, with all that belongs to them.

The unit is the trace. A match brings along the other parts of its trace. A user also brings along the runs that name no
user and are plainly theirs: those in a session that only they are named in, and workers that link only to their runs.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from otel_runtree.analysis import where
from otel_runtree.analysis.index import Index
from otel_runtree.analysis.label_tables import load_labels
from otel_runtree.analysis.rows import start_time, utc_time
from otel_runtree.model.erasure import Runs, trace_id_in, users_by_trace
from otel_runtree.model.item import Item
from otel_runtree.model.seen import is_redacted
from otel_runtree.model.settings import SettingError
from otel_runtree.tree.session_versions import SessionPart, possible_sessions, session_names

# A trace id may be shortened, as `show` prints it. Other ids may not, since the id `chat-1` of a run that
# has gone would then match `chat-12`.
_START_OF_TRACE_ID = re.compile(r"[0-9a-f]{8,31}")


class Criterion(NamedTuple):
    kind: Literal["user", "session", "id", "older_than", "where"]
    values: Sequence[str]
    """A run matches if it has any of them. For `older_than` it is one time, as the index writes times."""

    @property
    def is_by_name(self) -> bool:
        """True if it means the same runs wherever it is asked. An age or a condition is about the named paths alone."""
        return self.kind in ("user", "session", "id")


class Run(NamedTuple):
    """The little that matching needs of an item."""

    id: str
    traces: tuple[str, ...]
    """Its own id, or that of the trace which it is a part of, and then those of the traces that it joins."""
    user: str | None
    session: str | None
    started_at: str | None
    service: str | None
    version: str | None
    links: tuple[str, ...] = ()
    """The other traces that its spans link to."""
    trace_users: Sequence[tuple[str, str]] = ()
    """The id and the user of each trace that it joins. `user` is only the first of these users."""
    is_deleted: bool = False
    """True if only its labels or late scores are left."""

    @staticmethod
    def of_item(item: Item) -> Run:
        facts = item.user_id, item.session_id, start_time(item), item.service, item.version
        traces = (item.trace_id or item.id, *{run.trace_id for run in item.run_tree if run.trace_id})
        links = tuple({link.trace_id for link in item.links}.difference(traces))
        return Run(item.id, traces, *facts, links, users_by_trace(item), is_deleted=_is_outline(item) and item.complete)

    @property
    def is_session(self) -> bool:
        return self.session is not None and self.session in possible_sessions(self.id)

    @property
    def own_traces(self) -> set[str]:
        """A session's id is not among them, since the session may go on with new traces."""
        # An item of a single trace has its session's id too, if the application uses a trace's id for the session.
        is_single_trace = len(self.traces) == 1 and trace_id_in(self.id) and not self.is_deleted
        return set(self.traces[1:] if self.is_session and not is_single_trace else self.traces)


@dataclass
class Found:
    runs: Runs = field(default_factory=Runs)
    matches: list[Run] = field(default_factory=list)
    """One for each item, oldest first."""
    traces: set[str] = field(default_factory=set)
    """The ids that must not be written again."""
    included: list[str] = field(default_factory=list)
    """Sentences on what goes although it did not match by itself."""
    doubts: list[str] = field(default_factory=list)
    """Sentences on what stays and may be meant too."""


def find(criterion: Criterion, index: Index, others: Iterable[Item]) -> Found:
    """`index` is up to date. `others` are the runs that the other stores hold. Raises SettingError."""
    indexed = list(_indexed_runs(index))
    known = {trace for run in indexed for trace in run.traces}
    sessions = {run.session for run in indexed}
    elsewhere, to_test = [], []
    for item in others:
        # A run that the index has too is taken from there, since a store may have the wrong age or an old session.
        run = Run.of_item(item)
        if not (run.is_session and run.session in sessions) and (criterion.is_by_name or known.isdisjoint(run.traces)):
            elsewhere.append(run)
            if criterion.kind == "where" and not _is_outline(item):
                to_test.append(item)
    runs, found = [*indexed, *elsewhere], Found()
    if criterion.kind == "where":
        ids = _meeting(criterion.values[0], index, to_test)
    elif criterion.kind == "id":
        ids = _with_ids(criterion.values, runs)
    else:
        ids = _with_value(criterion, runs)
    # Every store erases by id, so one of two runs with the same id cannot go without the other.
    shared = _shared_ids(runs) if criterion.kind not in ("id", "older_than") else set()
    if clashing := shared & ids:
        item_id = min(clashing)
        raise SettingError(f"different users or sessions have a run with the id {item_id}; name only its own folder")
    gone = ids.union(*(run.traces for run in runs if run.id in ids))
    if criterion.kind == "older_than":
        # A stored session is as old as its first trace, but a later trace that is stored by itself has its own age.
        gone -= {run.traces[0] for run in runs if run.id not in ids}
    if criterion.kind == "user":
        gone.update(trace for run in runs for trace, user in run.trace_users if user in criterion.values)
    if criterion.kind in ("user", "session"):
        _add_unnamed(gone, criterion, runs, found)
    hit = [run for run in runs if not gone.isdisjoint(run.traces)]
    found.matches = sorted({run.id: run for run in reversed(hit)}.values(), key=lambda run: run.started_at or "")
    found.traces = gone.intersection(trace for run in hit for trace in run.own_traces)
    whole, partly = _session_ids(gone, hit, runs)
    found.runs = Runs(frozenset(gone | whole), frozenset(partly - gone - whole))
    if joined := {run.id for run in hit if not run.own_traces <= gone}:
        found.included.append(f"items that join a match with other runs, and go whole: {len(joined):,}")
    found.doubts = list(_doubts(criterion, gone, hit, runs, known))
    if shared and criterion.kind == "where":
        found.doubts.append(f"ids that different runs have, of which only one was tested: {len(shared):,}")
    return found


def _is_outline(item: Item) -> bool:
    """An outline has a run's ids and no content. A deleted run's is marked complete, and one from a journal is not."""
    return not item.run_tree and not item.conversation


def _indexed_runs(index: Index) -> Iterator[Run]:
    parts, links, users = defaultdict(list), defaultdict(set), defaultdict(list)
    for number, trace_id, user in index.query("SELECT number, trace_id, user FROM users"):
        users[number].append((trace_id, user))
    for number, trace_id in index.query("SELECT number, trace_id FROM parts"):
        parts[number].append(trace_id)
    for number, trace_id in index.query("SELECT number, trace_id FROM links"):
        links[number].add(trace_id)
    columns = "number, id, trace_id, user, session, started_at, service, version, written"
    for number, item_id, trace_id, user, session, started_at, service, version, written in index.query(
        f"SELECT {columns} FROM copies"
    ):
        traces = (trace_id, *parts.get(number, ()))
        # A run that states no time is taken to be as old as its file, since it cannot be younger.
        started_at = started_at or (utc_time(datetime.fromtimestamp(written / 1e9, UTC)) if written else None)
        linked = tuple(links[number].difference(traces)) if number in links else ()
        yield Run(item_id, traces, user, session, started_at, service, version, linked, users.get(number, ()))


def _meeting(condition: str, index: Index, others: Sequence[Item]) -> set[str]:
    # A run that seems unlabelled only because its labels cannot be read must not be erased for that.
    if (problems := load_labels(index).problems) and where.reads_labels(condition):
        raise SettingError(f"the condition asks about labels, and not all can be read: {problems[0]}")
    ids = {item_id for [item_id] in index.query(f"SELECT id FROM items WHERE {index.where(condition)}")}
    return ids if where.reads_labels(condition) else ids | where.matching_ids(others, condition)


def _with_ids(wanted: Sequence[str], runs: Sequence[Run]) -> set[str]:
    known = {key for run in runs for key in (run.id, *run.traces)}
    members = _members_by_session_id({session for key in wanted for session in possible_sessions(key)}, runs)
    ids = set()
    for key in wanted:
        is_start = key not in known and key not in members and _START_OF_TRACE_ID.fullmatch(key)
        starting = {trace_id_in(other) or other for other in known if other.startswith(key)} if is_start else set()
        if len(starting) > 1:
            raise SettingError(f"{len(starting):,} runs have an id that starts with {key}; give more of it")
        ids |= starting | (known & {key}) | {run.id for run in members.get(key, ()) if key not in known}
    return ids


def _with_value(criterion: Criterion, runs: Sequence[Run]) -> set[str]:
    if criterion.kind == "older_than":
        # Of an item's revisions and parts, the latest start counts, so that no part goes before its time.
        young = {run.traces[0] for run in runs if not run.started_at or run.started_at >= criterion.values[0]}
        return {run.id for run in runs if run.traces[0] not in young}
    return {run.id for run in runs if getattr(run, criterion.kind) in criterion.values}


def _shared_ids(runs: Sequence[Run]) -> set[str]:
    """The ids that runs of different users or sessions have, as two applications' sessions named `1` would."""
    owners = defaultdict(set)
    for run in runs:
        if run.is_session or not trace_id_in(run.id):
            owners[run.id, "user"].add(run.user)
            owners[run.id, "session"].add(None if run.is_deleted else run.session)
    return {
        key for (key, _), names in owners.items() if sum(bool(name and not is_redacted(name)) for name in names) > 1
    }


def _add_unnamed(gone: set[str], criterion: Criterion, runs: Sequence[Run], found: Found) -> None:
    before = len(gone)
    if criterion.kind == "user":
        theirs = {run.session for run in runs if run.user in criterion.values and run.session}
        theirs -= {run.session for run in runs if run.user and run.user not in criterion.values}
        theirs = {session for session in theirs if not is_redacted(session)}
        gone.update(trace for run in runs if run.session in theirs for trace in run.traces)
    workers = [run for run in runs if run.links and not run.user and not run.session]
    while added := [run for run in workers if gone.issuperset(run.links) and not gone.issuperset(run.traces)]:
        gone.update(trace for run in added for trace in run.traces)
    if len(gone) > before:
        found.included.append(
            f"runs that name no {criterion.kind}, but are in a match's session or link only to matches: "
            f"{len(gone) - before:,}"
        )


def _members_by_session_id(sessions: set[str], runs: Sequence[Run]) -> dict[str, list[Run]]:
    """The runs of these sessions, by the id of the item that they are joined into, which labels may be on."""
    by_session, members = defaultdict(list), defaultdict(list)
    for run in runs:
        if run.session in sessions and not is_redacted(run.session):
            by_session[run.session].append(run)
    for session, group in by_session.items():
        parts = [SessionPart(run.id, run.started_at or "", run.service, run.version) for run in group]
        for name, run in zip(session_names(session, parts), group, strict=True):
            members[name].append(run)
    return members


def _session_ids(gone: set[str], hit: Sequence[Run], runs: Sequence[Run]) -> tuple[set[str], set[str]]:
    """The item ids of the sessions that go whole, and of those that lose only some traces."""
    whole, partly = set[str](), set[str]()
    for name, members in _members_by_session_id({run.session for run in hit if run.session}, runs).items():
        if any(not gone.isdisjoint(run.traces) for run in members):
            (whole if all(run.own_traces <= gone for run in members) else partly).add(name)
    return whole, partly


def _doubts(
    criterion: Criterion, gone: set[str], hit: Sequence[Run], runs: Sequence[Run], indexed: set[str]
) -> Iterator[str]:
    staying = [run for run in runs if gone.isdisjoint(run.traces)]
    sessions = {run.session for run in hit if run.session and not is_redacted(run.session)}
    linked = {trace for run in hit for trace in run.links}
    counts = {
        "runs in the same sessions stay, and may repeat what was said (see --session)": [
            run for run in staying if run.session in sessions and not run.is_deleted
        ],
        "runs that are linked with these stay, and may repeat what was said (see --id)": [
            run for run in staying if not (gone.isdisjoint(run.links) and linked.isdisjoint(run.traces))
        ],
    }
    deleted = [run for run in staying if run.is_deleted and not run.is_session and indexed.isdisjoint(run.traces)]
    if criterion.kind in ("user", "session"):
        masked = [run for run in staying if is_redacted(getattr(run, criterion.kind) or "")]
        if criterion.kind == "user":
            masked += [run for run in staying if any(is_redacted(user) for _, user in run.trace_users)]
        counts[f"runs whose {criterion.kind} id is masked cannot be found by it (see --where and --id)"] = masked
        deleted = [run for run in deleted if not (run.user or run.session)]
    if criterion.kind == "user":
        counts["sessions that an earlier release stored can be found only by their first user (see --session)"] = [
            run for run in staying if run.is_session and len(run.traces) > 2 and run.user and not run.trace_users
        ]
    if criterion.kind in ("user", "session", "where"):
        counts["runs of which only labels or scores are left could not be tested (see --id and --older-than)"] = deleted
    for sentence, concerned in counts.items():
        if concerned:
            yield f"{sentence}: {len({run.id for run in concerned}):,}"
