"""OpenLLMetry, Traceloop's convention. Its model calls use the GenAI keys, old or new."""

from __future__ import annotations

from otel_runtree.dialects.conventions.genai import OPERATION
from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.values import one_of

_KINDS = {"workflow": "chain", "task": "chain", "agent": "agent", "tool": "tool"}
_REQUEST_TYPES = {"chat": "llm", "completion": "llm", "embedding": "embedding", "rerank": "embedding"}
_PROPERTY = "traceloop.association.properties."

DIALECT = Dialect(
    "openllmetry",
    fields={
        "kind": [
            Key("llm.request.type", one_of(_REQUEST_TYPES)),
            Key("traceloop.span.kind", one_of(_KINDS)),
        ],
        "name": ["traceloop.entity.name"],
        "session_id": [f"{_PROPERTY}session_id"],
        "user_id": [f"{_PROPERTY}user_id"],
        "prompt_name": ["traceloop.prompt.key"],
        "prompt_version": [f"traceloop.prompt.{key}" for key in ("version", "version_name", "version_hash")],
        "input": ["traceloop.entity.input"],
        "output": ["traceloop.entity.output"],
        "tools": ["llm.request.functions."],
        # It passes Bedrock's own input count on, which leaves the cache out.
        "input_excludes_cache": [Key(OPERATION, lambda _: True, scope="opentelemetry.instrumentation.bedrock")],
        "total_tokens": ["llm.usage.total_tokens"],
        "reasoning_tokens": ["llm.usage.reasoning_tokens"],
        "finish_reason": ["llm.response.finish_reason", "llm.response.stop_reason"],
    },
    scopes=("opentelemetry.instrumentation.", "@traceloop/instrumentation", "@opentelemetry/instrumentation"),
    usage_prefixes=("llm.usage.",),
    content_switches={"opentelemetry.instrumentation": "set TRACELOOP_TRACE_CONTENT=true"},
    non_content=(r"traceloop\.workflow\.name",),
)
