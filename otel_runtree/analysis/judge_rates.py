"""How often a judge gives an answer, how far it agrees with people, and the rate once its errors are corrected."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from otel_runtree.analysis import intervals
from otel_runtree.analysis.draws import Draws, drawn_from, drawn_runs, in_random_order, random_sample
from otel_runtree.analysis.groups import key_of
from otel_runtree.analysis.index import Index
from otel_runtree.analysis.sql_functions import commonest
from otel_runtree.labels.rows import JUDGES_STORE
from otel_runtree.pipeline.signals.scores import label_is_bad

MIN_SAMPLE = 30
"""With fewer random labels than this, the corrected rate's interval covers the truth too seldom."""

_NO = ("no", "false", "0")


class Share(Struct):
    """A share with its 95% interval."""

    value: float
    low: float
    high: float
    of: int
    """How many of people's labels it rests on."""


class JudgeRate(Struct):
    """One judge's rate of one answer. That answer is the positive class."""

    question: str
    judge: str
    group: str | None
    answer: Any
    runs: int
    """How many runs the judge has answered. The rates are about those."""
    raw: float
    corrected: Share | None
    labels_needed: int | None
    """How many more random labels the corrected rate needs. None if no number of them would give it."""
    true_positive_rate: Share | None
    true_negative_rate: Share | None
    disagreements: list[str]
    """The ids of the runs on which people and the judge differ on whether this is the answer."""


def judge_rates(
    index: Index, condition: str, by: str | None = None, *, is_chosen_by_labels: bool = False
) -> list[JudgeRate]:
    """The rates among the runs that meet the condition, or in each group of them, for each single choice.

    Runs that were chosen by people's labels are no random sample, so their rate is not corrected.
    """
    key, parameter = ("NULL", "") if by is None else key_of(index, by)
    by_people: defaultdict[tuple[str, str], list[Any]] = defaultdict(list)
    by_judges: defaultdict[tuple[str, str, str | None], dict[str, Any]] = defaultdict(dict)
    answers: defaultdict[str, set[Any]] = defaultdict(set)
    # The judge was shown the right answers to its examples, so they would flatter it.
    examples = set(index.query("SELECT question, judge, id FROM examples"))
    # A label on a whole session is not the truth about each of its traces, nor the reverse.
    # Without the unary `+`, SQLite would try each number that the condition lists for each label.
    for group, question, store, annotator, item_id, value in index.query(
        f"SELECT {key}, question, store, annotator, id, value FROM labels CROSS JOIN items USING (id) "
        f"WHERE kind = 'option' AND turn_id IS NULL AND given_on = id AND NOT has_earlier_prompt AND +({condition})",
        {"by": parameter},
    ):
        answers[question].add(value)
        if store != JUDGES_STORE:
            by_people[question, item_id].append(value)
        elif (question, annotator, item_id) not in examples:
            by_judges[question, annotator, group][item_id] = value
    rates: list[JudgeRate] = []
    drawn = drawn_runs(index) if by_judges else {}
    for names in sorted(by_judges, key=lambda names: [str(name) for name in names]):
        question, judged = names[0], by_judges[names]
        majorities = {key: commonest(by_people[question, key]) for key in judged if (question, key) in by_people}
        truth = {item_id: value for item_id, value in majorities.items() if value is not None}
        rates += _rates(names, _positive_answers(answers[question]), judged, truth, drawn)
    return [replace(rate, corrected=None, labels_needed=None) for rate in rates] if is_chosen_by_labels else rates


def _rates(
    names: tuple[str, str, str | None],
    answers: list[Any],
    judged: Mapping[str, Any],
    truth: Mapping[str, Any],
    draws: Draws,
) -> Iterator[JudgeRate]:
    drawn = drawn_from(judged, draws)
    sample = random_sample(judged, truth, drawn)
    needed = 0 if len(sample) >= MIN_SAMPLE else _labels_needed(judged, truth, drawn)
    for answer in answers:
        pairs = {item_id: (value == answer, judged[item_id] == answer) for item_id, value in truth.items()}
        positives = sum(value == answer for value in judged.values())
        corrected = None
        if len(sample) >= MIN_SAMPLE:
            in_sample = [pairs[item_id] for item_id in sorted(sample)]
            others = positives - sum(said for _, said in in_sample), len(judged) - len(sample)
            corrected = Share(*intervals.prediction_powered_rate(in_sample, *others), len(sample))
        yield JudgeRate(
            *(*names, answer, len(judged), positives / len(judged), corrected, needed),
            true_positive_rate=_share([said for is_true, said in pairs.values() if is_true]),
            true_negative_rate=_share([not said for is_true, said in pairs.values() if not is_true]),
            disagreements=sorted(item_id for item_id, (is_true, said) in pairs.items() if is_true != said),
        )


def _labels_needed(runs: Collection[str], labelled: Collection[str], drawn: Mapping[int, set[str]]) -> int | None:
    """How many runs `select` must draw with its default seed for the sample to be large enough."""
    order = in_random_order(0, runs)
    # The sample ends on a drawn run, so if the last one that it needs was labelled for another reason, it goes further.
    ends = (
        at for at in range(MIN_SAMPLE - 1, len(order)) if order[at] not in labelled or order[at] in drawn.get(0, ())
    )
    end = next(ends, None)
    return None if end is None else sum(item_id not in labelled for item_id in order[: end + 1])


def _positive_answers(answers: set[Any]) -> list[Any]:
    """The answers whose rate is of interest, which are all but a plainly good one or a plain no."""
    ordered = sorted(answers, key=str)
    wanted = [answer for answer in ordered if label_is_bad(str(answer)) is not False and str(answer).lower() not in _NO]
    return wanted or ordered


def _share(hits: list[bool]) -> Share | None:
    if not hits:
        return None
    rate = sum(hits) / len(hits)
    low, high = intervals.wilson(rate, len(hits))
    return Share(rate, max(low, 0), min(high, 1), len(hits))
