"""Takes JSON Lines into our store: a judge's answers, or the rows that `labels` wrote in another folder."""

from __future__ import annotations

import hashlib
import json
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from otel_runtree.labels.items import FolderItems
from otel_runtree.labels.potato.state import own_item_id
from otel_runtree.labels.rows import JUDGES_STORE
from otel_runtree.labels.store import (
    Answer,
    Answers,
    Finished,
    LabelStore,
    Save,
    Source,
    StoredAnswer,
    new_save,
    store_time,
)
from otel_runtree.labels.subjects import Subjects
from otel_runtree.model.jsontext import loads, mend_surrogates
from otel_runtree.model.questions import Question, Value, note_question, turn_ids
from otel_runtree.model.seen import SeenTurn, has_same_words
from otel_runtree.model.span import Unreadable

# The keys under which a line may give each field. The first is the one that `labels` writes, so its output imports too.
_KEYS = {
    "item": ("item_id", "id", "trace_id"),
    "question": ("scheme", "question", "name"),
    "value": ("value", "label", "score"),
    "comment": ("comment", "explanation", "reason"),
}
# This stands for words that an annotator saw and the item does not have. No turn has it as its digest.
_OTHER_WORDS = "?"


class _Provenance(Struct):
    """What a line may say of where it comes from. The rows that `labels` writes have all but `revision`."""

    store: str | None = None
    time: str | None = None
    revision: int | None = None
    seen: str | None = None
    stale: bool | None = None
    text: str | None = None


class _ImportedAnswer(NamedTuple):
    origin: str
    source: Source
    annotator: str
    item_id: str
    turn: str | int | None
    answer: Answer
    provenance: _Provenance
    position: int = 0
    """That of its record in the file."""


class _File:
    """Tells the lines that were imported before from those that a judge has written since."""

    def __init__(self, path: Path, records: Sequence[tuple[str, Any]]) -> None:
        self._written = store_time(datetime.fromtimestamp(path.stat().st_mtime, UTC))
        running, self._lengths = hashlib.blake2b(digest_size=8), {}
        for length, (_, record) in enumerate(records, 1):
            running.update(ascii(record).encode())
            self._lengths[running.hexdigest()] = length
        self.digest, self._length = running.hexdigest(), len(records)

    def is_repeat(self, row: _ImportedAnswer, stored: StoredAnswer, revision: int) -> bool:
        """True if the row was there when the answer was stored: the file is untouched, or has only been added to."""
        if row.provenance.revision is not None:
            return row.provenance.revision != revision
        earlier_length = self._lengths.get(stored.file or "", 0)
        return (row.provenance.time or self._written) <= stored.time or row.position < earlier_length < self._length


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


def line_saves(
    folder: Path,
    records: Sequence[tuple[str, Any]],
    path: Path,
    questions: Sequence[Question],
    on_error: Callable[[object], object],
) -> list[Save]:
    """The saves to store. On each item that it names, the file replaces the judge's answers to the same questions."""
    questions_by_name = {question.name: question for question in questions}
    by_item: defaultdict[str, defaultdict[tuple[Source, str], list[_ImportedAnswer]]] = defaultdict(
        lambda: defaultdict(list)
    )
    asked: defaultdict[tuple[Source, str], set[str]] = defaultdict(set)
    for position, (origin, record) in enumerate(records):
        try:
            for row in list(_rows(origin, record, path.stem, questions_by_name)):
                by_item[row.item_id][row.source, row.annotator].append(row._replace(position=position))
                asked[row.source, row.annotator].add(row.answer.question)
        except ValueError as error:
            on_error(Unreadable(origin, str(error)))
    items, store, saves = FolderItems(folder, by_item, on_error), LabelStore(folder), []
    file = _File(path, records)
    for item_id, by_annotator in by_item.items():
        subjects = items.subjects(item_id)
        for (source, annotator), rows in by_annotator.items():
            if not subjects:
                for row in rows:
                    on_error(Unreadable(row.origin, f"{folder} has no item {item_id}"))
            elif answers := _located(rows, subjects, questions_by_name, on_error):
                stored = store.state(source, annotator, item_id)
                saves += _saves(answers, subjects, stored, sorted(asked[source, annotator]), file)
    return saves


def _located(
    rows: Iterable[_ImportedAnswer],
    subjects: Subjects,
    questions_by_name: Mapping[str, Question],
    on_error: Callable[[object], object],
) -> list[_ImportedAnswer]:
    """One annotator's answers on an item, each with its turn's id."""
    answers: dict[tuple[str, str | None], _ImportedAnswer] = {}
    note = note_question(questions_by_name.values())
    for row in rows:
        question = questions_by_name.get(row.answer.question)
        try:
            # A note may be on the run or on any turn, wherever the user's own question of that name is asked.
            row.answer.turn_id = _turn_id(subjects, row, None if question == note else question)
        except ValueError as error:
            on_error(Unreadable(row.origin, str(error)))
            continue
        key = row.answer.question, row.answer.turn_id
        # Our own rows give each ticked box a line.
        if key in answers and (
            isinstance(row.answer.value, list) or (row.provenance.store and key[0] not in questions_by_name)
        ):
            row.answer.value = _merge_values(answers[key].answer.value, row.answer.value)
        answers[key] = row
    return list(answers.values())


