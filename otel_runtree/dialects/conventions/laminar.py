"""Laminar. Its model calls use the GenAI keys, and its `observe` decorator its own."""

from __future__ import annotations

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.values import one_of

_PROPERTY = "lmnr.association.properties."

DIALECT = Dialect(
    "laminar",
    fields={
        "kind": [Key("lmnr.span.type", one_of({"llm": "llm", "tool": "tool"}))],
        "session_id": [f"{_PROPERTY}session_id"],
        "user_id": [f"{_PROPERTY}user_id"],
        "tags": [f"{_PROPERTY}tags"],
        "input": ["lmnr.span.input"],
        "output": ["lmnr.span.output"],
    },
    content_switches={"lmnr": "leave LMNR_TRACE_CONTENT unset, and ignore_input and ignore_output off"},
    non_content=(r"lmnr\.span\.(\w*path|sdk_version|language_version|instrumentation_[\w.]+)",),
)
