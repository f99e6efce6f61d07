"""Reads the answers that Potato has stored as labels, and finds the items that they are about."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from otel_runtree.item import Item
from otel_runtree.jsontext import loads
from otel_runtree.labels.rows import Label, join_to_items
from otel_runtree.potato.annotators import Annotator, AnswerField
from otel_runtree.potato.items import ItemFolder, ingested_items
from otel_runtree.span import Unreadable

# Potato's names for the field of a turn-level scheme and that of a text box.
_TURNS, _TEXT = "_data", "text_box"


class _TurnAnswer(Struct):
    value: Any = None
    values: list[Any] = []
    agent_id: str | None = None
    step_type: str | None = None


class _TurnAnswers(Struct):
    turns: dict[str, _TurnAnswer]


def read_labels(
    folder: Path, project: Path, annotators: Sequence[Annotator], on_error: Callable[[object], None]
) -> list[Label]:
    stored = [label for annotator in annotators for label in _stored_labels(annotator, on_error)]
    wanted = {label.item_id for label in stored}
    items = {potato_id: item for potato_id, item in ingested_items(project, on_error) if potato_id in wanted}
    # An ingested item is what the annotator saw, even where the folder has one of the same id.
    if wanted := wanted - items.keys():
        items |= _folder_items(folder, wanted, on_error)
    return join_to_items(stored, items)


def _folder_items(folder: Path, wanted: set[str], on_error: Callable[[object], None]) -> dict[str, Item]:
    """The wanted items. The folder may hold other files, so read errors are reported only if an item is missing."""
    items: dict[str, Item] = {}
    problems: list[object] = []
    for item in ItemFolder(folder, problems.append).changed_items():
        if item.id in wanted and item.revision >= items.get(item.id, item).revision:
            items[item.id] = item
    if missing := wanted - items.keys():
        # `annotate --by session` hands out items that no file holds.
        sessions = ItemFolder(folder, lambda _: None, "session").changed_items()
        items |= {item.id: item for item in sessions if item.id in missing}
    if wanted - items.keys():
        for problem in problems:
            on_error(problem)
    return items


def _stored_labels(annotator: Annotator, on_error: Callable[[Unreadable], None]) -> Iterator[Label]:
    for item_id, answers in annotator.answers.items():
        for field, value in answers:
            if value not in (None, ""):
                label = Label(annotator=annotator.name, scheme=field.schema, item_id=item_id)
                try:
                    yield from _labels_of_answer(label, field, value)
                except ValueError as error:
                    on_error(Unreadable(f"{annotator.path}, item {item_id}, scheme {field.schema}", str(error)))


def _labels_of_answer(label: Label, field: AnswerField, value: Any) -> Iterator[Label]:
    content = loads(value) if field.name == _TURNS and isinstance(value, str) and value.startswith("{") else value
    if not (isinstance(content, Mapping) and "turns" in content):
        yield replace(label, value=value, option=None if field.name in (_TURNS, _TEXT, value) else field.name)
        return
    for turn_id, answer in msgspec.convert(content, _TurnAnswers).turns.items():
        on_turn = replace(label, level="turn", turn_id=turn_id, step_type=answer.step_type)
        for choice in answer.values or [answer.value]:
            if choice not in (None, ""):
                yield replace(on_turn, value=choice, agent=answer.agent_id or None)
