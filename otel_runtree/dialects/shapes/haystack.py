"""Haystack's chat messages."""

from __future__ import annotations

from otel_runtree.dialects.shapes.openai import listed_call
from otel_runtree.dialects.shapes.shape import Json, Part, Result, Shape
from otel_runtree.dialects.values import dig


def _result(part: Json) -> Part:
    call_id, name = dig(part, "origin", "id"), dig(part, "origin", "tool_name")
    return Result(part.get("result"), call_id, name, part.get("error") is True)


SHAPE = Shape(
    typed_parts={"tool_call_result": _result},
    keyed_parts={"tool_call": listed_call, "tool_call_result": _result},
)
