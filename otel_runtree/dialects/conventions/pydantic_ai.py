"""Pydantic AI and Logfire, where they go beyond the GenAI convention or predate it."""

from __future__ import annotations

from collections.abc import Callable
from itertools import takewhile
from typing import Any

from msgspec.structs import replace

from otel_runtree.dialects.conventions.genai import from_message_events
from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.facts import SpanFacts
from otel_runtree.dialects.payload import decoded, salvaged
from otel_runtree.dialects.values import member, one_of, text_or_none
from otel_runtree.model.span import Event

_LOGFIRE = "logfire.msg"
_AGENTS_SDK_KINDS = {"Agent run": "agent", "Function": "tool", "Handoff": "tool"}


def _from_events(key: str) -> Callable[[Any], Any]:
    """The first instrumentation version put the message events into one JSON attribute."""

    def parse(value: Any) -> Any:
        entries = decoded(value)
        entries = salvaged(entries) if type(entries) is str else entries
        events = [Event(entry["event.name"], 0, entry) for entry in entries or () if "event.name" in entry]
        # For the Responses API, the output is the assistant messages at the end.
        for event in takewhile(lambda event: event.name == "gen_ai.assistant.message", reversed(events)):
            event.name = "gen_ai.choice"
        return from_message_events(events).get(key)

    return parse


def _names(tools: Any) -> list[str]:
    return [tool["name"] for tool in tools or ()]


def _refine(facts: SpanFacts) -> SpanFacts:
    """Logfire names the spans of the OpenAI Agents SDK by a template, with its placeholders unfilled."""
    if "{name" in facts.name and facts.span.origin.scope_name.endswith("openai_agents"):
        return replace(facts, name=text_or_none(facts.fields.attributes.get("name")) or facts.name, name_is_chosen=True)
    return facts


DIALECT = Dialect(
    "pydantic_ai",
    fields={
        "kind": [
            # A pending span is a copy that Logfire sends when the real one starts.
            Key("logfire.span_type", one_of({"pending_span": "noise", "log": "wrapper"})),
            Key("agent_name", lambda _: "agent", beside="model_name"),
            Key(
                "logfire.msg_template",
                member(parse=lambda template: _AGENTS_SDK_KINDS.get(str(template).partition(": {")[0])),
            ),
        ],
        "agent_name": [Key("agent_name", beside="model_name")],
        "input": ["request_data"],
        "history": ["pydantic_ai.all_messages"],
        "model": [Key("request_data", member("model", parse=text_or_none))],
        "messages": [Key("events", _from_events("gen_ai.input.messages"), beside="gen_ai.request.model")],
        "reply": [
            Key("response", beside="events", scope="logfire"),
            Key("events", _from_events("gen_ai.output.messages"), beside="gen_ai.request.model"),
        ],
        "arguments": ["tool_arguments"],
        "result": ["tool_response"],
        "output": [Key("final_result", beside=_LOGFIRE), "response_data"],
        "output_tools": [Key("model_request_parameters", member("output_tools", parse=_names))],
        "cost": ["operation.cost"],
        "parameters": ["model_settings", "request_data"],
        "tools": [Key("model_request_parameters", member("function_tools")), Key("request_data", member("tools"))],
    },
    refine=_refine,
    scopes=("pydantic-ai", "logfire."),
    content_switches={"pydantic-ai": "pass InstrumentationSettings(include_content=True) to Agent.instrument_all()"},
    output_tools=("final_result",),
    non_content=("model_name",),
)
