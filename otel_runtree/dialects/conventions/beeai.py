"""OpenInference for BeeAI.

Early releases make only a span for each event: a call's start, success and finish. Later ones make a span for the
call, and one inside it for each other event, such as a streamed chunk. An event's span has the kind of its call.
"""

from __future__ import annotations

from msgspec.structs import replace

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.facts import SpanFacts
from otel_runtree.dialects.payload import decoded

_OUTCOMES = ("success", "error")
_SCOPES = ("openinference.instrumentation.beeai", "@arizeai/openinference-instrumentation-beeai")
_CLASS = "metadata.class_name"


def _refine(facts: SpanFacts) -> SpanFacts:
    attributes = facts.fields.attributes
    if "metadata.path" in attributes and _CLASS not in attributes:
        return replace(facts, kind="chain", is_wrapper=True)
    # A tool's span records the parameters of the tool's `run` method, of which `input` is the arguments.
    recorded = decoded(attributes.get("input.value")) if facts.kind == "tool" else None
    if type(recorded) is dict and recorded.keys() == {"input", "options"}:
        return facts.with_attributes({"input.value": recorded["input"]})
    return _refine_early_event(facts)


def _refine_early_event(facts: SpanFacts) -> SpanFacts:
    """The outcome's span has the call's input too, so it is the call."""
    attributes = facts.fields.attributes
    subject, _, event = str(attributes.get("target")).rpartition(".")
    if facts.kind not in ("tool", "llm") or event != attributes.get("name"):
        return facts
    if event not in _OUTCOMES:
        return replace(facts, kind="chain", is_wrapper=True)
    name = facts.name if facts.name_is_chosen else subject.rpartition(".")[2]
    return replace(facts, name=name, name_is_chosen=True, arguments=decoded(attributes.get("tool.parameters")))


DIALECT = Dialect(
    "beeai",
    fields={
        "cache_read_tokens": [Key("metadata.usage.cached_prompt_tokens", beside=_CLASS)],
        "cache_write_tokens": [Key("metadata.usage.cached_creation_tokens", beside=_CLASS)],
        "output_tools": [Key("openinference.span.kind", lambda _: ["final_answer"], scope=scope) for scope in _SCOPES],
    },
    scopes=_SCOPES,
    refine=_refine,
)
