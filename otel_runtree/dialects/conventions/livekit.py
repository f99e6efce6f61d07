"""LiveKit Agents. Its model calls use the GenAI message events, inside a node that has the content too."""

from __future__ import annotations

from msgspec.structs import replace

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.facts import SpanFacts
from otel_runtree.dialects.values import flag, member
from otel_runtree.model.jsontext import first


def _private(name: str) -> list[str]:
    return [f"lk.pii.{name}", f"lk.{name}"]


_CONTEXT, _TEXT, _CALLS = map(_private, ("chat_ctx", "response.text", "response.function_calls"))
# These spans name the model that hears or speaks, under the key of a language model.
_SPEECH_SPANS = ("tts_", "stt_", "user_turn", "eou_")


def _refine(facts: SpanFacts) -> SpanFacts:
    name, label = facts.span.name, facts.agent_name
    # Later releases call the session a workflow, and each of its turns an agent.
    if name == "agent_session" and label:
        return replace(facts, kind="chain" if facts.kind_is_stated else "agent", name=label, name_is_chosen=True)
    if name.startswith(_SPEECH_SPANS):
        return replace(facts, kind="chain")
    return _with_whole_reply(facts) if facts.kind == "llm" else facts


def _with_whole_reply(facts: SpanFacts) -> SpanFacts:
    """Gathers the reply's text and calls as one message."""
    attributes = facts.fields.attributes
    reply = {"role": "assistant", "content": first(attributes, *_TEXT), "tool_calls": first(attributes, *_CALLS)}
    return facts.with_attributes({key: reply for key in (*_TEXT, *_CALLS) if key in attributes})


DIALECT = Dialect(
    "livekit",
    fields={
        "agent_name": ["lk.agent_label", "lk.agent_name"],
        "spans_a_chat": [Key(name, lambda _: True) for name in ("lk.agent_label", "lk.agent_name")],
        "tool_name": ["lk.function_tool.name"],
        "call_id": ["lk.function_tool.id"],
        "error": [Key("lk.function_tool.is_error", lambda value: flag(value) and "error")],
        "session_id": ["lk.job_id"],
        "task": _private("user_input"),
        "messages": [Key(key, member("items")) for key in _CONTEXT],
        "reply": [Key(key, beside=context) for key in (*_TEXT, *_CALLS) for context in _CONTEXT],
        "arguments": _private("function_tool.arguments"),
        "result": _private("function_tool.output"),
    },
    marks=tuple(_CONTEXT),
    refine=_refine,
    scopes=("livekit-agents",),
)
