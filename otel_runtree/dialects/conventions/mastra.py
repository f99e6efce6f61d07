"""Mastra's OpenTelemetry exporter."""

from __future__ import annotations

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.values import one_of

# A step holds the output that the chat span inside it lacks, so it is that call's twin.
_CALLS = {"agent_run": "agent", "model_generation": "llm", "model_step": "llm", "tool_call": "tool"}
_KINDS = _CALLS | {"mcp_tool_call": "tool", "workflow_run": "chain", "workflow_step": "chain"}

DIALECT = Dialect(
    "mastra",
    fields={
        "kind": [Key("mastra.span.type", one_of(_KINDS))],
        "step": [Key("mastra.span.type", one_of({"workflow_step": True}))],
        "session_id": ["mastra.metadata.threadId"],
        "input": [f"mastra.{kind}.input" for kind in _KINDS],
        "output": [f"mastra.{kind}.output" for kind in _KINDS],
        "first_token_at": ["mastra.completion_start_time"],
    },
    scopes=("@mastra/",),
)
