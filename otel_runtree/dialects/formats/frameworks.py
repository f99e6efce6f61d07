"""The few parts and roles that agent frameworks add to the providers' message formats."""

from __future__ import annotations

from otel_runtree.dialects.formats.openai import listed_call
from otel_runtree.dialects.formats.parts import Json, MessageFormat, Part, Result, call, media
from otel_runtree.dialects.values import dig
from otel_runtree.model.jsontext import first


def _vercel_result(part: Json) -> Part:
    value, failed = first(part, "output", "result"), part.get("isError") is True
    return Result(value, part.get("toolCallId"), part.get("toolName"), failed)


def _haystack_result(part: Json) -> Part:
    call_id, name = dig(part, "origin", "id"), dig(part, "origin", "tool_name")
    return Result(part.get("result"), call_id, name, part.get("error") is True)


VERCEL = MessageFormat(typed_parts={"tool-call": listed_call, "tool-result": _vercel_result})
GENKIT = MessageFormat(
    keyed_parts={
        "toolRequest": lambda request: call(request.get("name"), request.get("input"), request.get("ref")),
        "toolResponse": lambda response: Result(response.get("output"), response.get("ref"), response.get("name")),
        "media": media("file"),
    }
)
HAYSTACK = MessageFormat(
    typed_parts={"tool_call_result": _haystack_result},
    keyed_parts={"tool_call": listed_call, "tool_call_result": _haystack_result},
)
# smolagents rewrites its history as prose, under roles of its own.
SMOLAGENTS = MessageFormat(roles={"tool-call": "assistant", "tool-response": "tool"})
