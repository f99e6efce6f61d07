"""Writes spans for a format that records a conversation step by step, with few timestamps or none."""

from __future__ import annotations

import hashlib
from typing import Any

import msgspec

from otel_runtree.model.span import STATUS_ERROR, Attributes, Origin, Span
from otel_runtree.otlp.fields import SPAN_DIGITS, TRACE_DIGITS

# Steps without a time of their own are placed this far apart, which is enough to keep their order.
_STEP_NS = 10


def content_id(*content: Any) -> str:
    """A trace id that is the same whenever, and from whichever file, this content is read."""
    return hashlib.sha256(msgspec.json.encode(content, order="sorted")).hexdigest()[:TRACE_DIGITS]


class StepWriter:
    """The spans of one trace. Each starts just after `now_ns`, which a caller that has real times may set."""

    def __init__(self, trace_id: str, origin: Origin, start_ns: int = 0) -> None:
        self.spans: list[Span] = []
        self.now_ns = start_ns
        self._trace_id, self._origin = trace_id, origin

    def add(self, operation: str | None, name: str, parent: Span | None, attributes: Attributes) -> Span:
        """Add a span that has no duration. `attributes` may have empty values, which are left out."""
        attributes = {"gen_ai.operation.name": operation, "runtree.untimed": True} | attributes
        span_id = content_id(self._trace_id, len(self.spans))[:SPAN_DIGITS]
        self.now_ns += _STEP_NS
        span = Span(self._trace_id, span_id, parent.span_id if parent else None, name, self.now_ns, self.now_ns + 1)
        span.attributes = {key: value for key, value in attributes.items() if value not in (None, "", [], {})}
        span.origin = self._origin
        self.spans.append(span)
        return span

    def add_model_call(self, parent: Span, inputs: list[Any], reply: list[Any], attributes: Attributes) -> Span:
        """`inputs` are the messages since the last call, unless `attributes` says otherwise."""
        messages = {"gen_ai.input.messages": inputs, "gen_ai.output.messages": reply, "runtree.messages_are_new": True}
        return self.add("chat", "chat", parent, messages | attributes)

    def end(self, span: Span, error: str | None = None) -> None:
        """End a span after all that was added since. It has failed unless `error` is None."""
        span.end_ns = self.now_ns = self.now_ns + _STEP_NS
        if error is not None:
            span.status, span.status_message = STATUS_ERROR, error
