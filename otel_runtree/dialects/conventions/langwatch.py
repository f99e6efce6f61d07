"""LangWatch. It puts each input and output into an object that names its type."""

from __future__ import annotations

from typing import Any

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.values import member, one_of, text

_KINDS = {"llm": "llm", "agent": "agent", "tool": "tool", "rag": "retriever"}
_TYPE = "langwatch.span.type"
_PROMPT = "langwatch.prompt."


def _name_in_id(value: Any) -> str | None:
    """A prompt's id may be its handle and, after a colon, a version or a tag such as `latest`."""
    return (text(value) or "").partition(":")[0] or None


def _version_in_id(value: Any) -> str | None:
    version = (text(value) or "").partition(":")[2]
    return version if version.isdecimal() else None


DIALECT = Dialect(
    "langwatch",
    fields={
        "kind": [Key(_TYPE, one_of(_KINDS | dict.fromkeys(("span", "chain", "workflow", "guardrail"), "chain")))],
        "aside": [Key(_TYPE, one_of({"guardrail": True, "evaluation": True}))],
        "prompt_name": [f"{_PROMPT}handle", Key(f"{_PROMPT}id", _name_in_id)],
        "prompt_version": [f"{_PROMPT}version.number", Key(f"{_PROMPT}id", _version_in_id), f"{_PROMPT}version.id"],
        "input": [Key("langwatch.input", member("value"))],
        "output": [Key("langwatch.output", member("value"))],
        "usage": ["langwatch.metrics"],
        "tools": [Key("langwatch.params", member("tools"))],
    },
)
