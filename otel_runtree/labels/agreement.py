"""How far annotators agree on each question, where they do not, and what most of them say.

A unit is what one answer is about: a run, or a turn. Someone who gave no answer on a unit is missing there, with one
exception: a box that they left unticked on a turn that they saw, in an item that they finished, is a "no". Stale labels
count as missing.

Krippendorff's alpha and Cohen's kappa are each 1 minus the ratio of the observed disagreement to that expected by
chance. Two names are at distance 1 if they differ, and two numbers at the square of their difference. A coefficient is
None where chance alone could give no disagreement, as when everyone always gave the same answer.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from statistics import fmean, pvariance
from typing import Any, Literal, NamedTuple, TypeAlias

from msgspec import Struct

from otel_runtree.labels.rows import Label, LabelSet, scale_point
from otel_runtree.model.questions import Question

Kind: TypeAlias = Literal["choice", "multiple", "scale", "text"]


class Unit(NamedTuple):
    """What one answer is about."""

    item_id: str
    turn_id: str | None


class AgreementRow(Struct, kw_only=True):
    """One row of `labels --agreement`."""

    kind: Literal["alpha", "kappa", "disagreement", "agreement"]
    scheme: str
    option: str | None = None
    annotators: list[str]
    value: Any
    """The coefficient, or the answer of more than half of the annotators. None where there is none."""
    units: int | None = None
    agreed: int | None = None
    metric: Literal["nominal", "interval"] | None = None
    votes: dict[str, Any] | None = None
    item_id: str | None = None
    turn: int | None = None
    turn_id: str | None = None
    text: str | None = None
    turn_number: int | None = None


_VotesByUnit: TypeAlias = dict[Unit, dict[str, Any]]
"""Each annotator's answer on each unit."""


def agreement(label_sets: Sequence[LabelSet], questions: Iterable[Question]) -> list[AgreementRow]:
    """`label_sets` must be joined to their items. If one annotator answered in several stores, the last one counts."""
    questions_by_name = {question.name: question for question in questions}
    answers: defaultdict[tuple[str, str | None], dict[tuple[Unit, str], list[Any]]] = defaultdict(dict)
    label_of_unit: dict[Unit, Label] = {}
    for label_set in label_sets:
        by_question: defaultdict[tuple[str, str | None, Unit], list[Any]] = defaultdict(list)
        for label in label_set.labels:
            if not (label.replayed or label.stale):
                label_of_unit[unit := Unit(label_set.item_id, label.turn_id)] = label
                by_question[label.scheme, label.option, unit].append(label.value)
        for (scheme, option, unit), values in by_question.items():
            answers[scheme, option][unit, label_set.annotator] = values
    rows: list[AgreementRow] = []
    order = {name: position for position, name in enumerate(questions_by_name)}
    for scheme, sub_question in sorted(answers, key=lambda key: (order.get(key[0], len(order)), key[0], key[1] or "")):
        question, question_answers = questions_by_name.get(scheme), answers[scheme, sub_question]
        kind = question.type if question else _infer_kind(question_answers.values())
        votes_by_unit: _VotesByUnit = defaultdict(dict)
        for (unit, annotator), values in question_answers.items():
            votes_by_unit[unit][annotator] = _comparable(values, kind)
        if question and kind == "multiple":
            for unit, annotator in _finished_units(label_sets, question, set(votes_by_unit)):
                votes_by_unit[unit].setdefault(annotator, frozenset())
        if kind != "text":
            shared = {unit: votes for unit, votes in votes_by_unit.items() if len(votes) > 1}
            rows += _question_rows(scheme, sub_question, kind, shared, label_of_unit)
    return rows


def _infer_kind(answers: Iterable[list[Any]]) -> Kind:
    """The type of a question that is known only by its answers, such as a judge's own score."""
    answers = list(answers)
    if any(len(values) > 1 for values in answers):
        return "multiple"
    return "scale" if all(type(values[0]) in (int, float) for values in answers) else "choice"


def _comparable(values: list[Any], kind: Kind) -> Hashable:
    if kind == "multiple":
        return frozenset(map(str, values))
    value = scale_point(values[-1]) if kind == "scale" else values[-1]
    return value if isinstance(value, Hashable) else str(value)


def _finished_units(
    label_sets: Iterable[LabelSet], question: Question, ticked: set[Unit]
) -> Iterator[tuple[Unit, str]]:
    """The units on which the question was put to someone who then finished the item, each with that annotator."""
    for label_set in label_sets:
        for turn_id, is_asked in label_set.read.get(question.name, {}).items():
            # If the item is gone or the turn has become an aside, only a tick shows that the question was asked there.
            if (unit := Unit(label_set.item_id, turn_id)) in ticked or is_asked:
                yield unit, label_set.annotator


