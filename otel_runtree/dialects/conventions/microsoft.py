"""Microsoft's Agent Framework, Semantic Kernel and AutoGen. All three use the GenAI convention."""

from __future__ import annotations

from otel_runtree.dialects.dialect import Dialect

DIALECT = Dialect(
    "microsoft",
    handoff_prefixes=("transfer_to", "handoff", "Handoff-transfer_to"),
    scopes=("agent_framework", "semantic_kernel.", "autogen"),
    content_switches={
        "agent_framework": "set ENABLE_SENSITIVE_DATA=true",
        "semantic_kernel": "set SEMANTICKERNEL_EXPERIMENTAL_GENAI_ENABLE_OTEL_DIAGNOSTICS_SENSITIVE=true, "
        "and put an OpenTelemetry handler on the semantic_kernel logger",
    },
)
