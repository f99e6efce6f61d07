"""Items that reached Potato by its webhook or its OTLP route, as Potato keeps them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path

from otel_runtree.item import Item
from otel_runtree.jsontext import loads
from otel_runtree.sources.items import read_item
from otel_runtree.span import Unreadable


def ingested_items(project: Path, on_error: Callable[[Unreadable], None]) -> Iterator[tuple[str, Item]]:
    """Each with Potato's id of it, which for the webhook is not the item's own."""
    for path in sorted(project.rglob("runtime_items.jsonl")):
        try:
            yield from _items_in(path, on_error)
        except OSError as error:
            on_error(Unreadable(str(path), error.strerror or str(error)))


def _items_in(path: Path, on_error: Callable[[Unreadable], None]) -> Iterator[tuple[str, Item]]:
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                record = loads(line)
                potato_id, data = record["id"], record["data"]
                item = read_item(data | {"id": potato_id.removeprefix("webhook_")})
            except (ValueError, KeyError, TypeError) as error:
                on_error(Unreadable(f"{path}:{number}", f"not an item as Potato keeps it: {error}"))
            else:
                yield potato_id, item