def _question_rows(
    scheme: str, sub_question: str | None, kind: Kind, votes_by_unit: _VotesByUnit, label_of_unit: Mapping[Unit, Label]
) -> Iterator[AgreementRow]:
    is_numeric = kind == "scale" and all(
        type(value) in (int, float) and math.isfinite(value)
        for votes in votes_by_unit.values()
        for value in votes.values()
    )
    yield from _coefficients(scheme, sub_question, list(votes_by_unit.values()), is_numeric)
    if kind == "multiple":
        options = {option for votes in votes_by_unit.values() for ticked in votes.values() for option in ticked}
        for option in sorted(options):
            is_ticked = [{name: option in ticked for name, ticked in votes.items()} for votes in votes_by_unit.values()]
            yield from _coefficients(scheme, option, is_ticked, is_numeric=False)
    # A unit on which nobody ticked anything counts in the coefficients, but gets no row of its own.
    listed = [unit for unit, votes in votes_by_unit.items() if kind != "multiple" or any(votes.values())]
    for unit in sorted(listed, key=lambda unit: (unit.item_id, label_of_unit[unit].turn or 0)):
        votes, label = dict(sorted(votes_by_unit[unit].items())), label_of_unit[unit]
        yield AgreementRow(
            kind="agreement" if len(set(votes.values())) == 1 else "disagreement",
            scheme=scheme,
            option=sub_question,
            annotators=list(votes),
            value=_majority(list(votes.values()), kind),
            votes={name: sorted(vote) if kind == "multiple" else vote for name, vote in votes.items()},
            item_id=unit.item_id,
            turn=label.turn,
            turn_id=unit.turn_id,
            text=label.task if unit.turn_id is None else label.text,
            turn_number=label.turn_number,
        )


def _coefficients(
    scheme: str, option: str | None, units: Sequence[Mapping[str, Any]], is_numeric: bool
) -> Iterator[AgreementRow]:
    def row(
        kind: Literal["alpha", "kappa"], names: Iterable[str], unit_values: Sequence[Sequence[Any]], value: float | None
    ) -> AgreementRow:
        return AgreementRow(
            kind=kind,
            scheme=scheme,
            option=option,
            annotators=sorted(names),
            value=value,
            units=len(unit_values),
            agreed=sum(len(set(values)) == 1 for values in unit_values),
            metric="interval" if is_numeric else "nominal",
        )

    values = [list(votes.values()) for votes in units]
    yield row("alpha", {name for votes in units for name in votes}, values, krippendorff_alpha(values, is_numeric))
    pairs: defaultdict[tuple[str, str], list[tuple[Any, Any]]] = defaultdict(list)
    for votes in units:
        for first, second in combinations(sorted(votes), 2):
            pairs[first, second].append((votes[first], votes[second]))
    for names, both in sorted(pairs.items()):
        yield row("kappa", names, both, cohen_kappa(both, is_numeric))


def _majority(votes: Sequence[Any], kind: Kind) -> Any:
    counts = Counter(option for ticked in votes for option in ticked) if kind == "multiple" else Counter(votes)
    winners = [value for value, count in counts.items() if 2 * count > len(votes)]
    return sorted(winners) if kind == "multiple" else next(iter(winners), None)


def krippendorff_alpha(units: Iterable[Sequence[Any]], is_numeric: bool) -> float | None:
    """Each unit lists the values that it was given, in any order. A unit with fewer than two is left out."""
    paired = [values for values in units if len(values) > 1]
    paired = _rescaled(paired) if is_numeric else paired
    all_values = [value for values in paired for value in values]
    if len(set(all_values)) < 2:
        return None
    observed = sum(_distance_sum(values, values, is_numeric) / (len(values) - 1) for values in paired)
    return 1 - observed * (len(all_values) - 1) / _distance_sum(all_values, all_values, is_numeric)


def cohen_kappa(pairs: Sequence[Sequence[Any]], is_numeric: bool) -> float | None:
    """For numbers this is kappa with quadratic weights."""
    pairs = _rescaled(pairs) if is_numeric else pairs
    firsts, seconds = [first for first, _ in pairs], [second for _, second in pairs]
    if len({*firsts, *seconds}) < 2:
        return None
    observed: float = sum((first - second) ** 2 if is_numeric else first != second for first, second in pairs)
    return 1 - observed * len(pairs) / _distance_sum(firsts, seconds, is_numeric)


def _rescaled(units: Sequence[Sequence[float]]) -> list[Sequence[float]]:
    """Scale the values to below 1, so that their squares fit a float. Dividing by a power of two changes no ratio."""
    _, exponent = math.frexp(max((abs(value) for values in units for value in values), default=0))
    return [[math.ldexp(value, -exponent) for value in values] for values in units]


def _distance_sum(firsts: Sequence[Any], seconds: Sequence[Any], is_numeric: bool) -> float:
    """The sum of the distances from each of `firsts` to each of `seconds`, in linear time."""
    if is_numeric:
        mean_square: float = pvariance(firsts) + pvariance(seconds) + (fmean(firsts) - fmean(seconds)) ** 2
        return len(firsts) * len(seconds) * mean_square
    counts = Counter(seconds)
    return len(firsts) * len(seconds) - sum(counts[value] for value in firsts)
