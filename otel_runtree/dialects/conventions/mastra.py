"""Mastra's OpenTelemetry exporter."""

from __future__ import annotations

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.values import one_of

_KINDS = {
    "agent_run": "agent",
    "model_generation": "llm",
    "tool_call": "tool",
    "mcp_tool_call": "tool",
    "workflow_run": "chain",
    "workflow_step": "chain",
    **dict.fromkeys(("model_step", "model_chunk", "processor_run"), "wrapper"),
}

DIALECT = Dialect(fields={"kind": [Key("mastra.span.type", one_of(_KINDS))]})
