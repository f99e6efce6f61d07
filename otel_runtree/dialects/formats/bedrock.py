"""Bedrock's Converse format, which Strands uses for every provider."""

from __future__ import annotations

from otel_runtree.dialects.formats.parts import Json, MessageFormat, Part, Reasoning, Result, call, media
from otel_runtree.dialects.values import count, dig
from otel_runtree.model.item_parts import Usage


def _tool_result(result: Json) -> Part:
    return Result(result.get("content"), result.get("toolUseId"), None, result.get("status") == "error")


def _usage(usage: Json) -> Usage | None:
    fresh = count(usage.get("inputTokens"))
    if fresh is None:
        return None
    read, written = count(usage.get("cacheReadInputTokens")), count(usage.get("cacheWriteInputTokens"))
    return Usage(fresh + (read or 0) + (written or 0), count(usage.get("outputTokens")), read, written)


FORMAT = MessageFormat(
    keyed_parts={
        "toolUse": lambda use: call(use.get("name"), use.get("input"), use.get("toolUseId")),
        "toolResult": _tool_result,
        "reasoningContent": lambda block: Reasoning(dig(block, "reasoningText", "text")),
        "cachePoint": lambda block: None,
        "image": media("image"),
        "video": media("video"),
        "document": media("document"),
    },
    usage=_usage,
)
