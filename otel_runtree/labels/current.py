"""A folder's labels from all of its stores, without reading any item."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from otel_runtree.labels.potato_store import PROJECT_FOLDER, own_item_id, potato_label_sets, state_files
from otel_runtree.labels.rows import WEBHOOK_PREFIX, LabelSet
from otel_runtree.labels.store import LabelStore
from otel_runtree.model.span import Unreadable

_POSITIONAL_TURN_ID = re.compile(r"t\d+")


class Unit(NamedTuple):
    """What one answer is about, in the same terms for every store."""

    item_id: str
    turn_id: str | None


def unit_of(label_set: LabelSet, turn_id: str | None) -> Unit:
    # Potato's OTLP route numbers the turns of each revision afresh. Such a number means nothing in another revision, so
    # the unit then keeps Potato's item id, which names the revision.
    is_positional = not label_set.item_id.startswith(WEBHOOK_PREFIX) and _POSITIONAL_TURN_ID.fullmatch(turn_id or "")
    is_renamed = label_set.store == "potato" and not is_positional
    return Unit(own_item_id(label_set.item_id) if is_renamed else label_set.item_id, turn_id)


def current_label_sets(folder: Path, on_error: Callable[[Unreadable], object] = lambda problem: None) -> list[LabelSet]:
    """Each annotator's labels on each item, under the id that the item has in the folder.

    The columns that describe the turn are as the store has them, and Potato stores almost none of them.
    `joining.py` fills them in from the items, and finds the stale labels.
    """
    in_potato = [
        replace(label_set, item_id=own_item_id(label_set.item_id))
        for label_set in potato_label_sets(folder / PROJECT_FOLDER, on_error)
    ]
    return in_potato + LabelStore(folder, on_error).label_sets()


def labels_version(folder: Path) -> str:
    """A value that changes whenever `current_label_sets` may have. It costs one `stat` for each annotator."""
    versions = []
    for path in (LabelStore(folder).path, *state_files(folder / PROJECT_FOLDER)):
        with suppress(OSError):
            status = path.stat()
            versions.append((str(path.relative_to(folder)), status.st_ino, status.st_size, status.st_mtime_ns))
    return hashlib.blake2b(repr(versions).encode(), digest_size=16).hexdigest()
