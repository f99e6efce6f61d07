"""Google's two emitters of GenAI messages: the Agent Development Kit, and the instrumentation of its GenAI SDK.

Gemini's calls and results have no ids, so both make one up from the tool's name and the part's place in its message.
Text before the calls shifts their places but not those of the results, so a result would bear another call's id.
"""

from __future__ import annotations

import re

from msgspec.structs import replace

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.facts import SpanFacts
from otel_runtree.dialects.message import Message

_NAME_AND_PLACE = re.compile(r"(.+)_\d+")


def _name_in(call_id: str | None) -> str | None:
    return found[1] if (found := _NAME_AND_PLACE.fullmatch(call_id or "")) else None


def _without_made_up_ids(message: Message, tools: set[str]) -> Message:
    if message.calls:
        calls = [replace(call, id=None) if _name_in(call.id) == call.name else call for call in message.calls]
        return replace(message, calls=calls)
    name = _name_in(message.call_id)
    return replace(message, call_id=None, tool_name=name) if name in tools else message


def _rewrite(facts: SpanFacts) -> SpanFacts:
    tools = {call.name for message in facts.inputs for call in message.calls if _name_in(call.id) == call.name}
    inputs = [_without_made_up_ids(message, tools) for message in facts.inputs] if tools else facts.inputs
    return replace(facts, inputs=inputs, reply=facts.reply and _without_made_up_ids(facts.reply, tools))


_SCOPES = ("gcp.vertex.agent", "opentelemetry.instrumentation.google_genai")

DIALECT = Dialect(
    "google_genai",
    # Gemini takes only an object as a result, so these put any other result under a key.
    fields={"wraps_results": [Key("gen_ai.request.model", lambda _: True, scope=scope) for scope in _SCOPES]},
    scopes=_SCOPES,
    rewrite=_rewrite,
)
