"""How far annotators agree on each question, where they do not, and what most of them say.

A unit is what one answer is about: a run, or a turn. Someone who gave no answer on a unit is missing there, with one
exception: a box that they left unticked on an item that they finished is a "no".
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from otel_runtree.labels.coefficients import cohen_kappa, krippendorff_alpha
from otel_runtree.labels.current import Unit, unit_of
from otel_runtree.labels.rows import Label, Viewing, scale_point, turn_ids
from otel_runtree.model.questions import Question, turn_questions

Kind: TypeAlias = Literal["choice", "multiple", "scale", "text"]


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


_Table: TypeAlias = dict[Unit, dict[str, Any]]
"""Each annotator's answer on each unit."""


def agreement(viewings: Sequence[Viewing], questions: Iterable[Question]) -> list[AgreementRow]:
    """`viewings` are joined to their items. Where one name answered a unit in several stores, the last counts."""
    known = {question.name: question for question in questions}
    answers: defaultdict[tuple[str, str | None], dict[tuple[Unit, str], list[Any]]] = defaultdict(dict)
    examples: dict[Unit, Label] = {}
    for viewing in viewings:
        given: defaultdict[tuple[str, str | None, Unit], list[Any]] = defaultdict(list)
        for label in viewing.labels:
            if not label.replayed:
                examples[unit := unit_of(viewing, label.turn_id)] = label
                given[label.scheme, label.option, unit].append(label.value)
        for (scheme, option, unit), values in given.items():
            answers[scheme, option][unit, viewing.annotator] = values
    rows: list[AgreementRow] = []
    order = {name: position for position, name in enumerate(known)}
    for scheme, part in sorted(answers, key=lambda key: (order.get(key[0], len(order)), key[0], key[1] or "")):
        question, given_values = known.get(scheme), answers[scheme, part]
        kind = question.type if question else _kind_of(given_values.values())
        table: _Table = defaultdict(dict)
        for (unit, annotator), values in given_values.items():
            table[unit][annotator] = _comparable(values, kind)
        if question and kind == "multiple":
            for unit, annotator in _finished_units(viewings, question, set(table)):
                table[unit].setdefault(annotator, frozenset())
        if kind != "text":
            shared = {unit: votes for unit, votes in table.items() if len(votes) > 1}
            rows += _question_rows(scheme, part, kind, shared, examples)
    return rows


def _kind_of(answers: Iterable[list[Any]]) -> Kind:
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


def _finished_units(viewings: Iterable[Viewing], question: Question, ticked: set[Unit]) -> Iterator[tuple[Unit, str]]:
    """The units on which the question was put to someone who then finished the item, each with that annotator."""
    for viewing in viewings:
        if not (viewing.finished and question.name in viewing.finished.questions):
            continue
        if question.turns is None:
            yield unit_of(viewing, None), viewing.annotator
            continue
        asked = turn_questions([question], viewing.item) if viewing.item else {}
        present = set(turn_ids(viewing.item) if viewing.item else ())
        for turn_id in viewing.finished.turns:
            unit = unit_of(viewing, turn_id)
            # Of a turn that is gone, only someone's tick still shows that the question was asked there.
            if turn_id in asked or (turn_id not in present and unit in ticked):
                yield unit, viewing.annotator


def _question_rows(
    scheme: str, part: str | None, kind: Kind, table: _Table, examples: Mapping[Unit, Label]
) -> Iterator[AgreementRow]:
    is_numeric = kind == "scale" and all(
        type(value) in (int, float) and math.isfinite(value) for votes in table.values() for value in votes.values()
    )
    yield from _coefficients(scheme, part, list(table.values()), is_numeric)
    if kind == "multiple":
        for option in sorted({option for votes in table.values() for ticked in votes.values() for option in ticked}):
            is_ticked = [{name: option in ticked for name, ticked in votes.items()} for votes in table.values()]
            yield from _coefficients(scheme, option, is_ticked, is_numeric=False)
    # A unit on which nobody ticked anything counts above, and has no row of its own.
    listed = [unit for unit, votes in table.items() if kind != "multiple" or any(votes.values())]
    for unit in sorted(listed, key=lambda unit: (unit.item_id, examples[unit].turn or 0)):
        votes, example = dict(sorted(table[unit].items())), examples[unit]
        yield AgreementRow(
            kind="agreement" if len(set(votes.values())) == 1 else "disagreement",
            scheme=scheme,
            option=part,
            annotators=list(votes),
            value=_majority(list(votes.values()), kind),
            votes={name: sorted(vote) if kind == "multiple" else vote for name, vote in votes.items()},
            item_id=unit.item_id,
            turn=example.turn,
            turn_id=unit.turn_id,
            text=example.task if unit.turn_id is None else example.text,
        )


def _coefficients(
    scheme: str, option: str | None, units: Sequence[Mapping[str, Any]], is_numeric: bool
) -> Iterator[AgreementRow]:
    def row(
        kind: Literal["alpha", "kappa"], names: Iterable[str], some: Sequence[Sequence[Any]], value: float | None
    ) -> AgreementRow:
        return AgreementRow(
            kind=kind,
            scheme=scheme,
            option=option,
            annotators=sorted(names),
            value=value,
            units=len(some),
            agreed=sum(len(set(values)) == 1 for values in some),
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
