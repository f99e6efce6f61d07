"""The list's parameters that choose runs by their labels. They read the index's tables, which hold no stale label.

Each value is a JSON array, because the name of a question, an answer or a judge may have any character in it.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

import msgspec

from otel_runtree.analysis.index import Index
from otel_runtree.analysis.sql_functions import commonest
from otel_runtree.labels.rows import JUDGES_STORE

AnswerValue: TypeAlias = str | int | float

BY_PEOPLE = f"store != '{JUDGES_STORE}'"
_FORMS: dict[str, object] = {
    "label": tuple[str, AnswerValue],  # The question and a person's answer.
    "unanswered": tuple[str],  # The question.
    "noted": tuple[()],
    "judged": tuple[str, AnswerValue, str],  # The question, the answer and the judge.
    "people_differ": tuple[str],  # The question.
    "judge_differs": tuple[str, AnswerValue | None, str],  # The question, the answer or null for any, and the judge.
}
LABEL_PARAMETERS = tuple(_FORMS)
PEOPLES_PARAMETERS = tuple(name for name in _FORMS if name != "judged")

_HAS_ANSWER = "question = json_extract(:{0}, '$[0]') AND value = json_extract(:{0}, '$[1]')"
_CONDITIONS = {
    "label": f"id IN (SELECT id FROM labels WHERE {BY_PEOPLE} AND {_HAS_ANSWER.format('label')})",
    "unanswered": f"id NOT IN (SELECT id FROM labels WHERE {BY_PEOPLE} "
    "AND question = json_extract(:unanswered, '$[0]'))",
    "noted": f"id IN (SELECT id FROM labels WHERE {BY_PEOPLE} AND kind = 'note')",
    "judged": f"id IN (SELECT id FROM labels WHERE NOT {BY_PEOPLE} AND {_HAS_ANSWER.format('judged')} "
    "AND annotator = json_extract(:judged, '$[2]') AND NOT has_earlier_prompt)",
}
# A judge was shown the right answers to its examples, so it is not compared with people on those.
# A verdict on a session is not compared with one on a trace.
_COMPARED = f"""
    SELECT id, question, turn_id, part, NOT {BY_PEOPLE}, annotator, value FROM labels
    WHERE kind NOT IN ('note', 'number') AND NOT has_earlier_prompt AND (turn_id NOT NULL OR given_on = id)
    AND id IN (SELECT id FROM labels WHERE {BY_PEOPLE})
    AND ({BY_PEOPLE} OR (question, annotator, id) NOT IN (SELECT question, judge, id FROM examples))
"""


class Disagreement(NamedTuple):
    item_id: str
    question: str
    judge: str | None
    """None if people differ among themselves."""
    answers: frozenset[AnswerValue]
    """The answers on the whole run that either the judge or most people gave, but not both."""


def label_condition(index: Index, query: Mapping[str, str]) -> tuple[str, dict[str, object]]:
    """SQL about a row of `copies`, and its values. Raises ValueError for a parameter of the wrong form."""
    conditions: list[str] = []
    values: dict[str, object] = {}
    for name in filter(query.get, _FORMS):
        try:
            parts = msgspec.json.decode(query[name], type=_FORMS[name])
        except msgspec.DecodeError:
            raise ValueError(f"The address has a filter that cannot be read: {name}.") from None
        if name in _CONDITIONS:
            conditions.append(_CONDITIONS[name])
            values[name] = query[name]
        else:
            conditions.append(f"id IN (SELECT value FROM json_each(:{name}))")
            values[name] = json.dumps(_disagreeing_ids(index, *parts))
    return " AND ".join(conditions) or "1", values


def disagreements(index: Index) -> Iterator[Disagreement]:
    """Answers are compared on each run or turn where both sides gave one. The boxes of one answer count as a set."""
    units: defaultdict[tuple[str, str, str | None, str | None], defaultdict[tuple[bool, str], set[AnswerValue]]]
    units = defaultdict(lambda: defaultdict(set))
    for item_id, question, turn_id, part, is_judge, annotator, value in index.query(_COMPARED):
        units[item_id, question, turn_id, part][is_judge, annotator].add(value)
    for (item_id, question, turn_id, part), given in units.items():
        by_people = [frozenset(answer) for (is_judge, _), answer in given.items() if not is_judge]
        if len(set(by_people)) > 1:
            yield Disagreement(item_id, question, None, frozenset())
        majority = commonest(by_people)
        for (is_judge, annotator), answer in given.items():
            if is_judge and majority is not None and answer != majority:
                yield Disagreement(item_id, question, annotator, frozenset() if turn_id or part else majority ^ answer)


def _disagreeing_ids(
    index: Index, question: str, answer: AnswerValue | None = None, judge: str | None = None
) -> list[str]:
    return [
        found.item_id
        for found in disagreements(index)
        if (found.question, found.judge) == (question, judge) and (answer is None or answer in found.answers)
    ]
