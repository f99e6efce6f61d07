"""Fills the index's temporary tables of labels, which filters and figures read. They hold no stale label."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Literal, NamedTuple, TypeAlias

from otel_runtree.analysis.index import Index
from otel_runtree.analysis.placing import Placed, placed_labels
from otel_runtree.analysis.rows import Row, storable
from otel_runtree.labels.current import label_sets_of_folders
from otel_runtree.labels.rows import JUDGES_STORE, Label, LabelSet
from otel_runtree.model.questions import Question, QuestionsError, load_questions, note_question
from otel_runtree.pipeline.signals.scores import label_is_bad

Kind: TypeAlias = Literal["option", "box", "point", "number", "note"]
"""The option of a single choice, the boxes of a multiple one and the points of a scale are counted. Other numbers are
averaged. Notes are free text, which is no measure.
"""
_KINDS: dict[str, Kind] = {"choice": "option", "multiple": "box", "scale": "point", "text": "note"}

# No scale has more points than this, and a question that is known only by its answers seldom has more options.
_MOST_OPTIONS = 9
# An answer of more words than this is a remark, and not the name of an option.
_MOST_WORDS_IN_OPTION = 4


class _Answer(NamedTuple):
    """One annotator's fresh answer on an item: a label, or a label for each ticked box."""

    labels: list[Label]
    given_on: str
    part: str | None


_Answerer: TypeAlias = tuple[str, bool, str]
"""The annotator, whether that is a judge, and the question."""


class LoadedLabels(NamedTuple):
    stale_ids: set[str]
    """The items that have a stale label, which its annotator has not given again."""
    problems: list[str]


def load_labels(index: Index) -> LoadedLabels:
    """Read the label stores beside the index's paths."""
    problems: list[object] = []
    label_sets = label_sets_of_folders(index.folders, problems.append)
    by_item: defaultdict[str, list[Placed]] = defaultdict(list)
    for placed in placed_labels(index, label_sets):
        by_item[placed.item_id].append(placed)
    kinds = _kinds(label_sets, index.folders)
    judges: defaultdict[str, set[str]] = defaultdict(set)
    for label in (label for found in label_sets if found.store == JUDGES_STORE for label in found.labels):
        judges[label.question].add(label.annotator)
    rows: list[Row] = []
    part_rows: list[Row] = []
    stale_ids = set()
    for item_id, on_item in by_item.items():
        answers = _fresh_answers(item_id, on_item)
        rows += [_row(item_id, label, answer, kinds, judges) for answer in answers for label in answer.labels]
        if parts := next((placed.parts for placed in on_item if placed.part), ()):
            part_rows += [(item_id, _as_json(_labels_of_part(answers, part))) for part in parts]
        renewed = {(_answerer(answer.labels[0]), answer.labels[0].turn_id) for answer in answers}
        stale = (label for placed in on_item for label in placed.labels.labels if label.stale)
        if any((_answerer(label), label.turn_id) not in renewed for label in stale):
            stale_ids.add(item_id)
    examples = {
        (question, found.annotator, item_id)
        for found in label_sets
        for question, item_ids in found.examples.items()
        for item_id in item_ids
    }
    index.set_labels({"labels": rows, "part_labels": part_rows, "examples": list(examples)})
    return LoadedLabels(stale_ids, list(map(str, problems)))


def _answerer(label: Label) -> _Answerer:
    return label.annotator, label.store == JUDGES_STORE, label.question


def _fresh_answers(item_id: str, on_item: Sequence[Placed]) -> list[_Answer]:
    """One name is one annotator in every store. What they said on the item itself comes before anything else."""
    answers: dict[tuple[_Answerer, str | None, str | None], _Answer] = {}
    for _, label_set, part, _ in sorted(on_item, key=lambda placed: placed.labels.item_id == item_id):
        in_set: dict[tuple[_Answerer, str | None, str | None], _Answer] = {}
        for label in label_set.labels:
            if not label.stale:
                key = _answerer(label), label.turn_id, None if label.turn_id else part
                in_set.setdefault(key, _Answer([], label_set.item_id, key[2])).labels.append(label)
        answers |= in_set
    return [
        answer
        for (answerer, turn_id, part), answer in answers.items()
        if part is None or (answerer, turn_id, None) not in answers
    ]


def _labels_of_part(answers: Sequence[_Answer], part: str) -> Iterator[Label]:
    """The labels by which a filter judges one trace of a session. A bad answer on any trace stands for them all."""
    worst = {
        _answerer(answer.labels[0]): answer
        for answer in answers
        if answer.part and any(label_is_bad(str(label.value)) for label in answer.labels)
    }
    for answer in answers:
        bad = worst.get(_answerer(answer.labels[0]))
        if answer.part is None or (answer is bad if bad else answer.part == part):
            yield from answer.labels


def _as_json(labels: Iterable[Label]) -> str:
    """The form of the column `labels` of the view `items`."""
    keys = ("question", "annotator", "store", "level")
    return json.dumps(
        [{key: getattr(label, key) for key in keys} | {"value": storable(label.value)} for label in labels]
    )


def _row(item_id: str, label: Label, answer: _Answer, kinds: Mapping[str, Kind], judges: Mapping[str, set[str]]) -> Row:
    # A judge's answers are listed apart, because a judge often labels every run and would outnumber the people.
    title = label.question
    if label.store == JUDGES_STORE:
        title += f" (judge {label.annotator})" if len(judges[label.question]) > 1 else " (judge)"
    given = label.question, storable(label.value), label.annotator, label.store
    return (
        item_id,
        *given,
        label.turn_id,
        label.agent,
        label.tool,
        answer.given_on,
        answer.part,
        title,
        kinds[label.question],
    )


def _kinds(label_sets: Iterable[LabelSet], folders: Iterable[Path]) -> dict[str, Kind]:
    questions: list[Question] = []
    for folder in folders:
        # The commands that ask the questions report a mistake in their file. Here the answers can speak for themselves.
        with suppress(QuestionsError):
            questions += load_questions(folder)
    types = {question.name: question.type for question in questions}
    values: defaultdict[str, Counter[object]] = defaultdict(Counter)
    several: set[str] = set()
    for label_set in label_sets:
        answers = set()
        for label in label_set.labels:
            values[label.question][storable(label.value)] += 1
            several.update([label.question] if (label.question, label.turn_id) in answers else ())
            answers.add((label.question, label.turn_id))
    # A judge's own question may have the name of the built-in one, and then its numbers are still a measure.
    note = note_question(questions).name
    if all(isinstance(value, str) for value in values.get(note, ())):
        types[note] = "text"
    return {
        question: _KINDS[types[question]] if question in types else "box" if question in several else _kind_of(counts)
        for question, counts in values.items()
    }


def _kind_of(counts: Counter[object]) -> Kind:
    """The kind of a question that is known only by how often each answer was given, such as a judge's own."""
    if all(type(value) in (int, float) for value in counts):
        is_scale = len(counts) <= _MOST_OPTIONS and all(type(value) is int for value in counts)
        return "point" if is_scale else "number"
    unrepeated = [str(value) for value, count in counts.items() if count == 1]
    if 2 * len(unrepeated) <= len(counts):
        return "option"
    is_wordy = median(len(text.split()) for text in unrepeated) > _MOST_WORDS_IN_OPTION
    return "note" if is_wordy or len(unrepeated) > _MOST_OPTIONS else "option"
