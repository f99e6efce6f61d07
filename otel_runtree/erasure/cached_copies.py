"""The `Store`s in the user's cache: the indexes, and the local copies of S3 inputs."""

from __future__ import annotations

import os
import sqlite3
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from otel_runtree.analysis import caches, database
from otel_runtree.drivers.offline.bucket_copy import copies_folder
from otel_runtree.erasure.item_lines import holding
from otel_runtree.model.erasure import Runs, trace_id_in
from otel_runtree.model.item import Item
from otel_runtree.storage import late_scores


class Indexes:
    def __init__(self) -> None:
        self.name = str(database.cache_folder())

    def items(self) -> Iterator[Item]:
        return iter(())

    def count(self, runs: Runs) -> Counter[str]:
        return +Counter({"indexed copies": caches.count_copies(runs.ids)})

    def erase(self, runs: Runs) -> None:
        try:
            caches.clear_runs(runs.ids)
        except sqlite3.Error as error:
            raise OSError(str(error)) from None


class BucketCopies:
    """Leaves alone the copies at the paths in `but`, which are brought up to date as their buckets change."""

    def __init__(self, but: Collection[Path]) -> None:
        self.name, self._but = str(copies_folder()), but

    def items(self) -> Iterator[Item]:
        return iter(())

    def count(self, runs: Runs) -> Counter[str]:
        return +Counter({"copies of objects": sum(bool(_holds(file, runs)) for file in self._files())})

    def erase(self, runs: Runs) -> None:
        """A copy that cannot be searched goes too. The next command that needs it fetches it again."""
        for file in self._files():
            if _holds(file, runs) is not False:
                file.unlink(missing_ok=True)

    def _files(self) -> Iterator[Path]:
        for parent, folders, names in os.walk(self.name):
            folders[:] = [name for name in folders if Path(parent, name) not in self._but]
            yield from (file for name in names if (file := Path(parent, name)) not in self._but)


def _holds(file: Path, runs: Runs) -> bool | None:
    """None if the file cannot be searched."""
    if file.parent.parent.name == late_scores.FOLDER:
        return runs.has_id(file.parent.name)
    # Reading every item of a large bucket would take minutes, and the name says which trace it is.
    if file.suffix == ".json" and trace_id_in(file.name):
        return runs.has_id(file.stem)
    with suppress(FileNotFoundError):
        return (found := holding(file, runs)) and found.items > 0
    return False
