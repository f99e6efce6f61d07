"""Strands Agents. On a tool's span, its message events hold the arguments and the result."""

from __future__ import annotations

from otel_runtree.dialects.conventions.genai import OPERATION
from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.values import one_of
from otel_runtree.model.span import Attributes, Span

_TOOL_EVENTS = {
    "gen_ai.tool.message": ("content", "gen_ai.tool.call.arguments"),
    "gen_ai.choice": ("message", "gen_ai.tool.call.result"),
}


def _from_events(span: Span) -> Attributes:
    if span.attributes.get(OPERATION) != "execute_tool":
        return {}
    found = ((event, _TOOL_EVENTS[event.name]) for event in span.events if event.name in _TOOL_EVENTS)
    return {key: event.attributes.get(name) for event, (name, key) in found}


DIALECT = Dialect(
    "strands",
    fields={
        "kind": [Key("event_loop.cycle_id", lambda _: "wrapper")],
        "error": [Key("gen_ai.tool.status", one_of({"error": "error"}))],
        # The convention gives this in seconds, but Strands in milliseconds.
        "first_token_ms": [Key("gen_ai.server.time_to_first_token", beside="gen_ai.event.start_time")],
    },
    handoff_prefixes=("handoff",),
    scopes=("strands.",),
    from_events=_from_events,
)
