"""LiveKit Agents. Its model calls use the GenAI message events."""

from __future__ import annotations

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.values import flag


def _private(name: str) -> list[str]:
    return [f"lk.pii.{name}", f"lk.{name}"]


DIALECT = Dialect(
    fields={
        "kind": [Key("lk.agent_label", lambda _: "agent", beside="lk.job_id")],
        "agent_name": ["lk.agent_label", "lk.agent_name"],
        "tool_name": ["lk.function_tool.name"],
        "call_id": ["lk.function_tool.id"],
        "error": [Key("lk.function_tool.is_error", lambda value: flag(value) and "error")],
        "session_id": ["lk.job_id"],
        "task": _private("user_input"),
        "arguments": _private("function_tool.arguments"),
        "result": _private("function_tool.output"),
    },
    scopes=("livekit-agents",),
)
