"""Reads and saves one annotator's labels for the page."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec import Struct

from otel_runtree.labels.current import current_labels, labels_version
from otel_runtree.labels.rows import turn_ids
from otel_runtree.labels.store import Answer, LabelStore
from otel_runtree.model.item import Item
from otel_runtree.model.questions import BindingNames, Question, Value, turn_questions


class GivenAnswer(Struct, forbid_unknown_fields=True):
    question: str
    value: Value
    turn_id: str | None = None


class Submission(Struct, forbid_unknown_fields=True):
    """What the page sends when the annotator is done with a run: the answers that they changed."""

    id: str
    annotator: str
    answers: list[GivenAnswer]


class _OtherLabel(Struct):
    annotator: str
    question: str
    value: object
    comment: str | None
    turn_id: str | None
    turn: int | None
    """The turn's number on the screen."""


class RunLabels(Struct):
    asked: dict[str, list[str]]
    """The names of the questions on each turn, by turn id."""
    mine: list[GivenAnswer]
    finished: bool
    others: list[_OtherLabel] | None
    """None until the annotator asks to see them."""


class Labelling:
    def __init__(self, folder: Path, annotator: str, questions: Sequence[Question]) -> None:
        self.annotator, self.questions = annotator, questions
        self._folder, self._store = folder, LabelStore(folder)

    @property
    def version(self) -> str:
        return labels_version(self._folder)

    def finished(self) -> frozenset[str]:
        return frozenset(self._store.finished(self.annotator, self.questions))

    def binding_warnings(self, items: Iterable[Item]) -> list[str]:
        """The names in the questions' bindings that no item has. It reads only until it has seen them all."""
        names, warnings = BindingNames(), []
        for item in items:
            names.add(item)
            if not (warnings := list(names.warnings(self.questions))):
                break
        return warnings

    def of_run(self, item: Item, *, reveal: bool) -> RunLabels:
        mine = self._store.answers(self.annotator, item.id)
        asked = turn_questions(self.questions, item, {(answer.question, answer.turn_id) for answer in mine})
        return RunLabels(
            asked={turn_id: [question.name for question in questions] for turn_id, questions in asked.items()},
            mine=[GivenAnswer(answer.question, answer.value, answer.turn_id) for answer in mine],
            finished=item.id in self.finished(),
            others=self._others(item) if reveal else None,
        )

    def save(self, item: Item, submission: Submission) -> None:
        """The answers are on disk when this returns. Raises ValueError if they do not fit, and OSError."""
        # A tab can outlive its server, and the next one on that port may be another person's.
        if submission.annotator != self.annotator:
            raise ValueError(f"this viewer now labels as {self.annotator}; reload the page")
        answers = [Answer(answer.question, answer.value, answer.turn_id) for answer in submission.answers]
        self._store.save(self.annotator, item, answers, self.questions, finish=True)

    def _others(self, item: Item) -> list[_OtherLabel]:
        numbers: dict[str | None, int] = {turn_id: position + 1 for position, turn_id in enumerate(turn_ids(item))}
        return [
            _OtherLabel(
                label.annotator, label.scheme, label.value, label.comment, label.turn_id, numbers.get(label.turn_id)
            )
            for label in current_labels(self._folder)
            if label.item_id == item.id and (label.annotator, label.store) != (self.annotator, "viewer")
        ]
