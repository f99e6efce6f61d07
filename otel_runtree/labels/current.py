"""A folder's labels from all of its stores, before they are joined to its items."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from otel_runtree.labels.potato.labelled import PotatoLabels
from otel_runtree.labels.potato.state import PROJECT_FOLDER, state_files
from otel_runtree.labels.rows import LabelSet
from otel_runtree.labels.store import LabelStore, file_version
from otel_runtree.model.modes import MODES_FILE, Change, Given, ModesError, present_answers, read_modes


def current_label_sets(folder: Path, on_error: Callable[[object], object] = lambda problem: None) -> list[LabelSet]:
    """Each annotator's labels on each item, under the id that the item has in the folder.

    The columns that describe the turn are as the store has them, and Potato stores almost none of them.
    `joining.py` fills them in from the items, and finds the stale labels.
    """
    return _in_potato(folder, on_error) + LabelStore(folder, on_error).label_sets()


def _in_potato(folder: Path, on_error: Callable[[object], object]) -> list[LabelSet]:
    label_sets = PotatoLabels(folder, folder / PROJECT_FOLDER, on_error).label_sets()
    return under_present_names(label_sets, mode_history(folder))


class FolderLabels:
    """The labels of several folders. Of our own store, a later call reads only the lines that have been added."""

    def __init__(self, folders: Sequence[Path], on_error: Callable[[object], object] = lambda problem: None) -> None:
        self._stores, self._on_error = {folder: LabelStore(folder, on_error) for folder in folders}, on_error

    def label_sets(self, on: Callable[[str], bool] = lambda item_id: True) -> list[LabelSet]:
        """As `current_label_sets`, on the items whose ids `on` accepts."""
        histories, label_sets = [mode_history(folder) for folder in self._stores], []
        for (folder, store), own in zip(self._stores.items(), histories, strict=True):
            in_potato = [found for found in _in_potato(folder, self._on_error) if on(found.item_id)]
            # `judge runs/ review/` stores answers in one folder to the modes of another, whose history they follow.
            own_names = {change.target for change in own} - {None}
            others = [change for history in histories for change in history if own_names.isdisjoint(change.sources)]
            label_sets += under_present_names(in_potato + store.label_sets(on=on), others)
        return label_sets


def mode_history(folder: Path) -> list[Change]:
    """The changes to the folder's failure modes. If the file cannot be read, its `LabelStore` says so."""
    with suppress(ModesError):
        return read_modes(folder).history
    return []


def under_present_names(label_sets: Iterable[LabelSet], history: Sequence[Change]) -> list[LabelSet]:
    """The labels once failure modes have been renamed, merged and deleted. A `LabelStore` does this for its own."""
    if not (sources := {name for change in history for name in change.sources}):
        return list(label_sets)
    concerned, results = sources | {change.target for change in history}, []
    for found in label_sets:
        on_modes = [label for label in found.labels if label.scheme in concerned and label.turn_id is None]
        present = present_answers(history, [Given(label.scheme, label.value, label.time or "") for label in on_modes])
        labels = [label for label in found.labels if label not in on_modes]
        labels += [
            replace(label, scheme=now.name, time=now.time or None)
            for label in on_modes
            if (now := present.get(label.scheme))
        ]
        examples = {present[name].name if name in present else name: ids for name, ids in found.examples.items()}
        results.append(replace(found, labels=labels, examples=examples))
    return results


def labels_version(folder: Path) -> str:
    """A value that changes whenever `current_label_sets` may have, and is empty if there is no store.

    It costs one `stat` for each annotator.
    """
    paths = LabelStore(folder).path, folder / MODES_FILE, *state_files(folder / PROJECT_FOLDER)
    versions = [(str(path.relative_to(folder)), *version) for path in paths if (version := file_version(path))]
    return hashlib.blake2b(repr(versions).encode(), digest_size=16).hexdigest() if versions else ""
