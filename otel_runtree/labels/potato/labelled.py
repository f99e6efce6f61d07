"""Joins Potato's labels to their items, on whichever route those reached it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from otel_runtree.labels.items import folder_items, joined
from otel_runtree.labels.potato.items import copied_items, ingested_items
from otel_runtree.labels.potato_store import PROJECT_FOLDER, potato_label_sets
from otel_runtree.labels.rows import Finished, LabelSet, scale_point, turn_ids
from otel_runtree.model.item import Item, read_item
from otel_runtree.model.questions import Question
from otel_runtree.sinks.potato.safe_copy import original_item


def joined_potato_label_sets(
    folder: Path, project: Path, asked: Sequence[Question], on_error: Callable[[object], None]
) -> Iterator[LabelSet]:
    stored = list(potato_label_sets(project, on_error))
    wanted = {label_set.item_id for label_set in stored}
    items = _existing_items(folder, project, wanted, on_error)
    removed = copied_items(project, wanted - items.keys())
    scales = {question.name for question in asked if question.type == "scale"}
    # Potato does not record that someone is done with an item, so we take them to be once they have answered these.
    needed = {question.name for question in asked if question.required}
    needed = needed or {
        question.name for question in asked if question.turns is None and question.type in ("choice", "scale")
    }
    for label_set in stored:
        item = items.get(label_set.item_id) or removed.get(label_set.item_id)
        rows = joined(label_set, item).labels
        rows = [replace(row, value=scale_point(row.value)) if row.scheme in scales else row for row in rows]
        if label_set.item_id in removed:
            rows = [replace(row, missing="item") for row in rows]
        is_finished = needed <= {row.scheme for row in rows}
        finished = Finished([question.name for question in asked], turn_ids(item) if item else [])
        yield label_set._replace(labels=rows, item=item, finished=finished if is_finished else None)


def _existing_items(
    folder: Path, project: Path, wanted: Collection[str], on_error: Callable[[object], None]
) -> dict[str, Item]:
    # An ingested item is what the annotator saw, even where the folder has one of the same id.
    items = {potato_id: item for potato_id, item in ingested_items(project, on_error) if potato_id in wanted}
    in_folder = folder_items(folder, set(wanted) - items.keys(), on_error)
    if project.name != PROJECT_FOLDER:
        # A Potato of the user's own reads the folder itself, so its files are the copies of a potato+folder target.
        in_folder = {item_id: read_item(original_item(item.to_dict())) for item_id, item in in_folder.items()}
    return items | in_folder
