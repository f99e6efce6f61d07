"""Places each label on the index's items that it says something about.

Those are the item that it was given on and, since a session is made of traces, the same conversation in its other
shape. A session's label holds for each of its traces. A trace's label holds for that part of its session.

A session that is built from spans does not always read like its traces one after the other. A call that waited for
approval, for one, stands beside its result from the next trace. So where the index has the spans, and a label seems
stale in the other shape, the item is also built in the shape that was labelled, and that decides.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from otel_runtree.analysis.database import IN_LIST
from otel_runtree.analysis.index import Index
from otel_runtree.labels.joining import joined, sessions_named
from otel_runtree.labels.rows import Label, LabelSet, by_item
from otel_runtree.labels.subjects import SUBJECTS_KEPT, Subjects
from otel_runtree.model.erasure import trace_id_in
from otel_runtree.model.questions import turn_ids
from otel_runtree.tree.session_versions import possible_sessions

_OWN_ITEMS = f"SELECT id, number, fingerprint FROM items LEFT JOIN fingerprints USING (number) WHERE id {IN_LIST}"
_MEMBERS = f"SELECT session, id FROM items WHERE session {IN_LIST}"
_HOLDERS = f"SELECT parts.trace_id, id FROM parts CROSS JOIN items USING (number) WHERE parts.trace_id {IN_LIST}"


class Placed(NamedTuple):
    item_id: str
    labels: LabelSet
    """They are joined to the item `item_id`, but the set's own `item_id` is the one that they were given on."""
    part: str | None = None
    """The trace that they were given on, if the item joins several. `parts` are all that show some work."""
    parts: tuple[str, ...] = ()


def placed_labels(index: Index, label_sets: Iterable[LabelSet]) -> Iterator[Placed]:
    """The stale labels are among them, marked as such. Those that concern no item of the index are not."""
    if grouped := by_item(label_sets):
        placer = _Placer(index, list(grouped))
        for item_id, group in grouped.items():
            yield from placer.on_own_item(item_id, group)
            if placer.has_other_shapes:
                yield from placer.on_members(item_id, group)
                yield from placer.on_holders(item_id, group)
        index.keep_fingerprints(placer.new_fingerprints)


def covered_ids(placed: Iterable[Placed], counts: Callable[[LabelSet], bool]) -> set[str]:
    """The items of which every part has a set of labels that counts."""
    lacking: dict[str, set[str]] = {}
    for item_id, label_set, part, parts in placed:
        if counts(label_set):
            left = lacking.setdefault(item_id, set(parts))
            left -= {part} if part else set(left)
    return {item_id for item_id, left in lacking.items() if not left}


class _Placer:
    def __init__(self, index: Index, labelled_ids: list[str]) -> None:
        self._index, self._subjects = index, lru_cache(SUBJECTS_KEPT)(self._load)
        self._own = {item_id: rest for item_id, *rest in index.query(_OWN_ITEMS, [json.dumps(labelled_ids)])}
        self._members = self._ids_by(_MEMBERS, [name for key in labelled_ids for name in possible_sessions(key)])
        self._holders = self._ids_by(_HOLDERS, list(filter(None, map(trace_id_in, labelled_ids))))
        self.has_other_shapes = bool(self._members or self._holders)
        """True if some labelled session is here as its traces, or some labelled trace as part of a session."""
        self.new_fingerprints: dict[int, str] = {}

    def on_own_item(self, item_id: str, group: Sequence[LabelSet]) -> Iterator[Placed]:
        for label_set in group if item_id in self._own else ():
            number, fingerprint = self._own[item_id]
            # Labels that saw the item just as it is, and that know their subjects, need no look at it.
            is_unchanged = all(label.seen == fingerprint and label.trace_id for label in label_set.labels)
            if fingerprint and label_set.labels and is_unchanged:
                yield Placed(item_id, label_set)
            elif subjects := self._subjects(item_id):
                self.new_fingerprints |= {} if fingerprint else {number: subjects.fingerprint}
                yield Placed(item_id, joined(label_set, subjects))

    def on_members(self, item_id: str, group: Sequence[LabelSet]) -> Iterator[Placed]:
        """A session's labels on each of its items. Another version's items get only those on turns that they have."""
        if (member_ids := self._member_ids(item_id)) <= {item_id}:
            return
        loaded = filter(None, map(self._subjects, sorted(member_ids)))
        for position, session in enumerate(sessions_named(item_id, [subjects.item for subjects in loaded])):
            members = [Subjects(member) for member in session.members if member.id != item_id]
            for label_set in group if members else ():
                on_session = joined(label_set, session.subjects)
                if position > 0:
                    on_turns = [label for label in on_session.labels if label.turn_id]
                    on_session = replace(on_session, labels=on_turns, is_current=False)
                elif not on_session.is_current and self._are_built_from_spans(item_id, members):
                    on_session = self._judged_as_labelled(on_session, label_set)
                for member in members:
                    yield Placed(member.item.id, replace(on_session, labels=list(_of_member(on_session, member))))

    def on_holders(self, item_id: str, group: Sequence[LabelSet]) -> Iterator[Placed]:
        """A trace's labels on the items that join it to others."""
        trace_id = trace_id_in(item_id)
        holder_ids = self._holders.get(trace_id or "", set()) - {item_id, *self._member_ids(item_id)}
        for holder in filter(None, map(self._subjects, sorted(holder_ids))):
            for label_set in group:
                on_part = joined(label_set, holder, trace_id=trace_id)
                if not on_part.is_current and self._are_built_from_spans(item_id, [holder]):
                    on_part = self._judged_as_labelled(on_part, label_set)
                yield Placed(holder.item.id, on_part, trace_id, holder.traces)

    def _are_built_from_spans(self, labelled_id: str, items: Sequence[Subjects]) -> bool:
        """Only an index by trace can tell, since one by session builds every item, also from stored ones."""
        if self._index.by == "session":
            return self._other_shape.is_converted(labelled_id)
        return all(self._index.is_converted(subjects.item.id) for subjects in items)

    def _judged_as_labelled(self, placed: LabelSet, label_set: LabelSet) -> LabelSet:
        """`placed`, with the staleness that its labels on the whole run have on the item that they were given on."""
        if (item := self._other_shape.item(label_set.item_id)) is None:
            return placed
        own = joined(label_set, Subjects(item))
        pairs = zip(placed.labels, own.labels, strict=True)
        labels = [label if label.turn_id else replace(label, stale=on_own.stale) for label, on_own in pairs]
        return replace(placed, labels=labels, is_current=own.is_current)

    @cached_property
    def _other_shape(self) -> Index:
        return self._index.in_other_shape()

    def _member_ids(self, item_id: str) -> set[str]:
        return {key for session_id in possible_sessions(item_id) for key in self._members.get(session_id, ())}

    def _load(self, item_id: str) -> Subjects | None:
        return Subjects(item) if (item := self._index.item(item_id)) else None

    def _ids_by(self, query: str, keys: list[str]) -> dict[str, set[str]]:
        found = defaultdict(set)
        for key, item_id in self._index.query(query, [json.dumps(keys)]):
            found[key].add(item_id)
        return found


def _of_member(on_session: LabelSet, member: Subjects) -> Iterator[Label]:
    """The labels on the whole session, and those on this member's turns."""
    traces = {member.of_item.trace_id, *member.seen_by_trace}
    for label in on_session.labels:
        if label.turn_id is None:
            yield label
        elif label.trace_id in traces and not label.missing and (key := member.find(label.turn_id, label.text)):
            yield replace(label, turn_id=key, turn=turn_ids(member.item).index(key))
