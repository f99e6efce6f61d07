"""The Langfuse SDKs."""

from __future__ import annotations

import re
from typing import Any

from msgspec.structs import replace

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.facts import SpanFacts
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.usage import usage_in
from otel_runtree.dialects.values import amount, count, one_of
from otel_runtree.item import Usage

_OBSERVATION = "langfuse.observation."
_DEFINITION = re.compile(r'\{"type": "function", |\{"name": "[^"]*", "(?:description|input_schema)": ')
_KINDS = {
    "generation": "llm",
    "event": "wrapper",
    **{kind: kind for kind in ("embedding", "agent", "tool", "retriever")},
    **dict.fromkeys(("chain", "guardrail", "evaluator"), "chain"),
}


def _usage(value: Any) -> Usage | None:
    """Langfuse's own buckets are disjoint: `input` leaves out the cache, and `output` the reasoning."""
    buckets = decoded(value)
    if type(buckets) is not dict or not ("input" in buckets or "output" in buckets):
        return usage_in(buckets)

    def total(*words: str) -> int | None:
        counts = [count(value) for name, value in buckets.items() if any(word in name for word in words)]
        return sum(filter(None, counts)) if counts else None

    read, written = total("cache_read", "cached"), total("cache_creation", "cache_write")
    usage = Usage(total("input", "cache"), total("output", "reasoning"), read, written, None, total("reasoning"))
    # Older integrations left the details inside `input` and `output`, which the total gives away.
    if count(buckets.get("total")) == (count(buckets.get("input")) or 0) + (count(buckets.get("output")) or 0):
        usage.input_tokens, usage.output_tokens = count(buckets.get("input")), count(buckets.get("output"))
    return usage


def _cost(value: Any) -> float | None:
    """The total is optional: the server adds the buckets up."""
    if type(buckets := decoded(value)) is not dict:
        return None
    return amount(buckets["total"]) if "total" in buckets else sum(filter(None, map(amount, buckets.values()))) or None


def _rewrite(facts: SpanFacts) -> SpanFacts:
    """The LangChain callback appends the definitions of the offered tools to the input, as tool messages."""
    inputs = [one for one in facts.inputs if one.role != "tool" or one.call_id or not _DEFINITION.match(one.text)]
    return replace(facts, inputs=inputs)


DIALECT = Dialect(
    "langfuse",
    fields={
        "kind": [Key(f"{_OBSERVATION}type", one_of(_KINDS | {"span": "chain"}))],
        "model": [f"{_OBSERVATION}model.name"],
        "error": [Key(f"{_OBSERVATION}level", one_of({"error": "error"}))],
        "session_id": ["langfuse.session.id"],
        "user_id": ["langfuse.user.id"],
        "environment": ["langfuse.environment"],
        "version": ["langfuse.version", "langfuse.release"],
        "tags": ["langfuse.trace.tags"],
        "input": [f"{_OBSERVATION}input", "langfuse.trace.input"],
        "output": [f"{_OBSERVATION}output", "langfuse.trace.output"],
        "usage": [Key(f"{_OBSERVATION}usage_details", _usage)],
        "cost": [Key(f"{_OBSERVATION}cost_details", _cost)],
        "parameters": [f"{_OBSERVATION}model.parameters"],
        "first_token_at": [f"{_OBSERVATION}completion_start_time"],
    },
    marks=(_OBSERVATION,),
    rewrite=_rewrite,
    content_switches={"langfuse-sdk": "set LANGFUSE_OBSERVE_DECORATOR_IO_CAPTURE_ENABLED=true"},
)
