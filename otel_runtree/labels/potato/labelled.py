"""Joins Potato's labels to their items, on whichever route those reached it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from otel_runtree.labels.items import FolderItems
from otel_runtree.labels.joining import joined
from otel_runtree.labels.potato.items import copied_items, ingested_items
from otel_runtree.labels.potato_store import PROJECT_FOLDER, potato_label_sets
from otel_runtree.labels.rows import LabelSet, scale_point
from otel_runtree.labels.subjects import Subjects
from otel_runtree.model.item import read_item
from otel_runtree.model.questions import Question
from otel_runtree.sinks.potato.safe_copy import original_item


def joined_potato_label_sets(
    folder: Path, project: Path, asked: Sequence[Question], on_error: Callable[[object], None]
) -> Iterator[LabelSet]:
    stored = list(potato_label_sets(project, on_error))
    wanted = {label_set.item_id for label_set in stored}
    # An ingested item is what the annotator saw, even where the folder has one of the same id.
    ingested = {potato_id: item for potato_id, item in ingested_items(project, on_error) if potato_id in wanted}
    in_folder = FolderItems(folder, wanted - ingested.keys(), on_error)
    removed = copied_items(project, {key for key in wanted - ingested.keys() if not in_folder.subjects(key)})
    scales = {question.name for question in asked if question.type == "scale"}
    # Potato does not record that someone is done with an item, so we take them to be once they have answered these.
    needed = {question.name for question in asked if question.required}
    needed = needed or {
        question.name for question in asked if question.turns is None and question.type in ("choice", "scale")
    }
    for label_set in stored:
        item = ingested.get(label_set.item_id) or removed.get(label_set.item_id)
        subjects = Subjects(item) if item else in_folder.subjects(label_set.item_id)
        if subjects and not item and project.name != PROJECT_FOLDER:
            # A Potato of the user's own reads the folder itself, so its files are the copies of a potato+folder target.
            subjects = Subjects(read_item(original_item(subjects.item.to_dict())))
        if needed <= {row.scheme for row in label_set.labels}:
            label_set.finished = dict.fromkeys((question.name for question in asked), subjects.seen if subjects else ())
        result = joined(label_set, subjects, asked)
        for row in result.labels:
            row.value = scale_point(row.value) if row.scheme in scales else row.value
            row.missing = "item" if label_set.item_id in removed else row.missing
        yield result
