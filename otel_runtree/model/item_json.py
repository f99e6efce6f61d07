"""Reads the fields of an item that was written by hand, or by another tool with only Potato's keys.

A key that we do not know, or whose value has not the type that we give it, is kept in `extra` and is written back as it
was.
"""

from __future__ import annotations

import hashlib
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import msgspec

from otel_runtree.model.item_parts import Agent, MetadataRow, RunNode, Turn
from otel_runtree.model.jsontext import Row, describe, is_shallow, number

Part = TypeVar("Part", bound=msgspec.Struct)

SCHEMA_VERSION = 1
# A revision is below this, so that it fits any database's integer column.
MAX_REVISION = 2**31
# Deeper values are refused, so that no later step that recurses over an item can overflow the stack.
MAX_JSON_DEPTH = 100
# A hand-written run's type and status become the nearest that we know. Any other type is a chain.
_RUN_TYPES = {name: name for name in ("llm", "tool", "retriever")} | {"chat_model": "llm", "function": "tool"}
_STATUSES = dict.fromkeys(("success", "ok", "completed"), "success") | dict.fromkeys(("error", "failed"), "error")
# The first of these words in a speaker's name gives the type of a turn that has none.
_STEP_TYPES = {
    "(thought": "thought",
    "(action": "action",
    "error": "error",
    "environment": "observation",
    "observation": "observation",
    "tool": "observation",
    "user": "user",
    "human": "user",
    "system": "system",
}


def required_fields(row: Row) -> Row:
    """The fields that every item has, from a parsed JSON object. Raises ValueError."""
    if (version := number(row.get("schema_version")) or 0) > SCHEMA_VERSION:
        raise ValueError(
            f"this item has schema_version {version}, but this release reads only up to {SCHEMA_VERSION}; "
            "upgrade otel-runtree"
        )
    if not is_shallow(row, MAX_JSON_DEPTH):
        raise ValueError(f"this item is nested more than {MAX_JSON_DEPTH} levels deep")
    turns = [_turn(turn, index) for index, turn in enumerate(_parts(row, "conversation"))]
    required = {
        "schema_version": SCHEMA_VERSION,
        "id": _text(row.get("id")) or hashlib.sha256(msgspec.json.encode(row, order="sorted")).hexdigest()[:32],
        "revision": row["revision"] if type(row.get("revision")) is int and 0 < row["revision"] < MAX_REVISION else 1,
        "complete": row.get("complete") is not False,
        "task_description": _text(row.get("task_description"))
        or next((turn.text for turn in turns if turn.step_type == "user"), ""),
        "metadata_table": _table(row.get("metadata_table")),
        "conversation": turns,
        "run_tree": [_node(node) for node in _parts(row, "run_tree")],
    }
    agents = row.get("agents")
    if isinstance(agents, list) and all(
        isinstance(agent, dict) and isinstance(agent.get("id"), str) for agent in agents
    ):
        required["agents"] = [build_struct(Agent, agent, {}) for agent in agents]
    return required


def _parts(row: Row, key: str) -> list[Any]:
    parts = row.get(key) or []
    if not isinstance(parts, list):
        raise ValueError(f"this item's {key} is {describe(parts)}, not a list")
    return [part for part in parts if part is not None]


def _turn(raw: Any, index: int) -> Turn:
    row = raw if isinstance(raw, dict) else {"text": raw}
    speaker = _text(row.get("speaker") or row.get("role")) or "Agent"
    guessed = next((kind for word, kind in _STEP_TYPES.items() if word in speaker.lower()), "answer")
    required = {
        "speaker": speaker,
        "step_type": _text(row.get("step_type")) or guessed,
        "text": _text(row.get("text", row.get("content"))),
        "run_id": _text(row.get("run_id")) or None,
        # Potato stores the labels of a turn without an id under this one.
        "turn_id": _text(row.get("turn_id")) or f"t{index}",
    }
    return build_struct(Turn, row, required)


def _node(raw: Any) -> RunNode:
    row = raw if isinstance(raw, dict) else {"name": raw}
    turn_range = None
    with suppress(msgspec.ValidationError):
        turn_range = msgspec.convert(row.get("turn_range"), tuple[int, int], strict=False)
    required = {
        "id": _text(row.get("id")),
        "parent_id": _text(row.get("parent_id")) or None,
        "name": _text(row.get("name")) or _text(row.get("id")),
        "run_type": _RUN_TYPES.get(str(row.get("run_type")).lower(), "chain"),
        "status": _STATUSES.get(str(row.get("status")).lower()),
        "turn_range": turn_range,
    }
    return build_struct(RunNode, row, required)


def _table(table: Any) -> list[MetadataRow]:
    rows = []
    for row in table if isinstance(table, list) else [table]:
        if isinstance(row, dict):
            pairs = [(row["Property"], row.get("Value"))] if "Property" in row else row.items()
            rows += [MetadataRow(_text(name), _text(value)) for name, value in pairs]
    return rows


def build_struct(part: type[Part], row: Row, given: Row) -> Part:
    """A part with the `given` fields, each other key of the row that fits a field exactly, and the rest in `extra`."""
    types, fitting, extra = _field_types(part), {}, {}
    for key, value in row.items():
        if key in given:
            continue
        with suppress(KeyError, msgspec.ValidationError):
            converted = msgspec.convert(value, types[key])
            if msgspec.to_builtins(converted) == value:
                fitting[key] = converted
                continue
        extra[key] = value
    return part(**given, **fitting, extra=extra or None)


@cache
def _field_types(part: Any) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(part) if field.name != "extra"}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else msgspec.json.encode(value).decode()
