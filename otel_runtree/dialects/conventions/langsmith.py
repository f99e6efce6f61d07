"""LangSmith's OpenTelemetry export. Every run has its raw input and output in `gen_ai.prompt` and `.completion`."""

from __future__ import annotations

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.values import count, member, one_of

_KIND = "langsmith.span.kind"
_KINDS = {kind: kind for kind in ("llm", "chain", "tool", "retriever", "embedding")}
_METADATA = "langsmith.metadata."

DIALECT = Dialect(
    "langsmith",
    fields={
        "kind": [Key(_KIND, one_of(_KINDS | {"prompt": "wrapper", "parser": "wrapper"}))],
        "wraps_results": [Key(_KIND, lambda _: True)],
        "provider": [f"{_METADATA}ls_provider"],
        "model": [f"{_METADATA}ls_model_name"],
        # `langsmith.trace.session_id` is the project, not a conversation.
        "session_id": [f"{_METADATA}session_id", f"{_METADATA}conversation_id"],
        "user_id": [f"{_METADATA}user_id"],
        "usage": [f"{_METADATA}usage_metadata"],
        "cache_read_tokens": [Key("gen_ai.usage.input_token_details", member("cache_read", parse=count))],
        "cache_write_tokens": [Key("gen_ai.usage.input_token_details", member("cache_creation", parse=count))],
        "reasoning_tokens": [Key("gen_ai.usage.output_token_details", member("reasoning", parse=count))],
        "input_audio_tokens": [Key("gen_ai.usage.input_token_details", member("audio", parse=count))],
        "output_audio_tokens": [Key("gen_ai.usage.output_token_details", member("audio", parse=count))],
    },
    content_switches={"langsmith": "unset LANGSMITH_HIDE_INPUTS and LANGSMITH_HIDE_OUTPUTS"},
    non_content=(r"langsmith\.trace\.name",),
)
