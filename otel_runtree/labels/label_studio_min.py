"""Turns a row of Label Studio's JSON-MIN export back into a task of its JSON export.

A row is one annotation: the task's data, a key for each control that was answered, and who answered when. A result with
a single choice or text is shortened to that alone, so one that was on a turn no longer says on which.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from otel_runtree.model.jsontext import Row
from otel_runtree.model.questions import Question
from otel_runtree.sinks.label_studio.config import DATA_KEYS

_ANNOTATION_KEYS = frozenset(("annotator", "annotation_id", "created_at", "updated_at", "lead_time"))
_OWN_KEYS = _ANNOTATION_KEYS | DATA_KEYS | {"id", "agreement"}
_USE_JSON = "import the JSON export or the project's address instead"


def is_min_row(record: Any) -> bool:
    return isinstance(record, dict) and "annotation_id" in record and ("lead_time" in record or "turns" in record)


def as_task(row: Row, questions_by_name: Mapping[str, Question]) -> Row:
    """Raises ValueError if the row has lost part of an answer."""
    data = {key: row[key] for key in DATA_KEYS if key in row}
    if row["annotation_id"] is None:
        return {"data": data, "annotations": [], "project": None}
    # The list of questions is itself gone if one of them is called `questions`.
    asked = row.get("questions", [])
    names = _OWN_KEYS.intersection(map(str, asked) if isinstance(asked, list) else ["questions"])
    # The task's number stays under `id` unless it is answered. Only the paid edition writes `agreement`, as a number.
    usable = {name for name in names & {"id", "agreement"} if not isinstance(row.get(name), int | float)}
    if clashes := sorted(names - usable - {"id"}):
        raise ValueError(
            f"JSON-MIN has one key for the question `{clashes[0]}` and for a field of its own; {_USE_JSON}"
        )
    if "turns" not in row or "item_id" not in row:
        return {"data": data}
    results = [
        {"from_name": name, "type": "JSON-MIN", "value": value}
        for name in row
        if (name not in _OWN_KEYS or name in usable) and row[name] is not None
        for value in _values(name, row, questions_by_name.get(name))
    ]
    user = {"email": annotator} if isinstance(annotator := row.get("annotator"), str) else annotator
    annotation = {"result": results, "completed_by": user, "updated_at": row.get("updated_at") or ""}
    return {"data": data, "annotations": [annotation], "project": None}


def _values(name: str, row: Row, question: Question | None) -> Iterator[Row]:
    """The `value` of each result of one control."""
    results = row[name] if isinstance(row[name], list) else [row[name]]
    # A text on a turn is written on a turn that was first marked for it, and both lists are in the order of the marks.
    marks = row.get(f"_{name}")
    if all(isinstance(result, dict) for result in results):
        yield from results
    elif isinstance(marks, list) and len(marks) == len(results) and all(isinstance(mark, dict) for mark in marks):
        for mark, result in zip(marks, results, strict=True):
            place = {key: mark[key] for key in ("start", "end", "endOffset") if key in mark}
            yield result if isinstance(result, dict) else place | {"text": [result]}
    elif marks or len(results) > 1 or (question and question.turns):
        raise ValueError(f"JSON-MIN does not say which turn an answer to `{name}` is on; {_USE_JSON}")
    else:
        yield {"choices": results}
