"""Firebase Genkit."""

from __future__ import annotations

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.values import count, member, one_of

_SUBTYPE = "genkit:metadata:subtype"
_KINDS = {
    "model": "llm",
    "background-model": "llm",
    "embedder": "embedding",
    "tool": "tool",
    "tool.v2": "tool",
    "retriever": "retriever",
    "flow": "chain",
    "util": "wrapper",
}


def _usage(*path: str) -> list[Key]:
    return [Key("genkit:output", member("usage", *path, parse=count), beside=_SUBTYPE)]


DIALECT = Dialect(
    "genkit",
    fields={
        "kind": [Key(_SUBTYPE, one_of(_KINDS)), Key("genkit:type", one_of({"util": "wrapper"}))],
        "name": ["genkit:name"],
        "model": [Key("genkit:name", lambda name: name if "/" in name else None, beside=_SUBTYPE)],
        "session_id": ["genkit:sessionId"],
        "input": ["genkit:input"],
        "output": ["genkit:output"],
        "input_tokens": _usage("inputTokens"),
        "output_tokens": _usage("outputTokens"),
        "cache_read_tokens": [*_usage("cachedContentTokens"), *_usage("custom", "cache_read_input_tokens")],
        "cache_write_tokens": _usage("custom", "cache_creation_input_tokens"),
        "cache_write_1h_tokens": _usage("custom", "ephemeral_1h_input_tokens"),
        "total_tokens": _usage("totalTokens"),
        "reasoning_tokens": _usage("thoughtsTokens"),
        "input_excludes_cache": [Key("genkit:name", lambda name: name.startswith("anthropic/") or None)],
    },
    usage_inside={"genkit:output": "usage"},
)
