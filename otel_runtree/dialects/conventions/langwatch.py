"""LangWatch. It puts each input and output into an object that names its type."""

from __future__ import annotations

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.values import member, one_of

_KINDS = {"llm": "llm", "agent": "agent", "tool": "tool", "rag": "retriever"}
_TYPE = "langwatch.span.type"

DIALECT = Dialect(
    "langwatch",
    fields={
        "kind": [Key(_TYPE, one_of(_KINDS | dict.fromkeys(("span", "chain", "workflow", "guardrail"), "chain")))],
        "aside": [Key(_TYPE, one_of({"guardrail": True, "evaluation": True}))],
        "input": [Key("langwatch.input", member("value"))],
        "output": [Key("langwatch.output", member("value"))],
        "usage": ["langwatch.metrics"],
        "tools": [Key("langwatch.params", member("tools"))],
    },
)
