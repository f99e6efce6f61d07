"""The item, format version 1: one agent run, and how it is written as JSON and read back."""

from __future__ import annotations

import codecs
from collections.abc import Mapping
from contextlib import suppress
from json.encoder import encode_basestring_ascii
from typing import Any

import msgspec
from msgspec import Struct

from otel_runtree.model import chat
from otel_runtree.model.item_json import MAX_JSON_DEPTH, SCHEMA_VERSION, build_struct, required_fields
from otel_runtree.model.item_parts import (
    Agent,
    ItemWarning,
    Link,
    MetadataRow,
    RunNode,
    Score,
    Selection,
    SourceIds,
    Status,
    ToolCall,
    Turn,
    Usage,
)
from otel_runtree.model.item_tree import is_valid_tree, repair_tree
from otel_runtree.model.jsontext import Row, is_shallow, loads

# Every line that we write begins with these bytes.
OWN_START = b'{"schema_version":%d,' % SCHEMA_VERSION


class Item(Struct, kw_only=True, omit_defaults=True):
    """One agent run: a tree of runs, and a conversation whose turns point into it."""

    schema_version: int
    id: str
    trace_id: str | None = None
    """Only when `id` is not the trace id."""
    revision: int
    complete: bool
    status: Status | None = None
    task_description: str
    agent_name: str | None = None
    agents: list[Agent] = []
    service: str | None = None
    session_id: str | None = None
    user_id: str | None = None
    environment: str | None = None
    version: str | None = None
    prompt_version: str | None = None
    case_id: str | None = None
    case_attempt: str | None = None
    """The same in all the traces of one playing of the case."""
    tags: list[str] = []
    attributes: dict[str, Any] = {}
    started_at: str | None = None
    duration_ms: float | None = None
    usage: Usage | None = None
    scores: list[Score] = []
    links: list[Link] = []
    source_ids: dict[str, SourceIds] = {}
    """By our id for the trace."""
    redactions: dict[str, int] = {}
    warnings: list[ItemWarning] = []
    selection: Selection | None = None
    metadata_table: list[MetadataRow]
    conversation: list[Turn]
    run_tree: list[RunNode]
    extra: dict[str, Any] | None = None
    """Not None in an item written elsewhere. Its own keys wait here, and in its parts' `extra`, to be written back."""

    @staticmethod
    def from_json(text: str | bytes) -> Item:
        """The item that `to_json` wrote, or one from an earlier release or another tool. Raises ValueError."""
        line = text.encode(errors="surrogatepass") if isinstance(text, str) else text
        if item := read_own_line(line):
            return item
        row = loads(line)
        if not isinstance(row, dict) or not row.keys() & {"conversation", "run_tree"}:
            raise ValueError("this is not an item, which is a JSON object with a conversation or a run_tree")
        return read_item(row)

    def tool_calls(self, *, agent: str | None = None, replayed: bool = False) -> list[ToolCall]:
        """The calls of all agents, or of one, in order. `replayed` adds those from an earlier trace's history."""
        self._check_agent(agent)
        return self._chats().tool_calls(agent, replayed)

    def messages(self, *, agent: str | None = None, replayed: bool = False) -> list[dict[str, Any]]:
        """The chat as OpenAI's messages: the one that the user had, or with `agent` the one that its model had."""
        self._check_agent(agent)
        return self._chats().messages(agent, replayed)

    def to_dict(self) -> dict[str, Any]:
        """The item as plain JSON values."""
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        if self.extra is not None:
            for part in (plain, *plain["conversation"], *plain["run_tree"], *plain.get("agents", ())):
                part.update(part.pop("extra", {}))
        return plain

    def to_json(self) -> bytes:
        """The item as one line of ASCII-escaped JSON, without the line end."""
        line = msgspec.json.encode(self if self.extra is None else self.to_dict())
        return line if line.isascii() else line.decode().encode("ascii", _JSON_ESCAPE)

    def _chats(self) -> chat.Chats:
        return chat.Chats(self.conversation, self.run_tree, self.agents, self.agent_name)

    def _check_agent(self, agent: str | None) -> None:
        """Refuse a misspelt name, since it would give an empty list on which a user's test might well pass."""
        names = [known.id for known in self.agents]
        if agent is not None and agent not in names and all(turn.agent_id != agent for turn in self.conversation):
            raise ValueError(f"item {self.id} has no agent {agent!r}; its agents are {names}")


decode_item = msgspec.json.Decoder(Item).decode


def read_item(row: Row) -> Item:
    """Make a valid item of a parsed JSON object, or raise ValueError."""
    item = build_struct(Item, row, required_fields(row))
    item.extra = item.extra or {}
    return _with_valid_tree(item)


def read_own_line(line: bytes | bytearray) -> Item | None:
    """The item, if this is exactly what we would write for it. Much quicker than `read_item`."""
    if not line.startswith(OWN_START):
        return None
    with suppress(ValueError, RecursionError):
        item = decode_item(line)
        parts: list[Any] = [item, *item.conversation, *item.run_tree, *item.agents] if b'"extra":' in line else []
        if any(part.extra is not None for part in parts):
            return None
        if item.id and is_shallow(_free_values(item), MAX_JSON_DEPTH) and item.to_json() == line.rstrip():
            return _with_valid_tree(item)
    return None


def _free_values(item: Item) -> list[Any]:
    """The values that may be any JSON."""
    return [
        item.attributes,
        *[turn.arguments for turn in item.conversation],
        *[run.parameters for run in item.run_tree],
        *[definition.parameters for agent in item.agents for definition in agent.tool_definitions or ()],
    ]


def _with_valid_tree(item: Item) -> Item:
    if not is_valid_tree(item.run_tree, item.conversation):
        item.run_tree, repairs = repair_tree(item.run_tree, item.conversation, item.agent_name or "run", item.status)
        item.warnings = [*item.warnings, *(ItemWarning(code="mended_item", message=repair) for repair in repairs)]
    return item


def rename_runs(item: Item, ids: Mapping[Any, str]) -> None:
    """Give runs new ids, wherever they are named."""
    for run in item.run_tree:
        run.id, run.parent_id = ids.get(run.id, run.id), ids.get(run.parent_id, run.parent_id)
    for turn in item.conversation:
        turn.requested_by = ids.get(turn.requested_by, turn.requested_by)
    parts: list[Turn | ItemWarning | Score | Link] = [*item.conversation, *item.warnings, *item.scores, *item.links]
    for part in parts:
        part.run_id = ids.get(part.run_id, part.run_id)


def _escape(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return encode_basestring_ascii(error.object[error.start : error.end])[1:-1], error.end


# With this error handler, the ASCII codec escapes other characters as JSON does, and copies the rest at C speed.
_JSON_ESCAPE = "otel_runtree.json_escape"
codecs.register_error(_JSON_ESCAPE, _escape)
