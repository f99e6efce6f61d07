"""The parts of an item: its turns, runs, usage and scores. `docs/item-format.md` describes every key."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from msgspec import Struct, field

RunType: TypeAlias = Literal["chain", "llm", "tool", "retriever"]
Status: TypeAlias = Literal["success", "error"]
TurnOrigin: TypeAlias = Literal["summary", "prompt"]

QUOTE_MARK = "[shown above]"
"""Stands in a turn's text for words that earlier turns already show."""
EMPTY_RESULT = "[empty result]"
"""The text of the turn of a call that gave nothing back."""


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
    aside: bool = False
    """True if it belongs to a call beside the dialogue, such as a summariser's, a router's or a guard's."""
    origin: TurnOrigin | None = None
    """On a system turn, what the application wrote it as. The model was sent it as the user's, or as `sent_as`."""
    sent_as: Literal["user", "assistant"] | None = None
    """The role in which the model was sent it, where neither `step_type` nor `origin` tells."""
    quotes: list[list[str]] | None = None
    """For each `QUOTE_MARK` in the text, the ids of the turns that it stands for."""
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
    user_id: str | None = None
    """Only in an item that joins several traces, on the first run of each."""
    aside: bool = False
    """True for a model call beside the dialogue, and for an agent or a call that only serves one."""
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


class SourceIds(Struct, gc=False, kw_only=True, omit_defaults=True):
    """The ids that a trace had where it came from. None stands for one that is masked, or that the source never had."""

    format: str | None = None
    """The backend in which these ids are valid, if that is known."""
    trace_id: str | None = None
    span_ids: dict[str, str | None] = {}
    """By our id for the span. A span that is not listed has kept its id."""


class Link(Struct, gc=False, kw_only=True, omit_defaults=True):
    """A span link: `run_id` has the link, and the other two are what it points to."""

    trace_id: str
    span_id: str
    run_id: str | None = None


class Selection(Struct, gc=False, kw_only=True):
    """How `select` came to choose an item."""

    method: Literal["random", "rank"]
    seed: int
    candidates: int
    """How many runs it chose from, those with labels included. With strata, these are the runs of the item's own."""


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
