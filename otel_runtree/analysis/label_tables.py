"""Fills the index's temporary tables of labels, which filters and figures read. They hold no stale label."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Literal, NamedTuple, TypeAlias

from otel_runtree.analysis.index import Index
from otel_runtree.analysis.placing import Placed, placed_labels
from otel_runtree.analysis.rows import Row, storable
from otel_runtree.labels.current import FolderLabels, mode_history
from otel_runtree.labels.rows import JUDGES_STORE, Label, LabelSet
from otel_runtree.model.modes import YES
from otel_runtree.model.questions import Question, QuestionsError, load_questions, note_question
from otel_runtree.pipeline.signals.scores import label_is_bad, more_is_worse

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
    label_sets = FolderLabels(index.folders, problems.append).label_sets()
    by_item: defaultdict[str, list[Placed]] = defaultdict(list)
    for placed in placed_labels(index, label_sets):
        by_item[placed.item_id].append(placed)
    known = _Questions(label_sets, index.folders)
    rows: list[Row] = []
    part_rows: list[Row] = []
    stale_ids = set()
    for item_id, on_item in by_item.items():
        answers = _fresh_answers(item_id, on_item)
        rows += [known.row(item_id, label, answer) for answer in answers for label in answer.labels]
        if parts := next((placed.parts for placed in on_item if placed.part), ()):
            part_rows += [(item_id, _as_json(labels)) for labels in _labels_of_parts(answers, parts, known)]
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
    """One name is one annotator in every store and folder, and their latest answer counts.

    What they said on the item itself comes before what they said on its session.
    """
    answers: dict[tuple[_Answerer, str | None, str | None], _Answer] = {}

    def rank(answer: _Answer) -> tuple[bool, str]:
        return answer.given_on == item_id and answer.labels[0].turn_id is None, answer.labels[0].time or ""

    for _, label_set, part, _ in on_item:
        in_set: dict[tuple[_Answerer, str | None, str | None], _Answer] = {}
        for label in label_set.labels:
            if not label.stale:
                key = _answerer(label), label.turn_id, None if label.turn_id else part
                in_set.setdefault(key, _Answer([], label_set.item_id, key[2])).labels.append(label)
        answers |= {key: max(answer, answers.get(key, answer), key=rank) for key, answer in in_set.items()}
    return list(answers.values())


def _labels_of_parts(answers: Sequence[_Answer], parts: Sequence[str], known: _Questions) -> Iterator[list[Label]]:
    """The lists of labels by which a filter judges a session, and which it must all accept.

    There is one for each trace. Where an annotator has answered on both the trace and the session, there is one with
    each answer. A bad answer stands for all that its annotator said on that question.
    """
    on_turns = [label for answer in answers for label in answer.labels if label.turn_id]
    by_part: defaultdict[str | None, dict[_Answerer, _Answer]] = defaultdict(dict)
    worst: dict[_Answerer, _Answer] = {}
    for answer in (answer for answer in answers if answer.labels[0].turn_id is None):
        by_part[answer.part][answerer := _answerer(answer.labels[0])] = answer
        worst |= {answerer: answer} if any(map(known.is_bad, answer.labels)) else {}
    for part in parts:
        own, whole = by_part[part], by_part[None]
        for chosen in [whole | own] if whole.keys().isdisjoint(own) else [whole | own, own | whole]:
            yield [*on_turns, *(label for answer in (chosen | worst).values() for label in answer.labels)]


def _as_json(labels: Iterable[Label]) -> str:
    """The form of the column `labels` of the view `items`."""
    keys = ("question", "annotator", "store", "level")
    return json.dumps(
        [{key: getattr(label, key) for key in keys} | {"value": storable(label.value)} for label in labels]
    )


class _Questions:
    """What the labels and the folders say about each question."""

    def __init__(self, label_sets: Sequence[LabelSet], folders: Sequence[Path]) -> None:
        history = [change for folder in folders for change in mode_history(folder)]
        self._kinds, self._modes = _kinds(label_sets, folders), {change.target for change in history}
        self._last_merge = max((change.time for change in history if len(change.sources) > 1), default="")
        self._latest: defaultdict[str, dict[str, Label]] = defaultdict(dict)
        """By question, each judge's latest answer."""
        for label in (label for found in label_sets if found.store == JUDGES_STORE for label in found.labels):
            by_judge = self._latest[label.question]
            if (label.time or "") >= (by_judge.get(label.annotator, label).time or ""):
                by_judge[label.annotator] = label

    def is_bad(self, label: Label) -> bool:
        names_a_fault = label.question in self._modes or more_is_worse(label.question)
        return bool(label_is_bad(str(label.value))) or (names_a_fault and (label.value == YES or label.value is True))

    def row(self, item_id: str, label: Label, answer: _Answer) -> Row:
        title, has_earlier_prompt = label.question, False
        if label.store == JUDGES_STORE:
            # A judge's answers are listed apart, because a judge often labels every run and would outnumber the people.
            judges = self._latest[label.question]
            title += f" (judge {label.annotator})" if len(judges) > 1 else " (judge)"
            has_earlier_prompt = self._prompt_of(label) != self._prompt_of(judges[label.annotator])
        given = label.question, storable(label.value), label.annotator, label.store
        about = label.turn_id, label.agent, label.tool, answer.given_on, answer.part
        return item_id, *given, *about, title, self._kinds[label.question], has_earlier_prompt

    def _prompt_of(self, label: Label) -> str | None:
        """The answers to the parts of a merged mode had a prompt each, and count as those to one."""
        return None if label.question in self._modes and (label.time or "") <= self._last_merge else label.prompt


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
