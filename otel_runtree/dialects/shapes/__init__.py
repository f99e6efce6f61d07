"""Providers' message shapes. A payload is read by what it looks like, since any convention may carry any shape."""

from __future__ import annotations

from otel_runtree.dialects.shapes import (
    anthropic,
    bedrock,
    gemini,
    genai,
    genkit,
    haystack,
    langchain,
    openai,
    smolagents,
    vercel,
)
from otel_runtree.dialects.shapes.shape import Shape

# Anthropic's usage has the plainest key names, so the others get the first look.
_SHAPES: list[Shape] = [
    module.SHAPE
    for module in (genai, openai, langchain, gemini, bedrock, vercel, genkit, haystack, smolagents, anthropic)
]

TYPED_PARTS = {name: reader for shape in _SHAPES for name, reader in shape.typed_parts.items()}
KEYED_PARTS = {name: reader for shape in _SHAPES for name, reader in shape.keyed_parts.items()}
ROLES = {name: role for shape in _SHAPES for name, role in shape.roles.items()}
USAGE_READERS = [shape.usage for shape in _SHAPES if shape.usage]
