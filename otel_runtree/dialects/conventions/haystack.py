"""Haystack's own tracer."""

from __future__ import annotations

from msgspec.structs import replace

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.facts import Kind, SpanFacts
from otel_runtree.dialects.values import flag

_KINDS: dict[str, Kind] = {
    "haystack.agent.run": "agent",
    "haystack.agent.step.llm": "llm",
    "haystack.agent.step.tool": "tool",
}
_COMPONENTS: dict[str, Kind] = {"Generator": "llm", "Retriever": "retriever", "Embedder": "embedding"}
_SECTIONS = ("agent", "agent.step.llm", "agent.step.tool", "component")


def _refine(facts: SpanFacts) -> SpanFacts:
    component = str(facts.fields.attributes.get("haystack.component.type"))
    by_component = (kind for ending, kind in _COMPONENTS.items() if component.endswith(ending))
    kind = _KINDS.get(facts.span.name) or next(by_component, facts.kind)
    return (
        replace(facts, kind=kind, name="agent", name_is_chosen=False) if kind == "agent" else replace(facts, kind=kind)
    )


DIALECT = Dialect(
    "haystack",
    fields={
        "name": ["haystack.component.name"],
        "tool_name": ["haystack.tool.name"],
        "error": [Key("haystack.tool.error", lambda value: flag(value) and "error")],
        "input": [*(f"haystack.{section}.input" for section in _SECTIONS), "haystack.pipeline.input_data"],
        "output": [f"haystack.{section}.output" for section in _SECTIONS],
    },
    scopes=("haystack",),
    marks=("haystack.",),
    refine=_refine,
    content_switches={"haystack": "set HAYSTACK_CONTENT_TRACING_ENABLED=true before Haystack is imported"},
)
