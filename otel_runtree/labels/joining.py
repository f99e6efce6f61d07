"""Joins labels to their items as those are now: it finds each turn, and marks the labels that a change has overtaken.

A label on the whole run is stale once the conversation differs from what its annotator saw. A label on a turn is stale
only if that turn says something else, or is gone.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import asdict, replace

from otel_runtree.labels.rows import Label, LabelSet
from otel_runtree.labels.subjects import Subjects, span_id_in
from otel_runtree.model.erasure import trace_id_in
from otel_runtree.model.item import Item
from otel_runtree.model.questions import Question, turn_questions
from otel_runtree.model.seen import Changes, Seen
from otel_runtree.tree.session_versions import by_version, possible_sessions
from otel_runtree.tree.sessions import join_session, session_id_of


class Related(NamedTuple):
    """The items that hold the conversation which a labelled id stands for."""

    own: Subjects | None = None
    """The item with that id."""
    members: Sequence[Item] = ()
    """The items of the session with that id."""
    holders: Sequence[Subjects] = ()
    """The items that join the trace with that id to others."""


class Session(NamedTuple):
    subjects: Subjects
    members: list[Item]


def sessions_named(item_id: str, members: Sequence[Item]) -> list[Session]:
    """The session that has this id, joined from its members, and after it the other versions that use its id."""
    for session_id in possible_sessions(item_id):
        groups = by_version(session_id, [item for item in members if session_id_of(item) == session_id])
        # A later version goes by the session's own id once the earlier one has been deleted.
        names = [name for name, items in groups.items() if name == item_id] or [
            name for name, items in groups.items() if item_id in {f"{session_id}@{item.version}" for item in items}
        ]
        if names:
            ordered = dict.fromkeys([names[0], *groups])
            return [Session(Subjects(join_session(name, groups[name])), groups[name]) for name in ordered]
    return []


def joined_to_related(
    label_sets: Sequence[LabelSet], related: Related, questions: Sequence[Question]
) -> list[LabelSet]:
    """Join the sets that are on one id to the item with that id, or else to whichever items hold its conversation."""
    item_id = label_sets[0].item_id
    if related.own:
        return [joined(label_set, related.own, questions) for label_set in label_sets]
    if sessions := sessions_named(item_id, related.members):
        results = [joined(label_set, sessions[0].subjects, questions) for label_set in label_sets]
        # An earlier release joined all versions into one session, so a labelled turn may be in any of them.
        for session in sessions[1:]:
            for result, label_set in zip(results, label_sets, strict=True):
                pairs = zip(result.labels, joined(label_set, session.subjects).labels, strict=True)
                result.labels[:] = [other if row.missing and not other.missing else row for row, other in pairs]
                if traced := result.traced:
                    result.traced = replace(traced, source_ids=session.subjects.item.source_ids | traced.source_ids)
        return results
    holder = related.holders[0] if related.holders else None
    return [joined(label_set, holder, questions, trace_id_in(item_id)) for label_set in label_sets]


def joined(
    label_set: LabelSet, subjects: Subjects | None, questions: Sequence[Question] = (), trace_id: str | None = None
) -> LabelSet:
    """The set with its columns filled in from the item, or marked as missing if that is gone.

    With `trace_id`, the item is a session, and the labels were given on that one of its traces.
    """
    multiple = [question for question in questions if question.type == "multiple"]
    if subjects is None:
        read: dict[str, dict[str | None, bool]] = {
            question.name: dict.fromkeys([turn.id for turn in seen], False) if question.turns else {None: True}
            for question in multiple
            if (seen := label_set.finished.get(question.name)) is not None
        }
        return replace(label_set, labels=[_without_subject(label, None) for label in label_set.labels], read=read)
    seen_lists = {*label_set.seen.values(), *label_set.finished.values()}
    changes = {seen: subjects.changes_since(seen, trace_id) for seen in seen_lists}
    by_fingerprint: dict[str | None, Changes] = {key: changes[seen] for key, seen in label_set.seen.items()}
    labels = [_joined_label(label, subjects, by_fingerprint.get(label.seen), trace_id) for label in label_set.labels]
    read = {
        question.name: dict(_units_read(question, subjects.item, seen, changes[seen]))
        for question in multiple
        if (seen := label_set.finished.get(question.name)) is not None
    }
    is_current = not changes or any(change.is_same for change in changes.values())
    return replace(label_set, labels=labels, read=read, is_current=is_current, traced=subjects.traced)


def follow(turn_id: str, text: str | None, subjects: Subjects, changes: Changes | None) -> tuple[str | None, bool]:
    """The present id of a labelled turn, or None if it is gone, and whether a label on it is stale."""
    if changes and turn_id in changes.ids:
        return changes.ids[turn_id], changes.ids[turn_id] in changes.unread
    present_id = None if changes and changes.has_words else subjects.find(turn_id, text)
    return present_id, present_id is None


def _joined_label(label: Label, subjects: Subjects, changes: Changes | None, trace_id: str | None) -> Label:
    if label.turn_id is None:
        turn_id, is_stale = None, changes is not None and not changes.is_same
    else:
        turn_id, is_stale = follow(label.turn_id, label.text, subjects, changes)
        if turn_id is None:
            return _without_subject(label, subjects)
    subject = subjects.get(turn_id, trace_id)
    assert subject is not None
    # A label that is not stale gets the present fingerprint, so that its row is not stale when it is imported.
    seen = label.seen if is_stale or trace_id else subjects.fingerprint
    row = replace(label, turn_id=turn_id, stale=is_stale, seen=seen, **asdict(subject))
    # The row of a stale label keeps the words that were labelled.
    return replace(row, text=label.text) if is_stale and label.text is not None else row


def _without_subject(label: Label, subjects: Subjects | None) -> Label:
    """A label whose turn or item is gone keeps what its store knows."""
    return replace(
        label,
        missing="turn" if subjects else "item",
        stale=subjects is not None,
        span_id=label.span_id or span_id_in(label.turn_id or ""),
        trace_id=label.trace_id or (subjects.of_item.trace_id if subjects else trace_id_in(label.item_id)),
        task=subjects.of_item.task if subjects else label.task,
        turn=None if subjects else label.turn,
    )


def _units_read(question: Question, item: Item, seen: Seen, changes: Changes) -> Iterator[tuple[str | None, bool]]:
    """The entries of `LabelSet.read` for one question."""
    if question.turns is None:
        yield from [(None, True)] if changes.is_same else ()
        return
    asked = turn_questions([question], item)
    asides = {turn.turn_id for turn in item.conversation if turn.aside}
    for turn_id in {changes.ids.get(turn.id) for turn in seen}.difference(changes.unread):
        if turn_id is not None and (turn_id in asked or turn_id in asides):
            yield turn_id, turn_id in asked
