"""An item's `metadata_table`. Potato shows an annotator nothing else about the item as a whole."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator

from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import MetadataRow

PROMPT_ROW = "Prompt Version"
# The table stands above the conversation, which more or longer rows would push off the screen.
_MOST_ATTRIBUTES, _LONGEST_ATTRIBUTE = 30, 300


def details_of(item: Item, models: Iterable[str | None]) -> list[MetadataRow]:
    """The rows that say what ran, for whom, and at what cost."""
    return [MetadataRow(name, value) for name, value in _details(item, models) if value]


def warning_rows(item: Item) -> list[MetadataRow]:
    """The rows from which an annotator learns that something is missing: the first warning of each kind."""
    messages = {warning.code: warning.message for warning in reversed(item.warnings)}
    rows = [MetadataRow("Warning", message) for message in reversed(messages.values())]
    return rows if item.complete else [MetadataRow("Complete", "no"), *rows]


def attribute_rows(item: Item) -> list[MetadataRow]:
    """The kept attributes. They must be redacted already, since a cut could leave half a secret."""
    rows = []
    for key, value in list(item.attributes.items())[:_MOST_ATTRIBUTES]:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        rows.append(MetadataRow(key, text if len(text) <= _LONGEST_ATTRIBUTE else text[: _LONGEST_ATTRIBUTE - 1] + "…"))
    return rows


def _details(item: Item, models: Iterable[str | None]) -> Iterator[tuple[str, str | None]]:
    yield "Model", ", ".join(dict.fromkeys(filter(None, models)))
    yield "Service", item.service
    yield "Version", item.version
    yield PROMPT_ROW, item.prompt_version
    yield "Session", item.session_id
    yield "User", item.user_id
    yield "Started", item.started_at
    yield "Duration", None if item.duration_ms is None else f"{item.duration_ms / 1000:.2f} s"
    if usage := item.usage:
        known = [count for count in (usage.input_tokens, usage.output_tokens) if count is not None]
        counts = {
            "Input Tokens": usage.input_tokens,
            "Cached Tokens": usage.cache_read_tokens or None,
            "Output Tokens": usage.output_tokens,
            "Total Tokens": sum(known) if known else None,
        }
        yield from ((name, str(count)) for name, count in counts.items() if count is not None)
        if usage.cost_usd is not None:
            lacking = f" (lacks {usage.unpriced_calls} of the calls)" if usage.unpriced_calls else ""
            yield "Cost", f"${usage.cost_usd:.{4 if usage.cost_usd >= 0.01 else 6}f}{lacking}"
