"""Takes a judge's JSON Lines into our store, as one more annotator."""

from __future__ import annotations

import json
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from otel_runtree.labels.items import folder_items
from otel_runtree.labels.potato_store import own_item_id
from otel_runtree.labels.rows import Finished, turn_ids
from otel_runtree.labels.store import Answer, LabelStore, Save, new_save
from otel_runtree.model.item import Item
from otel_runtree.model.jsontext import loads, mend_surrogates
from otel_runtree.model.questions import Question, Value
from otel_runtree.model.span import Unreadable

# The keys under which a line may give each field. The first is the one that `labels` writes, so its output imports too.
_KEYS = {
    "item": ("item_id", "id", "trace_id"),
    "question": ("scheme", "question", "name"),
    "value": ("value", "label", "score"),
    "comment": ("comment", "explanation", "reason"),
}


class _ImportedAnswer(NamedTuple):
    origin: str
    annotator: str
    item_id: str
    turn: str | int | None
    answer: Answer
    is_our_output: bool
    """True for a row that `labels` wrote."""


def read_records(path: Path, on_error: Callable[[object], object]) -> list[tuple[str, Any]]:
    """The values in a file of JSON Lines, or in one JSON document, each with its origin for error messages."""
    content = path.read_bytes()
    if (encoding := json.detect_encoding(content)) != "utf-8":
        content = content.decode(encoding, "surrogateescape").encode(errors="surrogateescape")
    try:
        document = loads(content.decode())
    except ValueError:
        pass
    else:
        values = document if isinstance(document, list) else [document]
        return [(f"{path}, record {number}", value) for number, value in enumerate(values, 1)]
    records = []
    for number, line in enumerate(content.split(b"\n"), 1):
        try:
            # A file that was concatenated from several may have a byte-order mark on any line.
            text = line.decode("utf-8-sig")
            records += [(f"{path}:{number}", loads(text))] if text.strip() else []
        except ValueError as error:
            on_error(Unreadable(f"{path}:{number}", f"not JSON: {error}"))
    return records


def judge_saves(
    folder: Path,
    records: Iterable[tuple[str, Any]],
    default_annotator: str,
    questions: Sequence[Question],
    on_error: Callable[[object], object],
) -> list[Save]:
    """The saves to store. On each item that it names, the file replaces the judge's answers to the same questions."""
    questions_by_name = {question.name: question for question in questions}
    rows: list[_ImportedAnswer] = []
    for origin, record in records:
        try:
            rows += list(_rows(origin, record, default_annotator, questions_by_name))
        except ValueError as error:
            on_error(Unreadable(origin, str(error)))
    items = folder_items(folder, {row.item_id for row in rows}, on_error)
    answers: defaultdict[tuple[str, str], dict[tuple[str, str | None], Answer]] = defaultdict(dict)
    asked: defaultdict[str, set[str]] = defaultdict(set)
    for row in rows:
        try:
            if (item := items.get(row.item_id)) is None:
                raise ValueError(f"{folder} has no item {row.item_id}")
            row.answer.turn_id = _turn_id(item, row.turn, questions_by_name.get(row.answer.question))
        except ValueError as error:
            on_error(Unreadable(row.origin, str(error)))
            continue
        item_answers, key = answers[row.annotator, row.item_id], (row.answer.question, row.answer.turn_id)
        # Our own rows give each ticked box a line.
        if key in item_answers and (
            isinstance(row.answer.value, list) or (row.is_our_output and row.answer.question not in questions_by_name)
        ):
            row.answer.value = _merge_values(item_answers[key].value, row.answer.value)
        item_answers[key] = row.answer
        asked[row.annotator].add(row.answer.question)
    store, saves = LabelStore(folder), []
    for (annotator, item_id), item_answers in answers.items():
        stored = store.state("import", annotator, item_id)
        kept = [answer for answer, _ in stored.by_question.values() if answer.question not in asked[annotator]]
        save = new_save("import", annotator, item_id, items[item_id], [*kept, *item_answers.values()])
        finished_questions = asked[annotator].union(stored.finished.questions if stored.finished else ())
        save.replaces, save.finished = True, Finished(sorted(finished_questions), turn_ids(items[item_id]))
        saves.append(save)
    return saves


