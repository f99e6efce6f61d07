"""Keeps the index up to date while the viewer runs."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Callable
from typing import NoReturn

from otel_runtree.analysis.index import Index

# A new file shows within about a second, but scanning a huge folder never takes more than a tenth of a core.
_MIN_PAUSE_SECONDS = 0.4
_PAUSE_PER_SECOND_OF_SCANNING = 10


class IndexWatcher:
    def __init__(self, index: Index, on_problem: Callable[[str], object]) -> None:
        self._index, self._on_problem = index, on_problem
        self.problems: list[str] = []
        self.reading = True
        """True until the files have been read once."""

    def watch(self) -> NoReturn:
        while True:
            time.sleep(max(_MIN_PAUSE_SECONDS, self._index.scan_seconds * _PAUSE_PER_SECOND_OF_SCANNING))
            self.refresh()

    def refresh(self) -> None:
        """Read what has changed, and report each problem that is new."""
        try:
            self._index.update()
            problems = self._index.problems
        except (OSError, sqlite3.Error) as error:
            problems = [f"cannot bring the index up to date: {error}"]
        known, self.problems, self.reading = set(self.problems), problems, False
        for problem in problems:
            if problem not in known:
                self._on_problem(problem)
