"""The entries on show. One thread fills the shelf while another answers the page."""

from __future__ import annotations

import threading
import time
from collections.abc import Collection

from msgspec import Struct

from otel_runtree.item import Item
from otel_runtree.viewer.page_item import Entry, Summary, entry_of


class Changes(Struct):
    version: int
    replace: bool
    """The page must forget what it has: `runs` is the whole list."""
    runs: list[Summary]
    problems: list[str]
    reading: bool


class Shelf:
    def __init__(self) -> None:
        self.problems: list[str] = []
        self.reading = True
        self._lock = threading.Lock()
        # Counting from the clock puts a page that outlived an earlier server behind this one.
        self._version = self._last_removal = time.time_ns() // 1000
        self._held: dict[str, tuple[int, Entry]] = {}
        """By id: the version that brought it, and the entry. Oldest version first."""

    def put(self, item: Item) -> None:
        entry = entry_of(item)
        with self._lock:
            if entry != self.get(item.id):
                self._version += 1
                self._held.pop(item.id, None)
                self._held[item.id] = self._version, entry

    def keep_only(self, ids: Collection[str]) -> None:
        with self._lock:
            for gone in self._held.keys() - ids:
                del self._held[gone]
                self._last_removal = self._version = self._version + 1

    def get(self, item_id: str) -> Entry | None:
        held = self._held.get(item_id)
        return held and held[1]

    def search(self, words: list[str]) -> list[str]:
        with self._lock:
            entries = [entry for _, entry in self._held.values()]
        return [entry.summary.id for entry in entries if all(word in entry.words for word in words)]

    def changes(self, since: int) -> Changes:
        reading = self.reading
        with self._lock:
            replace = not self._last_removal <= since <= self._version
            runs = []
            for version, entry in reversed(self._held.values()):
                if version <= since and not replace:
                    break
                runs.append(entry.summary)
            return Changes(self._version, replace, runs, self.problems, reading)
