"""Finds the items that labels are about in a folder, and joins the two."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from otel_runtree.drivers.offline.building import By
from otel_runtree.drivers.offline.convert import convert
from otel_runtree.labels.rows import LabelSet, join_to_items
from otel_runtree.labels.store import LabelStore
from otel_runtree.model.item import Item
from otel_runtree.sinks.folder import file_name


def joined_label_sets(folder: Path, on_error: Callable[[object], object]) -> list[LabelSet]:
    """The labels in our own store, with the columns that their items give them now."""
    stored = LabelStore(folder, on_error).label_sets()
    items = folder_items(folder, {label_set.item_id for label_set in stored}, on_error)
    return [joined(label_set, items.get(label_set.item_id)) for label_set in stored]


def joined(label_set: LabelSet, item: Item | None) -> LabelSet:
    """The labels with their columns filled in from the item, or marked as missing if it is gone."""
    labels = join_to_items(label_set.labels, {label_set.item_id: item} if item else {})
    return label_set._replace(labels=labels, item=item)


def folder_items(folder: Path, wanted: Collection[str], on_error: Callable[[object], object]) -> dict[str, Item]:
    """The wanted items. The folder may hold other files, so read errors are reported only if an item is missing."""
    items: dict[str, Item] = {}
    # A folder target names each file after its item, so the rest of a large folder seldom has to be read.
    own_files = [path for item_id in wanted if (path := folder / file_name(item_id)).is_file()]
    attempts: list[tuple[list[Path], By]] = [(own_files, "trace"), ([folder], "trace"), ([folder], "session")]
    problems: dict[str, object] = {}
    for paths, by in attempts:
        if paths and (missing_ids := set(wanted) - items.keys()):
            for item in stored_items(paths, by, lambda problem: problems.setdefault(str(problem), problem)):
                if item.id in missing_ids and item.revision >= items.get(item.id, item).revision:
                    items[item.id] = item
    if set(wanted) - items.keys():
        for problem in problems.values():
            on_error(problem)
    return items


def stored_items(paths: Iterable[Path | str], by: By, on_error: Callable[[object], object]) -> Iterable[Item]:
    """Every item in the files. They were sampled when they were written, so sampling settings do not apply again."""
    return convert(*paths, by=by, on_error=on_error, sample_rate=1, predicate=lambda item: True)
