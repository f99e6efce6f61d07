"""Our own attributes: what our sources say beyond the standard, and the undoing of our own OTLP export."""

from __future__ import annotations

from msgspec.structs import replace

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.facts import SpanFacts
from otel_runtree.dialects.values import texts, visible_text
from otel_runtree.model.cases import ATTEMPT_ATTRIBUTE, CASE_ID_ATTRIBUTE
from otel_runtree.model.span import Span

ORIGINAL = "runtree.original."
ADDED = "runtree.added"
_EXPORT_KEYS = [f"runtree.{key}" for key in ("added", "run_id", "run_type", "agent_id", "turn_range", "unfinished")]
_WARNING = "runtree.warning."


def before_export(span: Span) -> Span:
    """A span that we exported, without the keys added for backends and with those that were replaced."""
    attributes = span.attributes
    originals = {key: value for key, value in attributes.items() if key.startswith(ORIGINAL)}
    gone = {*_EXPORT_KEYS, *originals, *(texts(attributes[ADDED]) or ())}
    kept = {key: value for key, value in attributes.items() if key not in gone}
    kept |= {key.removeprefix(ORIGINAL): value for key, value in originals.items()}
    return replace(span, attributes=kept, end_ns=None if attributes.get("runtree.unfinished") else span.end_ns)


def _refine(facts: SpanFacts) -> SpanFacts:
    attributes = facts.fields.attributes
    for key in sorted(key for key in attributes if key.startswith(_WARNING)):
        facts.fields.warn(key.removeprefix(_WARNING), str(attributes[key]))
    return facts


DIALECT = Dialect(
    "runtree",
    fields={
        # The export adds such a span for backends that count usage only on model calls.
        "kind": [Key("runtree.stand_in", lambda _: "noise")],
        "cache_write_1h_tokens": ["runtree.usage.cache_write_1h_tokens"],
        "web_searches": ["runtree.usage.web_searches"],
        "speed": ["runtree.usage.speed"],
        "inference_geo": ["runtree.usage.inference_geo"],
        "messages_are_new": ["runtree.messages_are_new"],
        "step": ["runtree.step"],
        "from_cache": ["runtree.from_cache"],
        "aside": ["runtree.aside"],
        # The span's times only keep the order of steps that were recorded without any.
        "untimed": ["runtree.untimed"],
        "version": ["runtree.version"],
        "prompts": ["runtree.prompt_version"],
        "case_id": [Key(CASE_ID_ATTRIBUTE, visible_text)],
        "case_attempt": [ATTEMPT_ATTRIBUTE],
    },
    marks=(_WARNING,),
    refine=_refine,
    non_content=(r"runtree\.usage\..+", r"runtree\.source\.(format|trace_id|span_id)"),
)
