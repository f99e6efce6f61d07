"""Google's Agent Development Kit."""

from __future__ import annotations

import re
from typing import Any

from msgspec.structs import replace

from otel_runtree.dialects.conventions.genai import CAPTURE
from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.facts import SpanFacts
from otel_runtree.dialects.message import Message
from otel_runtree.dialects.values import one_of

_PREFIX = "gcp.vertex.agent."
_SAID = re.compile(r"^\[[^]\n]+\] said:(.*?)(?=^\[[^]\n]+\] (?:said|called tool|`)|\Z)", re.DOTALL | re.MULTILINE)
_QUOTE_MARK = re.compile(r"<<<(?:BEGIN|END)_QUOTED_AGENT_CONTENT>>>")


def _unless_empty(value: Any) -> Any:
    """ADK writes `{}` where there is nothing to record, and while capture is off."""
    return None if value in ("{}", "N/A") else value


def _as_said(message: Message) -> Message | None:
    """After a transfer, ADK quotes the other agents to the next one in user messages that no user wrote."""
    if message.role != "user" or not message.text.startswith("For context:"):
        return message
    said = _SAID.search(message.text)
    return Message("assistant", _QUOTE_MARK.sub("", said[1]).strip()) if said else None


def _rewrite(facts: SpanFacts) -> SpanFacts:
    return replace(facts, inputs=list(filter(None, map(_as_said, facts.inputs))))


DIALECT = Dialect(
    "adk",
    fields={
        # After parallel calls, one more tool span repeats all their results.
        "kind": [Key("gen_ai.tool.name", one_of({"(merged tools)": "wrapper"}))],
        "wraps_results": [Key(f"{_PREFIX}event_id", lambda _: True)],
        "session_id": [f"{_PREFIX}session_id"],
        "messages": [Key(f"{_PREFIX}llm_request", _unless_empty)],
        "reply": [Key(f"{_PREFIX}llm_response", _unless_empty)],
        "arguments": [Key(f"{_PREFIX}tool_call_args", _unless_empty)],
        "result": [Key(f"{_PREFIX}tool_response", _unless_empty)],
        "output": [Key(f"{_PREFIX}llm_response", _unless_empty)],
    },
    marks=(_PREFIX,),
    rewrite=_rewrite,
    signature="You are an agent. Your internal name is",
    output_tools=("set_model_response",),
    handoff_prefixes=("transfer_to_agent",),
    agent_arguments=("agent_name",),
    scopes=("gcp.vertex.agent",),
    content_switches={"gcp.vertex.agent": f"set {CAPTURE}=true"},
)
