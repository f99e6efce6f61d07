"""Chooses the labelled runs that a judge is shown as examples."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

from otel_runtree.analysis.draws import drawn_runs, in_random_order
from otel_runtree.analysis.index import Index
from otel_runtree.analysis.judge.prompt import Example
from otel_runtree.labels.rows import JUDGES_STORE
from otel_runtree.model.questions import Question
from otel_runtree.pipeline.privacy.redact import Redactor

_BY_PEOPLE = "SELECT id, value FROM labels WHERE store != :judges AND given_on = id AND turn_id IS NULL"


def choose_examples(index: Index, question: Question, judge: str, count: int, redactor: Redactor) -> list[Example]:
    """Up to `count` runs on which people agree, with equally many for each answer. Their notes are the reasons.

    A judge keeps the examples that it has, since others would make a new prompt, and every run would be asked again.
    Runs that were drawn at random are left for the corrected rate.
    """
    names = {"judges": JUDGES_STORE, "question": question.name, "judge": judge}
    answers: defaultdict[str, set[Any]] = defaultdict(set)
    for item_id, value in index.query(f"{_BY_PEOPLE} AND question = :question", names):
        answers[item_id].add(value)
    agreed = {key: value for key, (value, *others) in answers.items() if not others and question.fits(value)}
    earlier = {
        key for [key] in index.query("SELECT id FROM examples WHERE question = :question AND judge = :judge", names)
    }
    drawn = set[str]().union(*drawn_runs(index).values()) - earlier
    ranks, seen = {}, Counter[object]()
    # The end of the random order is the part that later draws are least likely to reach.
    for item_id in reversed(in_random_order(0, agreed.keys() - drawn)):
        seen[agreed[item_id]] += 1
        ranks[item_id] = item_id not in earlier, seen[agreed[item_id]]
    notes = dict(index.query(f"{_BY_PEOPLE} AND kind = 'note'", names))
    chosen = sorted(sorted(ranks, key=ranks.__getitem__)[:count])
    return [
        Example(item, agreed[key], redactor.text(notes.get(key, "")))
        for key in chosen
        if (item := index.current_item(key))
    ]
