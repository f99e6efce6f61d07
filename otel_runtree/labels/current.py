"""A folder's labels from all of its stores, before they are joined to its items."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from otel_runtree.labels.potato.labelled import PotatoLabels
from otel_runtree.labels.potato_store import PROJECT_FOLDER, state_files
from otel_runtree.labels.rows import LabelSet
from otel_runtree.labels.store import LabelStore


class Unit(NamedTuple):
    """What one answer is about, in the same terms for every store."""

    item_id: str
    turn_id: str | None


def unit_of(label_set: LabelSet, turn_id: str | None) -> Unit:
    return Unit(label_set.item_id, turn_id)


def current_label_sets(folder: Path, on_error: Callable[[object], object] = lambda problem: None) -> list[LabelSet]:
    """Each annotator's labels on each item, under the id that the item has in the folder.

    The columns that describe the turn are as the store has them, and Potato stores almost none of them.
    `joining.py` fills them in from the items, and finds the stale labels.
    """
    in_potato = list(PotatoLabels(folder, folder / PROJECT_FOLDER, on_error).label_sets())
    return in_potato + LabelStore(folder, on_error).label_sets()


def labels_version(folder: Path) -> str:
    """A value that changes whenever `current_label_sets` may have, and is empty if there is no store.

    It costs one `stat` for each annotator.
    """
    versions = []
    for path in (LabelStore(folder).path, *state_files(folder / PROJECT_FOLDER)):
        with suppress(OSError):
            status = path.stat()
            versions.append((str(path.relative_to(folder)), status.st_ino, status.st_size, status.st_mtime_ns))
    return hashlib.blake2b(repr(versions).encode(), digest_size=16).hexdigest() if versions else ""
