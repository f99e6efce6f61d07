"""What people and judges have said of some runs, for the overview and for the choice of a filter."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import TypeAlias

from msgspec import Struct

from otel_runtree.analysis.index import Index, number_in
from otel_runtree.analysis.judge_rates import JudgeRate, Share, judge_rates
from otel_runtree.viewer.label_filters import BY_PEOPLE, AnswerValue, disagreements
from otel_runtree.viewer.queries import IN_LISTED

DrawCommand: TypeAlias = Callable[[JudgeRate, int], str]
"""Gives the `select` command that draws the labels that a rate lacks, when there are this many runs in all."""

_LISTED_IDS = f"SELECT id FROM copies WHERE number {IN_LISTED}"
_OF_LISTED = f"FROM labels WHERE +id IN ({_LISTED_IDS})"
_JUDGE = f"CASE WHEN {BY_PEOPLE} THEN NULL ELSE annotator END AS judge"
# Free text and measurements have as many values as answers, so they are not counted by value.
_COUNTED = f"{_OF_LISTED} AND kind NOT IN ('note', 'number') AND NOT has_earlier_prompt"
_ANSWERED = f"SELECT question, {_JUDGE}, count(DISTINCT id) {_COUNTED} GROUP BY question, judge"
_ANSWERS = (
    f"SELECT question, {_JUDGE}, value, count(DISTINCT id) AS runs {_COUNTED} AND value NOT NULL "
    "GROUP BY question, judge, value ORDER BY CASE kind WHEN 'point' THEN value ELSE -runs END, value"
)
_NOTED = f"SELECT count(DISTINCT id) {_OF_LISTED} AND {BY_PEOPLE} AND kind = 'note'"


class _Answers(Struct):
    """The answers of all people, or of one judge, to one question. Every count is of runs."""

    question: str
    judge: str | None
    answered: int
    answers: list[tuple[AnswerValue, int]]
    disagreements: int
    """For people, the runs on which they differ among themselves. For a judge, those on which it differs from them."""


class LabelCounts(Struct):
    runs: int
    noted: int
    questions: list[_Answers]


class Rate(Struct):
    """The fields are those of `JudgeRate`, with counts in place of ids."""

    question: str
    judge: str
    answer: AnswerValue
    runs: int
    raw: float
    corrected: Share | None
    labels_needed: int | None
    draw_command: str | None
    true_positive_rate: Share | None
    true_negative_rate: Share | None
    disagreements: int


class LabelFigures(Struct):
    counts: LabelCounts
    rates: list[Rate]
    is_chosen_by_labels: bool
    """True if people's labels decide which runs are listed. Those are no random sample, so no rate is corrected."""


def label_counts(index: Index, numbers: Sequence[int], asked: Sequence[str] = ()) -> LabelCounts:
    """Of the items with these numbers. The questions in `asked` are there even if nobody has answered them."""
    values = {"listed": json.dumps(list(numbers))}
    answers = defaultdict(list)
    for question, judge, value, runs in index.query(_ANSWERS, values):
        answers[question, judge].append((value, runs))
    differing = {(found.question, found.judge, found.item_id) for found in disagreements(index)}
    listed = {item_id for [item_id] in index.query(_LISTED_IDS, values)} if differing else ()
    differences = Counter((question, judge) for question, judge, item_id in differing if item_id in listed)
    answered: dict[tuple[str, str | None], int] = {(question, None): 0 for question in asked}
    answered |= {(question, judge): runs for question, judge, runs in index.query(_ANSWERED, values)}
    [[noted]] = index.query(_NOTED, values)
    questions = [_Answers(*key, runs, answers[key], differences[key]) for key, runs in answered.items()]
    return LabelCounts(len(numbers), noted, questions)


def label_figures(
    index: Index, numbers: Sequence[int], draw_command: DrawCommand | None, *, is_chosen_by_labels: bool
) -> LabelFigures:
    rates = []
    for rate in judge_rates(index, number_in(list(numbers)), is_chosen_by_labels=is_chosen_by_labels):
        rates.append(
            Rate(
                *(rate.question, rate.judge, rate.answer, rate.runs, rate.raw, rate.corrected, rate.labels_needed),
                draw_command=draw_command(rate, len(numbers)) if rate.labels_needed and draw_command else None,
                true_positive_rate=rate.true_positive_rate,
                true_negative_rate=rate.true_negative_rate,
                disagreements=len(rate.disagreements),
            )
        )
    return LabelFigures(label_counts(index, numbers), rates, is_chosen_by_labels)
