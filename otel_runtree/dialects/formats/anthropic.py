"""Anthropic's Messages format."""

from __future__ import annotations

from otel_runtree.dialects.formats.parts import Json, MessageFormat, Part, Result, call, media, reasoning
from otel_runtree.dialects.values import count, dig
from otel_runtree.model.item_parts import Usage
from otel_runtree.model.jsontext import first


def _tool_use(block: Json) -> Part:
    # OpenInference flattens the block's fields to beside it, and keeps only its type here.
    return call(block["name"], block.get("input"), block.get("id")) if "name" in block else None


def _tool_result(block: Json) -> Part:
    return Result(
        block.get("content"), first(block, "tool_use_id", "id"), block.get("name"), block.get("is_error") is True
    )


def _usage(usage: Json) -> Usage | None:
    # Libraries use the same names for an input that includes the cache, and add a total, which Anthropic never sends.
    if "input_tokens" not in usage and "output_tokens" not in usage:
        return None
    fresh = count(usage.get("input_tokens"))
    read = count(first(usage, "cache_read_input_tokens", "cache_read_tokens", "cached_input_tokens"))
    written = count(first(usage, "cache_creation_input_tokens", "cache_write_tokens"))
    if fresh is not None and "total_tokens" not in usage:
        fresh += (read or 0) + (written or 0)
    hour = dig(usage, "cache_creation", "ephemeral_1h_input_tokens") or usage.get(
        "cache_creation_input_tokens_above_1hr"
    )
    return Usage(fresh, count(usage.get("output_tokens")), read, written, count(hour))


FORMAT = MessageFormat(
    typed_parts={
        "thinking": reasoning,
        "redacted_thinking": lambda block: None,
        "tool_use": _tool_use,
        "server_tool_use": _tool_use,
        "mcp_tool_use": _tool_use,
        "tool_result": _tool_result,
        "mcp_tool_result": _tool_result,
        "web_search_tool_result": _tool_result,
        "web_fetch_tool_result": _tool_result,
        "code_execution_tool_result": _tool_result,
        "image": media("image"),
        "audio": media("audio"),
        "document": media("document"),
    },
    usage=_usage,
)
