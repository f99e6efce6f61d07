"""What comes out: the item, format version 1. `docs/item-format.md` describes every key."""

from __future__ import annotations

import codecs
from collections import defaultdict
from collections.abc import Mapping
from json.encoder import encode_basestring_ascii
from typing import Any, Literal, TypeAlias

import msgspec
from msgspec import Struct, field

SCHEMA_VERSION = 1

RunType: TypeAlias = Literal["chain", "llm", "tool", "retriever"]
Status: TypeAlias = Literal["success", "error"]


class Usage(Struct, gc=False, omit_defaults=True):
    """Tokens and dollars. None is unknown, never zero."""

    input_tokens: int | None = None
    """Includes cache reads and writes."""
    output_tokens: int | None = None
    """Includes reasoning."""
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    cache_write_1h_tokens: int | None = None
    """The part of the cache writes that is kept for an hour."""
    reasoning_tokens: int | None = None
    cost_usd: float | None = None
    unpriced_calls: int | None = None
    """How many model calls `cost_usd` lacks."""


class Turn(Struct, gc=False, kw_only=True, omit_defaults=True):
    """One thing said or done."""

    turn_id: str | None = None
    run_id: str | None = None
    agent_id: str | None = None
    speaker: str
    step_type: str
    tool: str | None = None
    addressee: str | None = None
    text: str
    timestamp: str | None = None
    context: bool = False
    """True if it was replayed from an earlier trace."""
    call_id: str | None = None
    """On an action, and on the result or error that answers it."""
    arguments: Any = None
    """An action's arguments, as a JSON value."""
    requested_by: str | None = None
    """The model run that asked for an action. Parallel calls share it."""
    extra: dict[str, Any] | None = None


class RunNode(Struct, gc=False, kw_only=True, omit_defaults=True):
    """One entry of the run tree."""

    id: str
    parent_id: str | None
    name: str
    run_type: RunType
    status: Status | None
    turn_range: tuple[int, int] | None
    span_id: str | None = None
    trace_id: str | None = None
    """Only in an item that joins several traces."""
    started_at: str | None = None
    duration_ms: float | None = None
    model: str | None = None
    usage: Usage | None = None
    error: str | None = None
    kind: Literal["agent"] | None = None
    parameters: dict[str, Any] | None = None
    finish_reason: str | None = None
    first_token_ms: float | None = None
    service: str | None = None
    """Only where it is not the item's."""
    extra: dict[str, Any] | None = None


class ToolDefinition(Struct, gc=False, omit_defaults=True):
    """A tool as it was offered to a model."""

    name: str
    description: str | None = None
    parameters: Any = None
    """The JSON Schema of its arguments."""


class Agent(Struct, gc=False, omit_defaults=True):
    id: str
    tools: list[str] | None = None
    tool_definitions: list[ToolDefinition] | None = None
    extra: dict[str, Any] | None = None


class Score(Struct, gc=False, kw_only=True, omit_defaults=True):
    """A user's rating or an evaluator's verdict."""

    name: str
    value: float | None = None
    """None if the score is only a label."""
    label: str | None = None
    comment: str | None = None
    source: str | None = None
    run_id: str | None = None
    """None if it is about the whole trace, or if the run is not known."""


class Link(Struct, gc=False, kw_only=True, omit_defaults=True):
    """A span link: `run_id` has the link, and the other two are what it points to."""

    trace_id: str
    span_id: str
    run_id: str | None = None


class ToolCall(Struct):
    """A call with its result, as `Item.tool_calls` gives it."""

    id: str
    name: str
    arguments: Any
    """Usually a dict. None if they were not recorded, or were withheld."""
    result: str | None = None
    failed: bool = False
    agent: str | None = None
    """The agent that made the call."""


class ItemWarning(Struct, gc=False, kw_only=True, omit_defaults=True):
    code: str
    run_id: str | None = None
    message: str


class MetadataRow(Struct, gc=False):
    property: str = field(name="Property")
    value: str = field(name="Value")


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
    tags: list[str] = []
    attributes: dict[str, Any] = {}
    started_at: str | None = None
    duration_ms: float | None = None
    usage: Usage | None = None
    scores: list[Score] = []
    links: list[Link] = []
    redactions: dict[str, int] = {}
    warnings: list[ItemWarning] = []
    metadata_table: list[MetadataRow]
    conversation: list[Turn]
    run_tree: list[RunNode]
    extra: dict[str, Any] | None = None
    """Not None in an item written elsewhere. Its own keys wait here, and in its parts' `extra`, to be written back."""

    # These three import what they need when they are called, since those modules import this one.

    @staticmethod
    def from_json(text: str | bytes) -> Item:
        """The item that `to_json` wrote, or one from an earlier release or another tool. Raises ValueError."""
        from otel_runtree.model.item_json import parse_item

        return parse_item(text)

    def tool_calls(self, *, agent: str | None = None, replayed: bool = False) -> list[ToolCall]:
        """The calls of all agents, or of one, in order. `replayed` adds those from an earlier trace's history."""
        from otel_runtree.model.chat import tool_calls

        return tool_calls(self, agent, replayed)

    def messages(self, *, agent: str | None = None, replayed: bool = False) -> list[dict[str, Any]]:
        """The chat as OpenAI's messages: the one that the user had, or with `agent` the one that its model had."""
        from otel_runtree.model.chat import messages

        return messages(self, agent, replayed)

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


def rename_runs(item: Item, ids: Mapping[Any, str]) -> None:
    """Give runs new ids, wherever they are named."""
    for run in item.run_tree:
        run.id, run.parent_id = ids.get(run.id, run.id), ids.get(run.parent_id, run.parent_id)
    for turn in item.conversation:
        turn.requested_by = ids.get(turn.requested_by, turn.requested_by)
    parts: list[Turn | ItemWarning | Score | Link] = [*item.conversation, *item.warnings, *item.scores, *item.links]
    for part in parts:
        part.run_id = ids.get(part.run_id, part.run_id)


def set_turn_ranges(item: Item) -> None:
    """Work out each run's range from the runs that the turns name."""
    indexes: dict[str | None, list[int]] = defaultdict(list)
    for index, turn in enumerate(item.conversation):
        indexes[turn.run_id].append(index)
    for node in reversed(item.run_tree):
        covered = indexes[node.id]
        node.turn_range = (min(covered), max(covered)) if covered else None
        indexes[node.parent_id] += node.turn_range or ()


def _escape(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return encode_basestring_ascii(error.object[error.start : error.end])[1:-1], error.end


# An error handler lets the codec skip the ASCII stretches in C.
_JSON_ESCAPE = "otel_runtree.json_escape"
codecs.register_error(_JSON_ESCAPE, _escape)
