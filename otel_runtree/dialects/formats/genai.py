"""The parts of OpenTelemetry's own message format."""

from __future__ import annotations

from otel_runtree.dialects.formats.openai import listed_call
from otel_runtree.dialects.formats.parts import Json, MessageFormat, Part, Result, call, media, plain_text, reasoning
from otel_runtree.model.jsontext import first


def _server_call(part: Json) -> Part:
    return call(part.get("name"), part.get("server_tool_call"), part.get("id"))


def _tool_response(part: Json) -> Part:
    value = first(part, "response", "result", "server_tool_call_response", "content")
    return Result(value, part.get("id"), part.get("name"), part.get("is_error") is True)


FORMAT = MessageFormat(
    typed_parts={
        "text": plain_text,
        "reasoning": reasoning,
        # A compaction is the model's own summary of the conversation so far.
        "compaction": reasoning,
        "tool_call": listed_call,
        "server_tool_call": _server_call,
        "tool_call_response": _tool_response,
        "server_tool_call_response": _tool_response,
        # The Vercel AI SDK's record of an approval is not sent to the model. The call's result says what came of it.
        "tool_approval_response": lambda _: None,
        "blob": media("file"),
        "binary": media("file"),
        "uri": media("file"),
        "file": media("file"),
        "image-url": media("image"),
    },
    roles={"system": "system", "user": "user", "assistant": "assistant", "tool": "tool"},
)
