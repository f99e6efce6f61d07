"""Finds the items that Potato's labels are about, on whichever route they reached it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from pathlib import Path

from otel_runtree.item import Item
from otel_runtree.labels.items import folder_items
from otel_runtree.labels.potato_store import PROJECT_FOLDER
from otel_runtree.potato.items import ingested_items
from otel_runtree.sinks.potato.copies import original_item
from otel_runtree.sources.items import read_item


def labelled_items(
    folder: Path, project: Path, wanted: Collection[str], on_error: Callable[[object], None]
) -> dict[str, Item]:
    """The items that still exist, by Potato's id."""
    # An ingested item is what the annotator saw, even where the folder has one of the same id.
    items = {potato_id: item for potato_id, item in ingested_items(project, on_error) if potato_id in wanted}
    in_folder = folder_items(folder, set(wanted) - items.keys(), on_error)
    if project.name != PROJECT_FOLDER:
        # A Potato of the user's own reads the folder itself, so its files are the copies of a potato+folder target.
        in_folder = {item_id: read_item(original_item(item.to_dict())) for item_id, item in in_folder.items()}
    return items | in_folder
