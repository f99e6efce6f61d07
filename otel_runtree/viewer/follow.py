"""Keeps a shelf in step with the files."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NoReturn

from otel_runtree.file_changes import Stamps, changed, stamps_of
from otel_runtree.item import Item
from otel_runtree.offline.report import Report
from otel_runtree.viewer.index import Shelf

Read = Callable[[Sequence[str], Report], Iterator[Item]]

_LEAST_PAUSE = 0.4
_REST_PER_SECOND_OF_SCANNING = 10
_OWN_ITEM = b'{"schema_version":'


class Follower:
    def __init__(self, paths: Sequence[str], read: Read, shelf: Shelf, on_problem: Callable[[str], object]) -> None:
        self._paths, self._read, self._shelf, self._on_problem = paths, read, shelf, on_problem
        self._stamps: Stamps | None = None

    def follow(self) -> NoReturn:
        while True:
            time.sleep(max(_LEAST_PAUSE, self.refresh() * _REST_PER_SECOND_OF_SCANNING))

    def refresh(self) -> float:
        """Read what has changed. Returns the processor time that it took to find out."""
        started = time.thread_time()
        before, self._stamps = self._stamps, stamps_of(self._paths)
        spent = time.thread_time() - started
        if before is None:
            self._read_all()
        elif before != self._stamps and "-" not in self._paths:
            paths = changed(before, self._stamps)
            may_be_mended = self._shelf.problems and any(path in before for path in paths)
            if before.keys() <= self._stamps.keys() and not may_be_mended and all(map(_stands_alone, paths)):
                self._shelve(paths, self._shelf.problems)
            else:
                self._read_all()
        return spent

    def _read_all(self) -> None:
        self._shelf.keep_only(self._shelve(self._paths, []))
        self._shelf.reading = False

    def _shelve(self, paths: Sequence[str], earlier_problems: list[str]) -> set[str]:
        ids, problems = set(), list(earlier_problems)
        for item in self._read(paths, Report(lambda problem: problems.append(str(problem)))):
            ids.add(item.id)
            self._shelf.put(item)
        known, self._shelf.problems = set(self._shelf.problems), problems
        for problem in problems:
            if problem not in known:
                self._on_problem(problem)
        return ids


def _stands_alone(path: str) -> bool:
    """True for a file of the folder sink. Any other may hold a part of a trace whose rest lies elsewhere."""
    try:
        with Path(path).open("rb") as file:
            return path.endswith(".json") and file.read(len(_OWN_ITEM)) == _OWN_ITEM
    except OSError:
        return False
