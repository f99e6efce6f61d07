"""Reads the labels that Potato keeps for each annotator, in `user_state.json`, and the ids that it has for items."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from otel_runtree.labels.rows import Label
from otel_runtree.model.erasure import WEBHOOK_PREFIX
from otel_runtree.model.jsontext import loads
from otel_runtree.model.seen import Seen, fingerprint
from otel_runtree.model.span import Unreadable
from otel_runtree.sinks.potato.safe_copy import original

PROJECT_FOLDER = ".potato"
WATCHED_FOLDER, SHOWN_FOLDER, INGESTED_FOLDER = "inbox", "shown", "ingested_traces"
UNFINISHED_SHOWN_FOLDER = f".{SHOWN_FOLDER}"
# An earlier release kept the copies of deleted runs here. `annotate` moves them to `shown/`.
OLD_REMOVED_FOLDER = "removed"
# `page.js` leaves this mark on a copy that it has stepped over. It is not a label.
REMOVED_MARK = "removed_run"
# A copy has its `Shown` under this key, and `revisions.js` saves that as the answer to a scheme so named.
SHOWN_KEY = "runtree_shown"
SHOWN_VERSION = 1

# Potato stores the answers of a turn-level scheme under the first name, and the content of a text box under the second.
_TURNS, _TEXT = "_data", "text_box"
# These folders of a project hold a file for each item and no annotator's state, so searching them would only be slow.
COPY_FOLDERS = (WATCHED_FOLDER, INGESTED_FOLDER, OLD_REMOVED_FOLDER, SHOWN_FOLDER)
# The webhook puts a prefix before an item's id, and we put a suffix after that of a revision which goes over HTTP.
_HTTP_ID = re.compile(WEBHOOK_PREFIX + r"(.*?)(?:-r(\d{1,9}))?|([0-9a-f]{32}(?:-[0-9a-f]{16})?)-r(\d{1,9})")
_COPY_ID = re.compile(r"(.*)~copy(\d{1,9})", re.DOTALL)


class Shown(Struct):
    """The conversation that was on a page, without its text."""

    version: int
    fingerprint: str
    turns: Seen


def shown_json(seen: Seen) -> str:
    """This goes to the page as text, because Potato leaves an item's objects out of it."""
    return json.dumps(msgspec.to_builtins(Shown(SHOWN_VERSION, fingerprint(seen), seen)), separators=(",", ":"))


class PotatoId(NamedTuple):
    """What one of Potato's ids says."""

    item_id: str
    """The id that the item has in the user's folder."""
    row_id: str
    """The `item_id` of a label's row."""
    number: int
    """Which of the item's conversations this is, counting from 1."""


class PotatoAnswers(NamedTuple):
    """One annotator's answers on one of Potato's items."""

    annotator: str
    potato_id: str
    labels: list[Label]
    schemes: set[str]
    """The schemes that were answered, with those whose last label on a turn was taken back."""
    seen: Seen | None
    """None if the page did not record it, as on the routes over HTTP and in an earlier release."""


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


def files_beside_copies(project: Path) -> Iterator[Path]:
    """A project's files, except those in the folders that have one for each item."""
    for parent, folders, names in os.walk(project):
        if parent == str(project):
            folders[:] = [folder for folder in folders if folder not in COPY_FOLDERS]
        yield from (Path(parent, name) for name in names)


def project_files(project: Path, name: str) -> list[Path]:
    """The files of this name in a project. The config names their folder, and the user may have changed it."""
    return sorted(path for path in files_beside_copies(project) if path.name == name)


def state_files(project: Path) -> list[Path]:
    return project_files(project, "user_state.json")


def copy_id(item_id: str, number: int) -> str:
    """Potato's id for a copy in the watched folder. The first has the item's own, unless that would be misread."""
    return item_id if number == 1 and own_item_id(item_id) == item_id else f"{item_id}~copy{number}"


def parse_id(potato_id: str) -> PotatoId:
    if found := _COPY_ID.fullmatch(potato_id):
        return PotatoId(found[1], found[1], int(found[2]))
    if found := _HTTP_ID.fullmatch(potato_id):
        return PotatoId(found[1] or found[3] or potato_id, potato_id, int(found[2] or found[4] or 1))
    return PotatoId(potato_id, potato_id, 1)


def own_item_id(potato_id: str) -> str:
    return parse_id(potato_id).item_id


def stored_answers(path: Path, on_error: Callable[[Unreadable], object]) -> Iterator[PotatoAnswers]:
    """The answers in one annotator's state."""
    try:
        state = msgspec.convert(loads(path.read_bytes()), _State)
    except (OSError, ValueError) as error:
        on_error(Unreadable(str(path), f"not an annotator's state as Potato writes it: {error}"))
        return
    for stored_id, fields in state.instance_id_to_label_to_value.items():
        potato_id = original(stored_id)
        try:
            seen = _seen_on_every_page([read_shown(value) for field, value in fields if field.schema == SHOWN_KEY])
        except ValueError as error:
            on_error(Unreadable(f"{path}, item {potato_id}", f"cannot tell what these labels cover: {error}"))
            continue
        answers, row_id = PotatoAnswers(state.user_id, potato_id, [], set(), seen), parse_id(potato_id).row_id
        for field, value in fields:
            if field.schema not in (REMOVED_MARK, SHOWN_KEY) and value not in (None, ""):
                label = Label(annotator=state.user_id, scheme=field.schema, item_id=row_id, store="potato")
                try:
                    answers.labels.extend(_labels_of_answer(label, field, value))
                    answers.schemes.add(field.schema)
                except ValueError as error:
                    on_error(Unreadable(f"{path}, item {potato_id}, scheme {field.schema}", str(error)))
        if answers.schemes or seen is not None:
            yield answers


def read_shown(value: Any) -> Seen:
    record = original(loads(str(value)))
    if isinstance(record, dict) and isinstance(version := record.get("version"), int) and version > SHOWN_VERSION:
        raise ValueError(f"it has version {version}, and this release reads {SHOWN_VERSION}; upgrade otel-runtree")
    return msgspec.convert(record, Shown).turns


def shown_answer(seen: Seen) -> list[Any]:
    """The record of what a page showed, as it stands among an annotator's answers."""
    return [{"schema": SHOWN_KEY, "name": fingerprint(seen)}, shown_json(seen)]


def turn_answers(value: Any) -> dict[str, Any] | None:
    """The parsed answer to a turn-level scheme, or None for a value that is not one."""
    with suppress(ValueError):
        if isinstance(value, str) and value.startswith('{"v":') and isinstance(loads(value).get("turns"), dict):
            return dict(loads(value))
    return None


def _seen_on_every_page(pages: Sequence[Seen]) -> Seen | None:
    """Potato saves all the answers on a page at once, so it is not known from which of several pages each one is."""
    if not pages:
        return None
    shared = set.intersection(*({turn.digest for turn in page} for page in pages))
    return tuple(turn for turn in min(pages, key=len) if turn.digest in shared)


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
