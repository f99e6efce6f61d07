"""Takes Label Studio's annotations into our store, from its API or from a file that it exported."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from otel_runtree.labels.items import FolderItems
from otel_runtree.labels.label_studio_min import as_task, is_min_row
from otel_runtree.labels.rows import Subject, scale_point
from otel_runtree.labels.store import Answer, Finished, LabelStore, Save, new_save
from otel_runtree.model.questions import Question, Value
from otel_runtree.model.seen import Seen, SeenTurn
from otel_runtree.model.span import Unreadable
from otel_runtree.sinks.base import Refused
from otel_runtree.sinks.label_studio.api import LabelStudio
from otel_runtree.sinks.settings import SinkSettings

# The keys of a result's `value` that hold the answer, one for each kind of control that we can read.
_VALUE_KEYS = ("paragraphlabels", "choices", "rating", "number", "text")


class _Turn(Struct):
    turn_id: str
    text: str = ""
    context: bool = False


class _Data(Struct):
    item_id: str
    turns: list[_Turn]
    task: str | None = None
    questions: list[str] = []
    seen: Seen | None = None


class _Result(Struct):
    from_name: str = ""
    type: str = ""
    value: dict[str, Any] = {}


class _Annotation(Struct):
    result: list[_Result]
    completed_by: int | dict[str, Any] | None = None
    was_cancelled: bool = False
    updated_at: str = ""


class _Task(Struct):
    data: _Data
    annotations: list[_Annotation]
    project: int | None = 0
    """JSON-MIN does not name it."""


def is_export(records: Sequence[tuple[str, Any]]) -> bool:
    return any(
        is_min_row(record) or (isinstance(record, dict) and {"data", "annotations"} <= record.keys())
        for _, record in records
    )


def fetch_tasks(url: str, settings: SinkSettings) -> tuple[list[tuple[str, Any]], dict[int, str]]:
    """The project's tasks, each with its origin for error messages, and each user's email address by their id."""
    with closing(LabelStudio(url, settings)) as api, api.expecting_its_replies():
        if (project := api.project()) is None:
            raise Refused(f"{api.name} has no project called {api.title!r}; add /projects/NUMBER to the address")
        # Tasks with no labels are wanted too, since somebody may have deleted an annotation that we hold.
        tasks = api.call("GET", f"/api/projects/{project}/export", exportType="JSON", download_all_tasks="true")
        users = {user["id"]: user["email"] for user in api.call("GET", "/api/users/")}
        return [(f"{api.name}, task {task['id']}", task) for task in tasks], users


def label_studio_saves(
    folder: Path,
    records: Iterable[tuple[str, Any]],
    users: Mapping[int, str],
    questions: Sequence[Question],
    on_error: Callable[[object], object],
) -> list[Save]:
    """The saves that make our store match the project on each exported item, including annotations deleted there."""
    latest: dict[tuple[str, str], tuple[_Task, _Annotation]] = {}
    exported: defaultdict[int | None, set[str]] = defaultdict(set)
    questions_by_name = {question.name: question for question in questions}
    for origin, record in records:
        try:
            task = msgspec.convert(as_task(record, questions_by_name) if is_min_row(record) else record, _Task)
        except ValueError as error:
            is_foreign = isinstance(error, msgspec.ValidationError)
            on_error(Unreadable(origin, f"not a task that otel-runtree sent: {error}" if is_foreign else str(error)))
            continue
        exported[task.project].add(task.data.item_id)
        for annotation in task.annotations:
            if annotation.was_cancelled:
                continue
            # Someone may have labelled an item twice, as two revisions or in two annotations.
            key = _annotator(annotation, users), task.data.item_id
            if key not in latest or annotation.updated_at >= latest[key][1].updated_at:
                latest[key] = task, annotation
    items = FolderItems(folder, {item_id for _, item_id in latest}, lambda problem: None)
    store, saves = LabelStore(folder), []
    for (annotator, item_id), (task, annotation) in latest.items():
        subjects = items.subjects(item_id)
        answers = _answers(task.data, annotation, questions_by_name, on_error)
        for answer in answers:
            # The task has the words that were labelled, and the item knows the span and the run that they are from.
            if subjects and answer.subject and (subject := subjects.get(answer.turn_id)):
                answer.subject = msgspec.structs.replace(subject, text=answer.subject.text)
        save = new_save("label-studio", annotator, item_id, None, answers)
        save.replaces, save.finished = True, Finished(task.data.questions)
        save.project = store.state("label-studio", annotator, item_id).project if task.project is None else task.project
        # A task that an earlier release sent has no digests of its turns.
        save.seen = task.data.seen or tuple(SeenTurn(turn.turn_id) for turn in task.data.turns)
        saves.append(save)
    for label_set in store.label_sets():
        key = label_set.annotator, label_set.item_id
        if label_set.store == "label-studio" and key not in latest:
            project = store.state("label-studio", *key).project
            if project is not None and label_set.item_id in exported[project]:
                saves.append(msgspec.structs.replace(new_save("label-studio", *key, None, []), replaces=True))
    return saves


def _annotator(annotation: _Annotation, users: Mapping[int, str]) -> str:
    user = annotation.completed_by
    if isinstance(user, dict):
        return str(user.get("email") or f"user-{user.get('id')}")
    return users.get(user or 0, f"user-{user}")


def _answers(
    data: _Data,
    annotation: _Annotation,
    questions_by_name: Mapping[str, Question],
    on_error: Callable[[object], object],
) -> list[Answer]:
    values: defaultdict[tuple[str, int | None], list[Any]] = defaultdict(list)
    for result in annotation.result:
        # A control whose name starts with `_` only selects a turn, and holds no answer.
        if not result.from_name or result.from_name.startswith("_"):
            continue
        try:
            chosen = next(result.value[key] for key in _VALUE_KEYS if key in result.value)
            chosen = msgspec.convert(chosen if isinstance(chosen, list) else [chosen], list[str | int | float])
            for position in _positions(result.value, data.turns):
                values[result.from_name, position] += chosen
        except (StopIteration, LookupError, ValueError, TypeError):
            on_error(Unreadable(f"item {data.item_id}", f"cannot read the {result.type} result of {result.from_name}"))
    return [
        Answer(
            name,
            _value(list(dict.fromkeys(chosen)), questions_by_name.get(name)),
            None if position is None else data.turns[position].turn_id,
            subject=Subject(
                task=data.task, turn=position, text=None if position is None else data.turns[position].text
            ),
        )
        for (name, position), chosen in values.items()
    ]


def _positions(value: Mapping[str, Any], turns: Sequence[_Turn]) -> Iterator[int | None]:
    """The turns that a result covers, without replayed ones, or None alone for a result on the whole run."""
    if "start" not in value:
        yield None
        return
    first, last = int(value["start"]), int(value["end"])
    # A drag that ends at the very start of a turn covers none of it.
    last -= last > first and value.get("endOffset") == 0
    yield from (position for position in range(max(first, 0), last + 1) if not turns[position].context)


def _value(chosen: list[Any], question: Question | None) -> Value:
    if not chosen or (question.type == "multiple" if question else len(chosen) > 1):
        return list(map(str, chosen))
    if question and question.type == "text":
        return "\n".join(map(str, chosen))
    value: Value = scale_point(chosen[-1]) if question and question.type == "scale" else chosen[-1]
    return value
