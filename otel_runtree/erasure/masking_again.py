"""After `convert` has written items with more masked than before, this masks the other copies of their text."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path

from otel_runtree.analysis import caches
from otel_runtree.erasure.places import Bucket, Place
from otel_runtree.labels.erasing import LabelsFolder
from otel_runtree.labels.potato.erasing import PotatoStore
from otel_runtree.labels.potato.state import PROJECT_FOLDER
from otel_runtree.model.item import Item
from otel_runtree.pipeline.privacy.redact import RedactionSettings, Redactor
from otel_runtree.pipeline.privacy.renaming import HASHED_PREFIX, hashed_id
from otel_runtree.sinks.folder import file_name
from otel_runtree.storage import kept_spans, late_scores

# A trace's id is never masked, so its file need not be read.
_TRACE_FILE = re.compile(r"[0-9a-f]{32}(-[0-9a-f]{16})?\.json")


def mask_again(
    place: Place, settings: RedactionSettings, item_ids: Collection[str], *, is_whole_folder: bool
) -> Iterator[tuple[int, str]]:
    """Mask what belongs to these items and traces or, with `is_whole_folder`, to any. Raises OSError.

    An item whose id is now masked was written to a new file. Its labels move to the new id, and its old file goes.
    Yields how many things of each kind have changed.
    """

    def is_wanted(item_id: str) -> bool:
        return is_whole_folder or item_id in item_ids

    def new_id(item_id: str) -> str:
        return hashed if (hashed := hashed_id(item_id)) in renamed else item_id

    redactor, project = Redactor(settings), place.folder / PROJECT_FOLDER
    # Potato's answers follow a new id only when its whole project is masked, and until then they need the old file.
    may_rename = place.path.is_dir() and (is_whole_folder or not project.is_dir())
    hashed_ids = (key for key in item_ids if may_rename and key.startswith(HASHED_PREFIX))
    renamed = {key for key in hashed_ids if (place.folder / file_name(key)).is_file()}
    yield _mask_late_scores(place, redactor, is_wanted), "late score"
    if not isinstance(place, Bucket):
        labels = LabelsFolder(place.folder)
        if renamed:
            labels.rename_items(new_id)
        yield labels.mask(settings, is_wanted), "label save"
        if is_whole_folder and project.is_dir():
            PotatoStore(project).mask(redactor.item, redactor.comment)
    # The old files go last, so that no label is left without its item if this is cut short.
    if renamed and (old_files := dict(_files_with_old_ids(place.folder, new_id))):
        place.delete([*filter(None, map(kept_spans.find, old_files)), *old_files])
        item_ids = {*item_ids, *old_files.values()}
    place.refresh()
    if is_whole_folder and item_ids:
        caches.clear_runs(item_ids)
    else:
        # An ordinary conversion must neither wait for an index nor fail for one.
        caches.clear_deleted(item_ids)


def _files_with_old_ids(folder: Path, new_id: Callable[[str], str]) -> Iterator[tuple[Path, str]]:
    """Each file that a sink wrote for an item which now has another id, with the id that it has in that file."""
    for file in folder.glob("[!.]*.json"):
        if not _TRACE_FILE.fullmatch(file.name):
            with suppress(ValueError):
                item_id = Item.from_json(file.read_bytes()).id
                if new_id(item_id) != item_id and file.name == file_name(item_id):
                    yield file, item_id


def _mask_late_scores(place: Place, redactor: Redactor, is_wanted: Callable[[str], bool]) -> int:
    count = 0
    for trace_id in filter(is_wanted, late_scores.change_times(str(place.folder))):
        for file in sorted(Path(place.folder, late_scores.FOLDER, trace_id).glob("[!.]*.json")):
            # Whoever reads the item is told of a score that cannot be read.
            with suppress(ValueError):
                stored = late_scores.decoded(file.read_bytes())
                if (masked := redactor.feedback(stored)) != stored:
                    name, content = late_scores.stored_form(masked)
                    place.replace(file, file.with_name(Path(name).name), content)
                    count += 1
    return count
