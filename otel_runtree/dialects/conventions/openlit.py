"""OpenLIT uses the GenAI convention, but writes a cost of zero where it has no price."""

from __future__ import annotations

from msgspec.structs import replace

from otel_runtree.dialects.dialect import Dialect
from otel_runtree.dialects.facts import SpanFacts


def _rewrite(facts: SpanFacts) -> SpanFacts:
    usage = facts.usage
    return replace(facts, usage=replace(usage, cost_usd=None)) if usage and not usage.cost_usd else facts


DIALECT = Dialect(
    "openlit",
    scopes=("openlit.",),
    rewrite=_rewrite,
    content_switches={"openlit": "call openlit.init(capture_message_content=True)"},
)
