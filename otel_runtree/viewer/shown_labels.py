"""The labels on one run, as the page shows them to someone who cannot change them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct

from otel_runtree.analysis.index import Index
from otel_runtree.analysis.placing import Placed, placed_labels
from otel_runtree.labels.rows import JUDGES_STORE, LabelSet
from otel_runtree.labels.subjects import Subjects
from otel_runtree.model.erasure import trace_id_in
from otel_runtree.model.item import Item
from otel_runtree.model.questions import turn_ids
from otel_runtree.tree.session_versions import possible_sessions

GivenOn: TypeAlias = Literal["trace", "session"]


class ShownLabel(Struct):
    annotator: str
    is_judge: bool
    question: str
    value: object
    comment: str | None
    turn_id: str | None
    turn: int | None
    """The turn's number on the screen."""
    stale: bool
    given_on: str | None
    """The id of the trace or the session that was labelled, if that is not this item."""
    given_on_kind: GivenOn | None
    trace_turns: tuple[int, int] | None
    """If one trace of this session was labelled, the numbers of its first and its last turn."""


class RelatedIds(NamedTuple):
    """Tells which labelled ids say something about an item: its own, its session's and its traces'."""

    item_id: str
    session_id: str | None
    trace_ids: frozenset[str]

    @classmethod
    def of(cls, item: Item) -> RelatedIds:
        return cls(item.id, item.session_id, frozenset(run.trace_id for run in item.run_tree if run.trace_id))

    def has(self, labelled_id: str) -> bool:
        return (
            labelled_id == self.item_id
            or (self.session_id is not None and self.session_id in possible_sessions(labelled_id))
            or trace_id_in(labelled_id) in self.trace_ids
        )


def labels_on(index: Index, item: Item, label_sets: Iterable[LabelSet]) -> list[ShownLabel]:
    """Those of the labels that are on the item, its session or its traces."""
    ids = RelatedIds.of(item)
    related = [found for found in label_sets if ids.has(found.item_id)]
    return list(shown_labels(item, (placed for placed in placed_labels(index, related) if placed.item_id == item.id)))


def given_on_kind(placed: Placed) -> GivenOn:
    """What labels were given on, if that is another item than the one that they are placed on."""
    return "trace" if placed.part else "session"


def shown_labels(item: Item, all_placed: Iterable[Placed]) -> Iterator[ShownLabel]:
    subjects, numbers = Subjects(item), {turn_id: number for number, turn_id in enumerate(turn_ids(item), 1)}
    for placed in all_placed:
        turns = subjects.seen_by_trace.get(placed.part) if placed.part else None
        is_here = placed.labels.item_id == placed.item_id
        for label in placed.labels.labels:
            yield ShownLabel(
                annotator=label.annotator,
                is_judge=label.store == JUDGES_STORE,
                question=label.scheme,
                value=label.value,
                comment=label.comment,
                turn_id=label.turn_id,
                turn=label.turn_number,
                stale=label.stale,
                given_on=None if is_here else placed.labels.item_id,
                trace_turns=(numbers[turns[0].id], numbers[turns[-1].id]) if turns else None,
                given_on_kind=None if is_here else given_on_kind(placed),
            )
