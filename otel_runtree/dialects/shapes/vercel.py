"""The Vercel AI SDK's model messages."""

from __future__ import annotations

from otel_runtree.dialects.shapes.openai import listed_call
from otel_runtree.dialects.shapes.shape import Json, Part, Result, Shape
from otel_runtree.dialects.values import first


def _tool_result(part: Json) -> Part:
    value, failed = first(part, "output", "result"), part.get("isError") is True
    return Result(value, part.get("toolCallId"), part.get("toolName"), failed)


SHAPE = Shape(typed_parts={"tool-call": listed_call, "tool-result": _tool_result})
