"""Reads and saves one annotator's labels for the page."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from msgspec import Struct

from otel_runtree.analysis.index import Index
from otel_runtree.analysis.placing import covered_ids, placed_labels
from otel_runtree.labels.annotator import Annotator
from otel_runtree.labels.current import current_label_sets, labels_version
from otel_runtree.labels.store import Answer, LabelStore
from otel_runtree.labels.subjects import trace_id_in
from otel_runtree.model.item import Item
from otel_runtree.model.questions import BindingNames, Question, Value, turn_questions
from otel_runtree.model.seen import Seen, seen_in
from otel_runtree.tree.session_versions import possible_sessions


class GivenAnswer(Struct, forbid_unknown_fields=True):
    question: str
    value: Value
    turn_id: str | None = None


class Submission(Struct, forbid_unknown_fields=True):
    """What the page sends when the annotator is done with a run: the answers that they changed."""

    id: str
    annotator: str
    answers: list[GivenAnswer]
    seen: Seen | None = None
    """The `RunLabels.seen` of the revision that the annotator read. Without it, they read the present one."""


class _OtherLabel(Struct):
    annotator: str
    question: str
    value: object
    comment: str | None
    turn_id: str | None
    turn: int | None
    """The turn's number on the screen."""
    stale: bool
    given_on: str | None
    """The id of the trace or the session that was labelled, if that is not this item."""


class RunLabels(Struct):
    asked: dict[str, list[str]]
    """The names of the questions on each turn, by turn id."""
    mine: list[GivenAnswer]
    outdated: list[GivenAnswer]
    """The annotator's answers that are stale, or that no longer fit their question."""
    finished: bool
    has_changed: bool
    """True if the conversation has changed since the annotator finished it."""
    unread: list[str]
    """The ids of the turns that are new since then, or that say something else."""
    seen: Seen
    others: list[_OtherLabel] | None
    """None until the annotator asks to see them."""


class Labelling:
    def __init__(self, index: Index, folder: Path, annotator: str, questions: Sequence[Question]) -> None:
        self.annotator, self.questions = annotator, questions
        self._index, self._folder = index, folder
        self._answers = Annotator(LabelStore(folder), annotator, questions)
        self._cached_finished = lru_cache(1)(self._find_finished)

    @property
    def version(self) -> str:
        return labels_version(self._folder)

    def finished(self) -> frozenset[str]:
        """The runs that the annotator has finished as they are now, by themselves or as a session or its traces."""
        # The versions are arguments only so that a change of either misses the cache.
        return self._cached_finished(self._index.version, self.version)

    def binding_warnings(self, items: Iterable[Item]) -> list[str]:
        """The names in the questions' bindings that no item has. It reads only until it has seen them all."""
        names, warnings = BindingNames(), []
        for item in items:
            names.add(item)
            if not (warnings := list(names.warnings(self.questions))):
                break
        return warnings

    def of_run(self, item: Item, *, reveal: bool) -> RunLabels:
        standing = self._answers.standing(item)
        asked = turn_questions(self.questions, item, standing.stored_ids)
        return RunLabels(
            asked={turn_id: [question.name for question in questions] for turn_id, questions in asked.items()},
            mine=[GivenAnswer(answer.question, answer.value, answer.turn_id) for answer in standing.answers],
            outdated=[GivenAnswer(answer.question, answer.value, answer.turn_id) for answer in standing.outdated],
            finished=item.id in self.finished(),
            has_changed=standing.has_changed,
            unread=standing.unread,
            seen=seen_in(item),
            others=self._others(item) if reveal else None,
        )

    def save(self, item: Item, submission: Submission) -> None:
        """The answers are on disk when this returns. Raises ValueError if they do not fit, and OSError."""
        # A tab can outlive its server, and the next one on that port may be another person's.
        if submission.annotator != self.annotator:
            raise ValueError(f"this viewer now labels as {self.annotator}; reload the page")
        answers = [Answer(answer.question, answer.value, answer.turn_id) for answer in submission.answers]
        self._answers.save(item, answers, submission.seen)

    def _find_finished(self, index_version: int, labels_version: str) -> frozenset[str]:
        own = [found for found in self._answers.store.label_sets() if found.annotator == self.annotator]
        return frozenset(covered_ids(placed_labels(self._index, own), self._answers.has_finished))

    def _others(self, item: Item) -> list[_OtherLabel]:
        """All labels but the annotator's own on this very item, with those on its session or its traces."""
        traces = {run.trace_id for run in item.run_tree if run.trace_id}
        related = [
            found
            for found in current_label_sets(self._folder)
            if found.item_id == item.id
            or item.session_id in possible_sessions(found.item_id)
            or trace_id_in(found.item_id) in traces
            if (found.item_id, found.annotator, found.store) != (item.id, self.annotator, "viewer")
        ]
        return [
            _OtherLabel(
                *(label.annotator, label.scheme, label.value, label.comment, label.turn_id, label.turn_number),
                stale=label.stale,
                given_on=None if placed.labels.item_id == item.id else placed.labels.item_id,
            )
            for placed in placed_labels(self._index, related)
            if placed.item_id == item.id
            for label in placed.labels.labels
        ]
