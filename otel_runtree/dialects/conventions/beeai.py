"""OpenInference for BeeAI, in the releases that make one span for each event: a call's start, success and finish."""

from __future__ import annotations

from msgspec.structs import replace

from otel_runtree.dialects.dialect import Dialect
from otel_runtree.dialects.facts import SpanFacts
from otel_runtree.dialects.payload import decoded

_OUTCOMES = ("success", "error")


def _refine(facts: SpanFacts) -> SpanFacts:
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
    scopes=("openinference.instrumentation.beeai", "@arizeai/openinference-instrumentation-beeai"),
    refine=_refine,
)
