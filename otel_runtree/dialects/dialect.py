"""What a convention declares: which attributes hold which field, and hooks for what a table cannot say."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from msgspec import Struct

from otel_runtree.dialects.facts import SpanFacts
from otel_runtree.dialects.fields import Field, Parser
from otel_runtree.model.span import Attributes, LogRecord, Span

Hook: TypeAlias = Callable[[SpanFacts], SpanFacts]


class Key(NamedTuple):
    """An attribute that needs a parser other than its field's default, or a condition."""

    name: str
    parse: Parser | None = None
    beside: str | None = None
    """Read it only on spans that also have this attribute, because its name is as common as `model`."""
    scope: str = ""
    """Read it only on spans whose instrumentation scope starts with this."""


class Dialect(Struct, frozen=True):
    name: str
    fields: Mapping[Field, Sequence[str | Key]] = {}
    """Attributes by field, best first. A name that ends in a dot is an indexed list."""
    marks: tuple[str, ...] = ()
    """Prefixes of the attribute names that show a span to be in this dialect."""
    scopes: tuple[str, ...] = ()
    """Prefixes of the scopes that a framework's own instrumentation uses. Their untyped spans are wrappers."""
    refine: Hook | None = None
    """Corrects the kind or name of a span that has one of the marks or scopes, before its content is read."""
    rewrite: Hook | None = None
    """Corrects such a span's model call once it is read. Calls share messages, so it must not edit one in place."""
    signature: str | None = None
    """Words that the framework puts into every model call's instructions. `rewrite` applies wherever they are."""
    from_events: Callable[[Span], Attributes] | None = None
    """The attributes that a span's events and log records amount to. The span's own win, unless they are cut."""
    from_logs: Callable[[Sequence[Span], Sequence[LogRecord]], Iterable[Span]] | None = None
    """Spans for work that only log records tell of. One with the id of an existing span replaces it."""
    from_spans: Callable[[Sequence[Span]], Iterable[Span]] | None = None
    """Given a trace's spans from `scopes` in order of start, more spans, for work that they tell of only together."""
    usage_prefixes: tuple[str, ...] = ()
    """Attributes that a backend may add up as tokens or cost, besides those in `fields`."""
    usage_inside: Mapping[str, str] = {}
    """Attributes of JSON content from which a backend reads usage, each with the key that holds it."""
    non_content: tuple[str, ...] = ()
    """Regular expressions for attributes that describe a call and hold nothing that was said, besides `fields`."""
    content_switches: Mapping[str, str] = {}
    """How a user turns content on, by scope or dotted prefix of one. The empty prefix serves spans with the marks."""
    output_tools: tuple[str, ...] = ()
    """The framework's names for the tool through which a model gives its answer."""
    handoff_prefixes: tuple[str, ...] = ()
    """How the names of its tools that pass the conversation on to another agent start."""
    agent_arguments: tuple[str, ...] = ()
    """The arguments in which its general delegation tool names the agent to start."""

    def declared_keys(self) -> list[tuple[Field, Key]]:
        """Every declared attribute with its field, best first."""
        return [
            (field, Key(key) if isinstance(key, str) else key) for field, keys in self.fields.items() for key in keys
        ]
