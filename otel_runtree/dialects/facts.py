"""What one span means. This is all that the tree knows of a span."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from otel_runtree.dialects.message import Message
from otel_runtree.dialects.reader import FieldReader
from otel_runtree.dialects.usage import StatedUsage
from otel_runtree.model.item_parts import Status, Usage
from otel_runtree.model.span import Attributes, Span

Kind: TypeAlias = Literal["agent", "llm", "embedding", "tool", "retriever", "chain"]

# Sources without clocks count from zero, so a time within a year of it is no date.
YEAR_NS = 31_536_000 * 10**9
# Logfire gives the spans that an application makes its own scope, which therefore names no library.
_APPLICATION_SCOPES = ("logfire",)


class SpanFacts(Struct, frozen=True, eq=False, gc=False):
    span: Span
    fields: FieldReader
    """Parses the remaining fields on demand, since most of what wrappers repeat is never needed."""
    kind: Kind
    name: str
    start: int
    end: int
    status: Status | None
    kind_is_stated: bool
    is_wrapper: bool
    """True for a framework's own span around its loop, and for transport."""
    is_step: bool
    """True for one of the application's own steps, which is never folded."""
    agent_name: str | None
    """The agent that the span says it works for."""
    name_is_chosen: bool
    """True if the application chose the name, and False if it is that of a class or an operation."""
    is_framework: bool = False
    """True if a framework's own instrumentation made the span, and not the application."""
    parent_is_agent: bool = False
    """True for a part of an agent's loop, whose parent is an agent even if nothing on the parent says so."""
    ends_with_last_call: bool = False
    """True for an agent whose span never records a failure. It has failed if its last model call has."""
    is_paused: bool = False
    """True if it was interrupted or cancelled, which is no failure."""
    waits_for_a_person: bool = False
    """True if it was interrupted to ask for a person's answer or approval."""
    exception: str = ""
    status_message: str = ""

    model: str | None = None
    response_id: str | None = None
    usage: Usage | None = None
    stated_usage: StatedUsage | None = None
    instructions: Sequence[str] = ()
    inputs: Sequence[Message] = ()
    input_is_cut: bool = False
    reply: Message | None = None
    hosted_results: Sequence[Message] = ()
    """Results of the tools that the provider ran within this model call."""

    call_id: str | None = None
    arguments: Any = None
    """Set only by a dialect that has to piece them together. Others are parsed on demand."""
    result: Message | None = None

    @property
    def library(self) -> str | None:
        """The top-level package of the instrumentation scope."""
        package = self.span.origin.scope_name.partition(".")[0]
        return None if package in _APPLICATION_SCOPES else package

    @property
    def recorder(self) -> tuple[Hashable, str]:
        """The instrumentation that made the span, and the span's name without a trailing number.

        Hand-written tracing may use one tracer for everything, so the attribute that states the kind counts too.
        """
        span, kinds = self.span, self.fields.sources.get("kind")
        return (span.origin.scope_name, kinds[0][0] if kinds else None), span.name.rstrip("0123456789")

    def with_attributes(self, attributes: Attributes) -> SpanFacts:
        """A copy that reads these values in place of the span's own, under the same keys."""
        return replace(self, fields=replace(self.fields, attributes=self.fields.attributes | attributes))
