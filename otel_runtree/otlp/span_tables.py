"""Tables of spans, such as Phoenix's: a column for each attribute, and OpenInference's dotted keys nested again."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from otel_runtree.otlp.fields import Row
from otel_runtree.span import Attributes

OPENINFERENCE_KIND = "openinference.span.kind"
_COLUMN = "attributes."
_NAMESPACES = frozenset(
    ("openinference", "llm", "input", "output", "tool", "agent", "retrieval", "embedding", "session", "user", "tag")
)
# These hold the application's own JSON, whose keys are not attribute names.
_WHOLE = (".value", ".arguments", ".metadata", "parameters", ".json_schema", ".variables")


def columns(row: Row) -> Attributes:
    """An empty cell is null, or pandas' NaN."""
    cells = ((key, cell) for key, cell in row.items() if cell is not None and cell == cell)
    return {key.removeprefix(_COLUMN): cell for key, cell in cells if key.startswith(_COLUMN)}


def flattened(attributes: Attributes) -> Attributes:
    """An OpenInference span's attributes as they were sent. Any other span's stay as they are."""
    if OPENINFERENCE_KIND not in attributes and "openinference" not in attributes:
        return attributes
    flat: Attributes = {}
    for key, value in attributes.items():
        flat.update(_leaves(key, value) if key.partition(".")[0] in _NAMESPACES else [(key, value)])
    return flat


def _leaves(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and any(isinstance(element, dict) for element in value) and not key.endswith(_WHOLE):
        value = dict(enumerate(value))
    if isinstance(value, dict) and not key.endswith(_WHOLE):
        for name, inner in value.items():
            yield from _leaves(f"{key}.{name}", inner)
    else:
        yield key, value
