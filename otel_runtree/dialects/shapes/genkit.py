"""Genkit's message parts."""

from __future__ import annotations

from otel_runtree.dialects.shapes.shape import Result, Shape, call, media

SHAPE = Shape(
    keyed_parts={
        "toolRequest": lambda request: call(request.get("name"), request.get("input"), request.get("ref")),
        "toolResponse": lambda response: Result(response.get("output"), response.get("ref"), response.get("name")),
        "media": media("file"),
    }
)
