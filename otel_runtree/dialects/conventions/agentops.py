"""AgentOps. Its model calls use the indexed GenAI keys."""

from __future__ import annotations

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.values import one_of

_KIND = "agentops.span.kind"
_STEPS = ("session", "workflow", "task", "operation", "guardrail")
_KINDS = {"agent": "agent", "llm": "llm", "tool": "tool", **dict.fromkeys(_STEPS, "chain")}

DIALECT = Dialect(
    "agentops",
    fields={
        "kind": [Key(_KIND, one_of(_KINDS))],
        "name": ["agentops.entity.name", Key("operation.name", beside=_KIND)],
        "tags": ["agentops.tags"],
        # In OpenInference this key holds the tool's schema.
        "arguments": [Key("tool.parameters", beside=_KIND)],
        "input": [f"agentops.{kind}.input" for kind in ("entity", *_KINDS)],
        "output": [f"agentops.{kind}.output" for kind in ("entity", *_KINDS)],
        "tools": [Key("agent.tools", beside=_KIND)],
    },
    scopes=("openai-agents",),
)