def _merge_values(earlier: Value, later: Value) -> Value:
    """The ticked boxes of both answers together. If either is a number, the later answer replaces the earlier."""
    if not (isinstance(earlier, str | list) and isinstance(later, str | list)) or earlier == later:
        return later
    boxes = [box for value in (earlier, later) for box in ([value] if isinstance(value, str) else value)]
    return list(dict.fromkeys(boxes))


def _rows(
    origin: str, record: Any, default_annotator: str, questions_by_name: Mapping[str, Question]
) -> Iterator[_ImportedAnswer]:
    if not isinstance(record, dict):
        raise ValueError("a label must be a JSON object")
    field = {
        name: next((record[key] for key in keys if record.get(key) is not None), None) for name, keys in _KEYS.items()
    }
    if not isinstance(field["item"], str | int):
        raise ValueError("this label has no `item_id`")
    if field["question"] is not None and field["value"] is not None:
        values = {str(field["question"]): field["value"]}
    elif not (values := {name: record[name] for name in questions_by_name if record.get(name) is not None}):
        raise ValueError(
            f"this label has neither `scheme` and `value`, nor a key such as `{next(iter(questions_by_name))}`"
        )
    turn = record.get("turn_id") or record.get("turn")  # Turn 0 is kept, since `or` gives its last operand.
    if turn is not None and type(turn) not in (str, int):
        raise ValueError("`turn` must be a whole number, and `turn_id` a string")
    item_id = own_item_id(str(field["item"])) if record.get("store") == "potato" else str(field["item"])
    annotator, comment = str(record.get("annotator") or default_annotator), str(field["comment"] or "") or None
    for name, value in values.items():
        answer = Answer(
            _without_lone_surrogates(name),
            _without_lone_surrogates(_checked_value(value, questions_by_name.get(name))),
            comment=_without_lone_surrogates(comment),
        )
        yield _ImportedAnswer(origin, _without_lone_surrogates(annotator), item_id, turn, answer, "store" in record)


def _without_lone_surrogates(value: Any) -> Any:
    """A judge that cuts its text short may cut an emoji in half, which neither the viewer nor a backend can encode."""
    if isinstance(value, list):
        return list(map(_without_lone_surrogates, value))
    return mend_surrogates(value) if isinstance(value, str) else value


def _checked_value(value: Any, question: Question | None) -> Value:
    if question is None:
        is_list = isinstance(value, list) and all(isinstance(element, str) for element in value)
        is_finite_number = isinstance(value, int | float) and abs(value) <= sys.float_info.max
        if not (is_list or is_finite_number or isinstance(value, str)):
            raise ValueError("`value` must be text, a number, true, false or a list of texts")
    else:
        if question.type == "multiple" and isinstance(value, str):
            value = [value]
        elif question.type == "scale" and str(value).removesuffix(".0").isdecimal():
            value = int(str(value).removesuffix(".0"))
        question.check(value)
    checked: Value = value
    return checked


def _turn_id(item: Item, turn: str | int | None, question: Question | None) -> str | None:
    if question and (turn is None) != (question.turns is None):
        where = "turns; give `turn` or `turn_id`" if question.turns else "the whole run, not on a turn"
        raise ValueError(f"{question.name} is asked on {where}")
    if turn is None:
        return None
    ids = turn_ids(item)
    position = turn if isinstance(turn, int) else ids.index(turn) if turn in ids else -1
    if not 0 <= position < len(ids):
        raise ValueError(f"item {item.id} has no turn {turn}")
    if item.conversation[position].context:
        raise ValueError(f"turn {turn} is replayed from an earlier trace; label it there")
    return ids[position]
