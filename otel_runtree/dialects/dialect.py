"""What a convention declares: which attributes hold which field, and what a table cannot say."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, get_args

from msgspec import Struct

from otel_runtree.dialects import values
from otel_runtree.dialects.usage import usage_in
from otel_runtree.span import Attributes, LogRecord, Span

if TYPE_CHECKING:
    from otel_runtree.dialects.run import Run

Parser: TypeAlias = Callable[[Any], Any]

TextField: TypeAlias = Literal[
    "kind",  # one of run.Kind, or "wrapper", or "noise" for a span that is no work at all
    "name",
    "agent_name",  # on an agent, its name; elsewhere, the name of the agent that the span works for
    "agent_id",  # names an agent that has no name, unless it looks generated
    "tool_name",
    "call_id",
    "model",
    "provider",
    "response_id",
    "speed",
    "error",  # its presence alone marks a failure
    "task",
    "session_id",
    "user_id",
    "environment",
    "version",
]
CountField: TypeAlias = Literal[
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "cache_write_1h_tokens",
    "reasoning_tokens",
    "web_searches",
]
PayloadField: TypeAlias = Literal[
    "instructions",
    "messages",  # a model's input
    "reply",  # a model's output
    "arguments",
    "result",
    "documents",
    "input",  # any span's input, used when the field for its kind is absent
    "output",
    "tools",
    "history",  # an agent's whole conversation, read only when its model calls have none
]
FlagField: TypeAlias = Literal["messages_are_new", "input_excludes_cache", "step", "transport"]
CostField: TypeAlias = Literal["cost", "input_cost", "output_cost"]
Field: TypeAlias = TextField | CountField | CostField | PayloadField | FlagField | Literal["usage", "tags"]

DEFAULT_PARSERS: dict[str, Parser] = {
    **dict.fromkeys(get_args(TextField), values.text),
    **dict.fromkeys(get_args(CountField), values.count),
    **dict.fromkeys(get_args(PayloadField), values.present),
    **dict.fromkeys(get_args(FlagField), values.flag),
    **dict.fromkeys(get_args(CostField), values.amount),
    "usage": usage_in,
    "tags": values.texts,
}


class Key(NamedTuple):
    """An attribute that needs a parser other than its field's default."""

    name: str
    parse: Parser | None = None
    beside: str | None = None
    """Read it only on spans that also have this attribute. For names as common as `model`."""


class Dialect(Struct, frozen=True):
    fields: Mapping[Field, Sequence[str | Key]] = {}
    """Attributes by field, best first. A name that ends in a dot is an indexed list."""
    marks: tuple[str, ...] = ()
    """Prefixes of the attribute names that show a span to be in this dialect."""
    scopes: tuple[str, ...] = ()
    """Prefixes of the scopes that a framework's own instrumentation uses. Their untyped spans are wrappers."""
    refine: Callable[[Run], None] | None = None
    """Corrects the kind or name of a span that has one of the marks or scopes, before its content is read."""
    rewrite: Callable[[Run], None] | None = None
    """Likewise corrects a model call once it is read. Calls share messages, so it replaces and never edits one."""
    from_events: Callable[[Span], Attributes] | None = None
    """The attributes that a span's events and log records amount to. The span's own attributes win."""
    from_logs: Callable[[Sequence[Span], Sequence[LogRecord]], Iterable[Span]] | None = None
    """Spans for work that only log records tell of. One with the id of an existing span replaces it."""
    usage_prefixes: tuple[str, ...] = ()
    """Attributes that a backend may add up as tokens or cost, besides those in `fields`."""
    content_switches: Mapping[str, str] = {}
    """How a user turns content on, by scope or dotted prefix of one. The empty prefix serves spans with the marks."""
