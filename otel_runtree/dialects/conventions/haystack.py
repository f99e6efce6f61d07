"""Haystack's own tracer."""

from __future__ import annotations

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.run import Kind, Run
from otel_runtree.dialects.values import flag

_KINDS: dict[str, Kind] = {
    "haystack.agent.run": "agent",
    "haystack.agent.step.llm": "llm",
    "haystack.agent.step.tool": "tool",
}
_COMPONENTS: dict[str, Kind] = {"Generator": "llm", "Retriever": "retriever", "Embedder": "embedding"}
_HOLDERS = ("agent", "agent.step.llm", "agent.step.tool", "component")


def _refine(run: Run) -> None:
    reading = run.readings[0]
    component = str(reading.attributes.get("haystack.component.type"))
    by_component = (kind for ending, kind in _COMPONENTS.items() if component.endswith(ending))
    run.kind = _KINDS.get(reading.span.name) or next(by_component, run.kind)
    if run.kind == "agent":
        run.name, run.named = "agent", False


DIALECT = Dialect(
    fields={
        "name": ["haystack.component.name"],
        "tool_name": ["haystack.tool.name"],
        "error": [Key("haystack.tool.error", lambda value: flag(value) and "error")],
        "input": [f"haystack.{holder}.input" for holder in _HOLDERS],
        "output": [f"haystack.{holder}.output" for holder in _HOLDERS],
    },
    scopes=("haystack",),
    marks=("haystack.",),
    refine=_refine,
    content_switches={"haystack": "set HAYSTACK_CONTENT_TRACING_ENABLED=true before Haystack is imported"},
)
