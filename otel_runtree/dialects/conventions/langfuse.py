"""The Langfuse SDKs, and what `sources/langfuse.py` makes of Langfuse's exports."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.events import made_up_id
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.prompts import prompt_in
from otel_runtree.dialects.usage import MODALITIES, StatedUsage, usage_in
from otel_runtree.dialects.values import amount, count, dig, member, one_of, visible_text
from otel_runtree.model.item_parts import Usage
from otel_runtree.model.span import LogRecord, Span

_OBSERVATION = "langfuse.observation."
_INFERRED = "langfuse.inferred."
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
        counts = {name: count(value) or 0 for name, value in buckets.items() for word in words if word in name}
        return sum(counts.values()) if counts else None

    read, written = total("cache_read", "cached"), total("cache_creation", "cache_write")
    usage = StatedUsage(total("input", "cache"), total("output", "reasoning"), read, written, None, total("reasoning"))
    usage.by_modality = {
        f"{side}_{modality}": tokens
        for side in ("input", "output")
        for modality in MODALITIES
        if (tokens := total(f"{side}_{modality}")) is not None
    }
    # Older integrations left the details inside `input` and `output`, which the total gives away.
    if count(buckets.get("total")) == (count(buckets.get("input")) or 0) + (count(buckets.get("output")) or 0):
        usage.input_tokens, usage.output_tokens = count(buckets.get("input")), count(buckets.get("output"))
    return usage


def _cost(value: Any) -> float | None:
    """The total is optional: the server adds the buckets up."""
    if type(buckets := decoded(value)) is not dict:
        return None
    return amount(buckets["total"]) if "total" in buckets else sum(filter(None, map(amount, buckets.values()))) or None


def _prompt_version(value: Any) -> str | None:
    """Versions are whole numbers, to which pandas adds a point in a column that has gaps."""
    version = visible_text(value)
    return version and version.removesuffix(".0")


def _linked_prompt(prompt: Any) -> str | None:
    """The prompt that is passed to the Vercel AI SDK. A fallback is the application's own text, and has no version."""
    return None if dig(prompt, "isFallback") else prompt_in(prompt)


def made_up_top_id(trace_id: str) -> str:
    return made_up_id("langfuse.trace", trace_id)


def _from_logs(spans: Sequence[Span], logs: Sequence[LogRecord]) -> Iterator[Span]:
    """An exported trace's own fields go on its top span. The older SDKs record none, so one is made."""
    trace = next((log for log in reversed(logs) if log.event_name == "langfuse.trace"), None)
    if trace is None:
        return
    tops = [span for span in spans if span.parent_id is None]
    name = str(trace.attributes.get("langfuse.trace.name", "trace"))
    if len(tops) == 1 and (tops[0].name == name or tops[0].origin != trace.origin):
        yield replace(tops[0], attributes=trace.attributes | tops[0].attributes)
    else:
        span_id = made_up_top_id(trace.trace_id)
        times = [trace.time_ns, *filter(None, (time for span in spans for time in (span.start_ns, span.end_ns)))]
        attributes = trace.attributes | {"runtree.untimed": not spans}
        yield Span(trace.trace_id, span_id, None, name, min(times), max(times), attributes, origin=trace.origin)
        yield from (replace(top, parent_id=span_id) for top in tops)


def _inferred_count(name: str) -> list[Key]:
    return [Key(f"{_INFERRED}usage_details", lambda value: getattr(_usage(value), name, None))]


DIALECT = Dialect(
    "langfuse",
    fields={
        "kind": [Key(f"{_OBSERVATION}type", one_of(_KINDS | {"span": "chain"}))],
        "aside": [Key(f"{_OBSERVATION}type", one_of({"guardrail": True, "evaluator": True}))],
        "model": [f"{_OBSERVATION}model.name"],
        "error": [Key(f"{_OBSERVATION}level", one_of({"error": "error"}))],
        "session_id": ["langfuse.session.id"],
        "user_id": ["langfuse.user.id"],
        "environment": ["langfuse.environment"],
        "version": ["langfuse.version", "langfuse.release"],
        "prompt_name": [f"{_OBSERVATION}prompt.name", "langfuse.prompt.name"],
        "prompt_version": [Key(f"{start}prompt.version", _prompt_version) for start in (_OBSERVATION, "langfuse.")],
        "prompts": [Key("ai.telemetry.metadata.langfusePrompt", member(parse=_linked_prompt))],
        "tags": ["langfuse.trace.tags"],
        "input": [f"{_OBSERVATION}input", "langfuse.trace.input"],
        "output": [f"{_OBSERVATION}output", "langfuse.trace.output"],
        "usage": [Key(f"{_OBSERVATION}usage_details", _usage)],
        "cost": [Key(f"{_OBSERVATION}cost_details", _cost)],
        "parameters": [f"{_OBSERVATION}model.parameters"],
        "first_token_at": [f"{_OBSERVATION}completion_start_time"],
    },
    from_logs=_from_logs,
    content_switches={
        "langfuse-sdk": "set LANGFUSE_OBSERVE_DECORATOR_IO_CAPTURE_ENABLED=true",
        "langfuse-export": "export the observations with their input and output (in the API, `fields` needs `io`)",
    },
)

# Langfuse's reading of another instrumentation's span. It counts only where the span's own attributes say nothing.
INFERRED_DIALECT = Dialect(
    "langfuse_inferred",
    fields={
        "kind": [Key(f"{_INFERRED}type", one_of(_KINDS))],
        "model": [f"{_INFERRED}model.name"],
        "input_tokens": _inferred_count("input_tokens"),
        "output_tokens": _inferred_count("output_tokens"),
        "cache_read_tokens": _inferred_count("cache_read_tokens"),
        "cache_write_tokens": _inferred_count("cache_write_tokens"),
        "reasoning_tokens": _inferred_count("reasoning_tokens"),
    },
)
