"""Monocle. It puts a span's content and usage into span events, and each message into JSON keyed by its role."""

from __future__ import annotations

from typing import Any

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.values import one_of
from otel_runtree.model.span import Attributes, Span

_TYPE = "span.type"
_KINDS = {
    **dict.fromkeys(("inference", "inference.framework"), "llm"),
    "retrieval": "retriever",
    "embedding": "embedding",
    "agentic.invocation": "agent",
    "agentic.tool.invocation": "tool",
    "workflow": "chain",
}
_EVENTS = {"data.input": ("input", "monocle.input"), "data.output": ("response", "monocle.output")}


def _from_events(span: Span) -> Attributes:
    found: Attributes = {}
    kind = _KINDS.get(str(span.attributes.get(_TYPE)))
    for event in span.events if kind else ():
        if event.name == "metadata":
            found["monocle.usage"] = event.attributes
        elif event.name in _EVENTS:
            name, key = _EVENTS[event.name]
            found[key] = _messages(event.attributes.get(name)) if kind == "llm" else event.attributes.get(name)
    return found


def _messages(value: Any) -> list[Any]:
    entries = map(decoded, value if isinstance(value, list | tuple) else [value])
    return [
        {"role": next(iter(entry)), "content": next(iter(entry.values()))}
        if type(entry) is dict and len(entry) == 1
        else entry
        for entry in entries
    ]


DIALECT = Dialect(
    "monocle",
    fields={
        "kind": [Key(_TYPE, one_of(_KINDS))],
        "name": [Key("entity.1.name", beside=_TYPE)],
        "model": [Key("entity.2.name", beside="monocle.usage")],
        "input": ["monocle.input"],
        "output": ["monocle.output"],
        "usage": ["monocle.usage"],
    },
    from_events=_from_events,
)
