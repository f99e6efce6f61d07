"""AgentScope's TracingMiddleware. It uses the GenAI keys, but fills them with the framework's own objects."""

from __future__ import annotations

from msgspec.structs import replace

from otel_runtree.dialects.dialect import Dialect
from otel_runtree.dialects.facts import SpanFacts
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.values import dig


def _refine(facts: SpanFacts) -> SpanFacts:
    """A tool's span succeeds whenever the toolkit answers, even with the tool's exception."""
    response = decoded(facts.fields.get("result")) if facts.kind == "tool" else None
    return replace(facts, status="error") if dig(response, "state") == "error" else facts


DIALECT = Dialect(
    "agentscope",
    fields={
        "cache_read_tokens": ["agentscope.usage.cache_input_tokens"],
        "cache_write_tokens": ["agentscope.usage.cache_creation_input_tokens"],
    },
    scopes=("agentscope",),
    refine=_refine,
)