def _saves(
    rows: Sequence[_ImportedAnswer], subjects: Subjects, stored: Answers, asked: list[str], file: _File
) -> list[Save]:
    """The lines that replace an annotator's answers to the `asked` questions."""
    source, annotator, item_id = rows[0].source, rows[0].annotator, rows[0].item_id
    earlier = {key: entry for key, entry in stored.by_question.items() if key[0] in asked}
    given = {(row.answer.question, row.answer.turn_id) for row in rows}
    time = max(filter(None, (row.provenance.time for row in rows)), default=None)
    last = max(earlier.values(), key=lambda entry: entry.time, default=None)
    is_same = _contents(row.answer for row in rows) == _contents(entry.answer for entry in earlier.values())
    # Importing a line again must not renew its answer, which would then cover the turns that have come since.
    is_repeat = last and is_same and all(file.is_repeat(row, last, subjects.item.revision) for row in rows)
    is_overruled = time and time < stored.time and source != JUDGES_STORE
    if is_repeat or is_overruled:
        return [new_save(source, annotator, item_id, None, [])]
    current = [row.answer for row in rows if _saw_present_item(row.provenance, subjects)]
    withdrawn = [Answer(question, None, turn_id) for question, turn_id in earlier.keys() - given]
    saves = [new_save(source, annotator, item_id, subjects, [*withdrawn, *current])]
    if others := [row for row in rows if not _saw_present_item(row.provenance, subjects)]:
        saves.append(new_save(source, annotator, item_id, subjects, [row.answer for row in others]))
        texts = {row.answer.turn_id: row.provenance.text for row in others if row.answer.turn_id}
        turns = [
            seen if texts[seen.id] == turn.text else replace(seen, digest=_OTHER_WORDS)
            for seen, turn in zip(subjects.seen, subjects.item.conversation, strict=True)
            if seen.id in texts
        ]
        saves[-1].seen = (SeenTurn("", _OTHER_WORDS), *turns)
    saves[-1].finished = Finished(asked)
    for save in saves:
        save.time, save.file = time or save.time, file.digest
    return saves


def _contents(answers: Iterable[Answer]) -> Counter[str]:
    """The turns are left out, since their ids may have changed."""
    return Counter(repr((answer.question, answer.value, answer.comment)) for answer in answers)


def _saw_present_item(provenance: _Provenance, subjects: Subjects) -> bool:
    """A line that says nothing of what it saw is taken to be about the item as it is."""
    if provenance.seen:
        return has_same_words(provenance.seen, subjects.fingerprint)
    # The rows of earlier releases have only their time, and nobody has seen a turn that was said after that.
    if provenance.time and any((turn.timestamp or "") > provenance.time for turn in subjects.item.conversation):
        return False
    return not provenance.stale and provenance.revision in (None, subjects.item.revision)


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
        option = f".{record['option']}" if "store" in record and record.get("option") else ""
        values = {f"{field['question']}{option}": field["value"]}
    elif not (values := {name: record[name] for name in questions_by_name if record.get(name) is not None}):
        asked = ", ".join(questions_by_name)
        raise ValueError(
            f"this label needs `question` and `value`, or a key that is one of this folder's questions ({asked})"
        )
    turn = record.get("turn_id") or record.get("turn")  # Turn 0 is kept, since `or` gives its last operand.
    number = record.get("turn_number")
    if (turn is not None and type(turn) not in (str, int)) or (number is not None and type(number) is not int):
        raise ValueError("`turn` and `turn_number` must be whole numbers, and `turn_id` a string")
    turn = number - 1 if turn is None and number is not None else turn
    provenance = _provenance(record)
    source: Any = provenance.store if provenance.store in get_args(Source) else JUDGES_STORE
    item_id = own_item_id(str(field["item"])) if source == "potato" else str(field["item"])
    annotator, comment = str(record.get("annotator") or default_annotator), str(field["comment"] or "") or None
    for name, value in values.items():
        answer = Answer(
            _without_lone_surrogates(name),
            _without_lone_surrogates(_checked_value(value, questions_by_name.get(name))),
            comment=_without_lone_surrogates(comment),
        )
        yield _ImportedAnswer(origin, source, _without_lone_surrogates(annotator), item_id, turn, answer, provenance)


def _provenance(record: dict[str, Any]) -> _Provenance:
    """A judge may well have keys of its own called `time` or `text`, so they count only in our own rows."""
    keys = _Provenance.__struct_fields__ if "store" in record else ("revision",)
    provenance = msgspec.convert({key: record.get(key) for key in keys}, _Provenance, strict=False)
    try:
        provenance.time = provenance.time and store_time(datetime.fromisoformat(provenance.time))
    except (ValueError, OverflowError):
        raise ValueError("`time` must be a time such as 2026-03-01T14:00:00Z") from None
    return provenance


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


def _turn_id(subjects: Subjects, row: _ImportedAnswer, question: Question | None) -> str | None:
    item, turn = subjects.item, row.turn
    if question and (turn is None) != (question.turns is None):
        where = "turns; give `turn` or `turn_id`" if question.turns else "the whole run, not on a turn"
        raise ValueError(f"{question.name} is asked on {where}")
    if turn is None:
        return None
    ids = turn_ids(item)
    turn_id = subjects.find(turn, row.provenance.text) if isinstance(turn, str) else None
    position = turn if isinstance(turn, int) else ids.index(turn_id) if turn_id else -1
    if not 0 <= position < len(ids):
        raise ValueError(f"item {item.id} has no turn {turn}")
    if item.conversation[position].context:
        raise ValueError(f"turn {turn} is replayed from an earlier trace; label it there")
    return ids[position]
