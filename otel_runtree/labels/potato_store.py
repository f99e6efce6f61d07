"""Reads the labels that Potato keeps for each annotator, in `user_state.json`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from otel_runtree.labels.rows import WEBHOOK_PREFIX, Label, LabelSet
from otel_runtree.model.jsontext import loads
from otel_runtree.model.span import Unreadable
from otel_runtree.sinks.potato.safe_copy import original

PROJECT_FOLDER = ".potato"
# `potato/page.js` leaves this mark on a run that was removed from the folder. It is not a label.
REMOVED_MARK = "removed_run"

# Potato stores the answers of a turn-level scheme under the first name, and the content of a text box under the second.
_TURNS, _TEXT = "_data", "text_box"
# These folders of a project hold a file for each item and no annotator's state, so searching them would only be slow.
_ITEM_FOLDERS = ("inbox", "removed", "ingested_traces")
# The webhook puts a prefix before an item's id, and we put a suffix after that of a revision which goes over HTTP.
_POTATO_ID = re.compile(WEBHOOK_PREFIX + r"(.*?)(?:-r\d+)?|([0-9a-f]{32}(?:-[0-9a-f]{16})?)-r\d+")


class _AnswerField(Struct):
    schema: str
    name: str


class _State(Struct):
    user_id: str
    instance_id_to_label_to_value: dict[str, list[tuple[_AnswerField, Any]]] = {}


class _TurnAnswer(Struct):
    value: Any = None
    values: list[Any] = []
    agent_id: str | None = None
    step_type: str | None = None


class _TurnAnswers(Struct):
    turns: dict[str, _TurnAnswer]


def project_files(project: Path, name: str) -> list[Path]:
    """The files of this name in a project. The config names their folder, and the user may have changed it."""
    found = []
    for parent, folders, names in os.walk(project):
        if parent == str(project):
            folders[:] = [folder for folder in folders if folder not in _ITEM_FOLDERS]
        if name in names:
            found.append(Path(parent, name))
    return sorted(found)


def state_files(project: Path) -> list[Path]:
    return project_files(project, "user_state.json")


def own_item_id(potato_id: str) -> str:
    """The id that an item has in the user's folder."""
    return (found[1] or found[2]) if (found := _POTATO_ID.fullmatch(potato_id)) else potato_id


def potato_label_sets(project: Path, on_error: Callable[[Unreadable], object]) -> Iterator[LabelSet]:
    """Each annotator's labels on each item, under Potato's id of the item."""
    for path in state_files(project):
        try:
            state = msgspec.convert(loads(path.read_bytes()), _State)
        except (OSError, ValueError) as error:
            on_error(Unreadable(str(path), f"not an annotator's state as Potato writes it: {error}"))
            continue
        for potato_id, answers in state.instance_id_to_label_to_value.items():
            item_id = original(potato_id)
            labels: list[Label] = []
            for field, value in (answer for answer in answers if answer[0].schema != REMOVED_MARK):
                label = Label(annotator=state.user_id, scheme=field.schema, item_id=item_id, store="potato")
                try:
                    labels += _labels_of_answer(label, field, value) if value not in (None, "") else ()
                except ValueError as error:
                    on_error(Unreadable(f"{path}, item {item_id}, scheme {field.schema}", str(error)))
            if labels:
                yield LabelSet("potato", state.user_id, item_id, labels)


def _labels_of_answer(label: Label, field: _AnswerField, value: Any) -> Iterator[Label]:
    content = loads(value) if field.name == _TURNS and isinstance(value, str) and value.startswith("{") else value
    if not (isinstance(content, Mapping) and "turns" in content):
        yield replace(label, value=value, option=None if field.name in (_TURNS, _TEXT, value) else field.name)
        return
    for turn_id, answer in msgspec.convert(content, _TurnAnswers).turns.items():
        on_turn = replace(label, level="turn", turn_id=original(turn_id), step_type=answer.step_type)
        for choice in answer.values or [answer.value]:
            if choice not in (None, ""):
                yield replace(on_turn, value=choice, agent=original(answer.agent_id) or None)
