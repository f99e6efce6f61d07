"""smolagents rewrites its history as prose, under roles of its own."""

from __future__ import annotations

from otel_runtree.dialects.shapes.shape import Shape

SHAPE = Shape(roles={"tool-call": "assistant", "tool-response": "tool"})
