"""Google's Agent Development Kit."""

from __future__ import annotations

from typing import Any

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.values import one_of

_PREFIX = "gcp.vertex.agent."


def _unless_empty(value: Any) -> Any:
    """ADK writes `{}` where there is nothing to record, and while capture is off."""
    return None if value in ("{}", "N/A") else value


DIALECT = Dialect(
    fields={
        # After parallel calls, one more tool span repeats all their results.
        "kind": [Key("gen_ai.tool.name", one_of({"(merged tools)": "wrapper"}))],
        "session_id": [f"{_PREFIX}session_id"],
        "messages": [Key(f"{_PREFIX}llm_request", _unless_empty)],
        "reply": [Key(f"{_PREFIX}llm_response", _unless_empty)],
        "arguments": [Key(f"{_PREFIX}tool_call_args", _unless_empty)],
        "result": [Key(f"{_PREFIX}tool_response", _unless_empty)],
        "output": [Key(f"{_PREFIX}llm_response", _unless_empty)],
    },
    scopes=("gcp.vertex.agent",),
    content_switch="set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=true and ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS=true",
)
