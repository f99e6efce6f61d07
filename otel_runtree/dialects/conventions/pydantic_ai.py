"""Pydantic AI and Logfire, where they go beyond the GenAI convention or predate it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from otel_runtree.dialects.conventions.genai import from_message_events
from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.payload import decoded, salvaged
from otel_runtree.dialects.values import member, one_of, text_or_none
from otel_runtree.span import Event

_LOGFIRE = "logfire.msg"


def _from_events(key: str) -> Callable[[Any], Any]:
    """The first instrumentation version put the message events into one JSON attribute."""

    def parse(value: Any) -> Any:
        entries = decoded(value)
        entries = salvaged(entries) if type(entries) is str else entries
        events = (Event(entry["event.name"], 0, entry) for entry in entries or () if "event.name" in entry)
        return from_message_events(events).get(key)

    return parse


DIALECT = Dialect(
    fields={
        "kind": [
            # A pending span is a copy that Logfire sends when the real one starts.
            Key("logfire.span_type", one_of({"pending_span": "noise", "log": "wrapper"})),
            Key("agent_name", lambda _: "agent", beside=_LOGFIRE),
        ],
        "agent_name": [Key("agent_name", beside=_LOGFIRE)],
        "model": [Key("request_data", member("model", parse=text_or_none))],
        "messages": [Key("events", _from_events("gen_ai.input.messages"), beside="gen_ai.request.model")],
        "reply": [Key("events", _from_events("gen_ai.output.messages"), beside="gen_ai.request.model")],
        "arguments": ["tool_arguments"],
        "result": ["tool_response"],
        "input": ["request_data"],
        "output": [Key("final_result", beside=_LOGFIRE), "response_data"],
        "cost": ["operation.cost"],
    },
    scopes=("pydantic-ai", "logfire."),
    content_switch="pass InstrumentationSettings(include_content=True) to Agent.instrument_all()",
)
