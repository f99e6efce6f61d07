"""The items that the viewer serves. One thread updates the index while another answers the page's requests."""

from __future__ import annotations

import threading
import time
from collections.abc import Collection

from msgspec import Struct

from otel_runtree.item import Item
from otel_runtree.viewer.page_item import PageItem, Summary, page_item_of


class Changes(Struct):
    version: int
    replace: bool
    """True if the page must discard its list, because `runs` is the whole new one."""
    runs: list[Summary]
    problems: list[str]
    reading: bool


class ItemIndex:
    def __init__(self) -> None:
        self.problems: list[str] = []
        self.reading = True
        self._lock = threading.Lock()
        # Versions start from the clock, so a page left open from an earlier server is out of date and gets a full list.
        self._version = self._last_removal = time.time_ns() // 1000
        self._items: dict[str, tuple[int, PageItem]] = {}
        """By item id, the version at which the item last changed, and the item. The oldest version comes first."""

    def put(self, item: Item) -> None:
        page_item = page_item_of(item)
        with self._lock:
            if page_item != self.get(item.id):
                self._version += 1
                self._items.pop(item.id, None)
                self._items[item.id] = self._version, page_item

    def keep_only(self, ids: Collection[str]) -> None:
        with self._lock:
            for gone in self._items.keys() - ids:
                del self._items[gone]
                self._last_removal = self._version = self._version + 1

    def get(self, item_id: str) -> PageItem | None:
        found = self._items.get(item_id)
        return found and found[1]

    def search(self, words: list[str]) -> list[str]:
        with self._lock:
            items = [item for _, item in self._items.values()]
        return [item.summary.id for item in items if all(word in item.search_text for word in words)]

    def changes(self, since: int) -> Changes:
        reading = self.reading
        with self._lock:
            replace = not self._last_removal <= since <= self._version
            runs = []
            for version, page_item in reversed(self._items.values()):
                if version <= since and not replace:
                    break
                runs.append(page_item.summary)
            return Changes(self._version, replace, runs, self.problems, reading)
