"""The labels beside the viewer's paths. They are read only when something needs them, and again only after a change."""

from __future__ import annotations

import threading
from functools import lru_cache

from otel_runtree.analysis.index import Index
from otel_runtree.analysis.label_tables import load_labels
from otel_runtree.labels.current import FolderLabels, labels_version
from otel_runtree.labels.rows import LabelSet
from otel_runtree.model.item import Item
from otel_runtree.viewer.shown_labels import RelatedIds, ShownLabel, labels_on


class LiveLabels:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._lock = threading.Lock()
        self._in_tables = 0, ""
        self._stored = FolderLabels(index.folders)
        self._cached_sets = lru_cache(1)(self._read_sets)
        self.problems: list[str] = []
        """What could not be read when the tables were last filled."""

    @property
    def version(self) -> str:
        """It changes with any store of labels, and is empty if there is none."""
        return "".join(map(labels_version, self._index.folders))

    def fill_tables(self) -> tuple[int, str]:
        """Bring the index's tables of labels up to date. Returns a value that changes whenever they may have."""
        with self._lock:
            version = self.version
            # A change of the runs can make a label stale, but without labels it changes nothing.
            wanted = self._index.version if version else 0, version
            if wanted != self._in_tables:
                self.problems = load_labels(self._index).problems
                self._in_tables = wanted
            return wanted

    def on_item(self, item: Item) -> list[ShownLabel]:
        """This leaves the tables alone, since filling them takes seconds once a judge has answered many runs."""
        return labels_on(self._index, item, self._cached_sets(self.version, RelatedIds.of(item)))

    def _read_sets(self, version: str, ids: RelatedIds) -> list[LabelSet]:
        return self._stored.label_sets(ids.has) if version else []
