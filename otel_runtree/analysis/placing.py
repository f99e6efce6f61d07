"""Places each label on the index's items that it says something about.

Those are the item that it was given on and, since a session is made of traces, the same conversation in its other
shape. A session's label holds for each of its traces. A trace's label holds for that part of its session.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from otel_runtree.analysis.index import Index
from otel_runtree.labels.joining import Session, joined, sessions_named
from otel_runtree.labels.rows import LabelSet, by_item
from otel_runtree.labels.subjects import Subjects, trace_id_in
from otel_runtree.model.questions import turn_ids
from otel_runtree.tree.session_versions import possible_sessions

_IN_LIST = "IN (SELECT value FROM json_each(?))"
# The labelled traces of one session mostly follow each other, so a few items in memory save reading it for each.
_ITEMS_KEPT = 8


class Placed(NamedTuple):
    item_id: str
    labels: LabelSet
    """They are joined to the item `item_id`, but the set's own `item_id` is the one that they were given on."""
    part: str | None = None
    """The trace that they were given on, if the item joins several. `parts` are all of those that have turns."""
    parts: tuple[str, ...] = ()


def placed_labels(index: Index, label_sets: Iterable[LabelSet]) -> Iterator[Placed]:
    """The stale labels are among them, marked as such. Those that concern no item of the index are not."""
    grouped = by_item(label_sets)
    if not grouped:
        return
    own = _own_items(index, grouped)
    sessions = [session_id for item_id in grouped for session_id in possible_sessions(item_id)]
    members = _ids_by(index, f"SELECT session, id FROM items WHERE session {_IN_LIST}", sessions)
    traces = list(filter(None, map(trace_id_in, grouped)))
    holders = _ids_by(
        index, f"SELECT parts.trace_id, id FROM parts JOIN items USING (number) WHERE parts.trace_id {_IN_LIST}", traces
    )
    learned: dict[int, str] = {}

    @lru_cache(_ITEMS_KEPT)
    def subjects_of(item_id: str) -> Subjects | None:
        return Subjects(item) if (item := index.item(item_id)) else None

    for item_id, group in grouped.items():
        for label_set in group if item_id in own else ():
            number, fingerprint = own[item_id]
            if _is_unchanged(label_set, fingerprint):
                yield Placed(item_id, label_set)
            elif subjects := subjects_of(item_id):
                learned |= {} if fingerprint else {number: subjects.fingerprint}
                yield Placed(item_id, joined(label_set, subjects))
        member_ids = {key for session_id in possible_sessions(item_id) for key in members.get(session_id, ())}
        if member_ids - {item_id}:
            items = [subjects.item for subjects in map(subjects_of, sorted(member_ids)) if subjects]
            for position, session in enumerate(sessions_named(item_id, items)):
                for label_set in group:
                    yield from _on_members(label_set, session, is_other_version=position > 0)
        trace_id = trace_id_in(item_id)
        for holder in filter(None, map(subjects_of, holders.get(trace_id or "", set()) - {item_id, *member_ids})):
            for label_set in group:
                on_part = joined(label_set, holder, trace_id=trace_id)
                yield Placed(holder.item.id, on_part, trace_id, tuple(holder.seen_by_trace))
    index.keep_fingerprints(learned)


def covered_ids(placed: Iterable[Placed], counts: Callable[[LabelSet], bool]) -> set[str]:
    """The items of which every part has a set of labels that counts."""
    lacking: dict[str, set[str | None]] = {}
    for item_id, label_set, part, parts in placed:
        if counts(label_set):
            left = lacking.setdefault(item_id, set(parts))
            left -= {part} if part else set(left)
    return {item_id for item_id, left in lacking.items() if not left}


def _own_items(index: Index, item_ids: Iterable[str]) -> dict[str, tuple[int, str | None]]:
    """The number of each item that the index has, and its fingerprint if that has been worked out."""
    query = f"SELECT id, number, fingerprint FROM items LEFT JOIN fingerprints USING (number) WHERE id {_IN_LIST}"
    return {item_id: (number, known) for item_id, number, known in index.query(query, [json.dumps(list(item_ids))])}


def _ids_by(index: Index, query: str, keys: list[str]) -> dict[str, set[str]]:
    found = defaultdict(set)
    for key, item_id in index.query(query, [json.dumps(keys)]):
        found[key].add(item_id)
    return found


def _is_unchanged(label_set: LabelSet, fingerprint: str | None) -> bool:
    """True if the labels saw the item just as it is and know their subjects, so that it need not be read."""
    return bool(fingerprint and label_set.labels) and all(
        label.seen == fingerprint and label.trace_id for label in label_set.labels
    )


def _on_members(label_set: LabelSet, session: Session, *, is_other_version: bool) -> Iterator[Placed]:
    """A session's labels on each of its items. Another version's session gets only those on turns that it has."""
    on_session = joined(label_set, session.subjects)
    for member in session.members:
        if member.id == label_set.item_id:
            continue
        subjects = Subjects(member)
        traces = {subjects.of_item.trace_id, *subjects.seen_by_trace}
        labels = []
        for label in on_session.labels:
            if label.turn_id is None:
                labels += [] if is_other_version else [label]
            elif label.trace_id in traces and not label.missing and (key := subjects.find(label.turn_id, label.text)):
                labels.append(replace(label, turn_id=key, turn=turn_ids(member).index(key)))
        is_current = on_session.is_current and not is_other_version
        yield Placed(member.id, replace(on_session, labels=labels, is_current=is_current))
