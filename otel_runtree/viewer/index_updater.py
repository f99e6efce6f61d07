"""Keeps the viewer's index up to date with the files."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NoReturn

from otel_runtree.file_changes import FileVersions, changed, file_versions
from otel_runtree.item import Item
from otel_runtree.offline.report import Report
from otel_runtree.viewer.index import ItemIndex

Read = Callable[[Sequence[str], Report], Iterator[Item]]

# A new file shows within about a second, but scanning a huge folder never takes more than a tenth of a core.
_MIN_PAUSE_SECONDS = 0.4
_REST_PER_SECOND_OF_SCANNING = 10
_OWN_ITEM = b'{"schema_version":'


class IndexUpdater:
    def __init__(self, paths: Sequence[str], read: Read, index: ItemIndex, on_problem: Callable[[str], object]) -> None:
        self._paths, self._read, self._index, self._on_problem = paths, read, index, on_problem
        self._versions: FileVersions | None = None

    def follow(self) -> NoReturn:
        while True:
            time.sleep(max(_MIN_PAUSE_SECONDS, self.refresh() * _REST_PER_SECOND_OF_SCANNING))

    def refresh(self) -> float:
        """Read the files that have changed, and return the CPU seconds that the scan for them took."""
        started = time.thread_time()
        before, self._versions = self._versions, file_versions(self._paths)
        spent = time.thread_time() - started
        if before is None:
            self._read_all()
        elif before != self._versions and "-" not in self._paths:
            paths = changed(before, self._versions)
            may_be_fixed = self._index.problems and any(path in before for path in paths)
            if before.keys() <= self._versions.keys() and not may_be_fixed and all(map(_is_whole_item, paths)):
                self._read_into_index(paths, self._index.problems)
            else:
                self._read_all()
        return spent

    def _read_all(self) -> None:
        self._index.keep_only(self._read_into_index(self._paths, []))
        self._index.reading = False

    def _read_into_index(self, paths: Sequence[str], earlier_problems: list[str]) -> set[str]:
        ids, problems = set(), list(earlier_problems)
        for item in self._read(paths, Report(lambda problem: problems.append(str(problem)))):
            ids.add(item.id)
            self._index.put(item)
        known, self._index.problems = set(self._index.problems), problems
        for problem in problems:
            if problem not in known:
                self._on_problem(problem)
        return ids


def _is_whole_item(path: str) -> bool:
    """True for an item that the folder sink wrote. Any other file may hold just one part of a trace."""
    try:
        with Path(path).open("rb") as file:
            return path.endswith(".json") and file.read(len(_OWN_ITEM)) == _OWN_ITEM
    except OSError:
        return False
