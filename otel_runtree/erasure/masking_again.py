"""After `convert` has written items with more masked than before, this masks the other copies of their text."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path

from otel_runtree.analysis import caches
from otel_runtree.erasure.places import Bucket, Place
from otel_runtree.labels.erasing import LabelsFolder
from otel_runtree.labels.potato.erasing import PotatoStore
from otel_runtree.labels.potato.state import PROJECT_FOLDER
from otel_runtree.pipeline.privacy.redact import RedactionSettings, Redactor
from otel_runtree.storage import late_scores


def mask_again(
    place: Place, settings: RedactionSettings, item_ids: Collection[str], *, is_whole_folder: bool
) -> Iterator[tuple[int, str]]:
    """Mask what belongs to these items and traces or, with `is_whole_folder`, to any. Raises OSError.

    Yields how many things of each kind have changed.
    """

    def is_wanted(item_id: str) -> bool:
        return is_whole_folder or item_id in item_ids

    redactor = Redactor(settings)
    yield _mask_late_scores(place, redactor, is_wanted), "late score"
    if not isinstance(place, Bucket):
        yield LabelsFolder(place.folder).mask(settings, is_wanted), "label save"
        if is_whole_folder and (project := place.folder / PROJECT_FOLDER).is_dir():
            PotatoStore(project).mask(redactor.item, redactor.comment)
    place.refresh()
    if is_whole_folder and item_ids:
        caches.clear_runs(item_ids)
    else:
        # An ordinary conversion must neither wait for an index nor fail for one.
        caches.clear_deleted(item_ids)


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
