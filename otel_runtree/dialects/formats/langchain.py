"""LangChain's messages, in their three serialisations."""

from __future__ import annotations

from otel_runtree.dialects.formats.parts import Json, MessageFormat
from otel_runtree.dialects.values import amount, count, dig
from otel_runtree.model.item_parts import Usage


def unwrapped(message: Json) -> Json:
    """The flat form of a message that was dumped as a constructor call or as `{type, data}`."""
    if "lc" in message and type(fields := message.get("kwargs")) is dict:
        path = message.get("id")
        return fields if "type" in fields or type(path) is not list or not path else {"type": path[-1], **fields}
    if type(fields := message.get("data")) is dict and "content" in fields:
        return {"type": message.get("type"), **fields}
    return message


def _usage(usage: Json) -> Usage | None:
    # LangChain's own cache marks the answers that it serves with a cost of zero.
    if "input_token_details" not in usage and not ("total_cost" in usage and "input_tokens" in usage):
        return None
    return Usage(
        count(usage.get("input_tokens")),
        count(usage.get("output_tokens")),
        count(dig(usage, "input_token_details", "cache_read")),
        count(dig(usage, "input_token_details", "cache_creation")),
        count(dig(usage, "input_token_details", "ephemeral_1h_input_tokens")),
        count(dig(usage, "output_token_details", "reasoning")),
        amount(usage.get("total_cost")),
    )


FORMAT = MessageFormat(
    roles={
        "systemmessage": "system",
        "human": "user",
        "humanmessage": "user",
        "ai": "assistant",
        "aimessage": "assistant",
        "aimessagechunk": "assistant",
        "toolmessage": "tool",
        "functionmessage": "tool",
    },
    usage=_usage,
)
