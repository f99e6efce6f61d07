"""Shares out the runs, so that none goes to more people than were asked for.

A run has that many places. A person takes one by having finished the run as it is now, or by holding a lease on it. A
tab gets a lease on each run that it is handed or opens, renews it while its person works, and gives it up on leaving
the run with no unsaved answer. With two places, a run that Ann has finished and that is open in Bo's tab is closed to
Cy. If Bo walks away, his lease runs out, and Cy gets the run.

The leases are in a file, so they hold across a restart and among several viewers of one folder.
"""

from __future__ import annotations

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from otel_runtree.analysis.index import Index
from otel_runtree.analysis.placing import Placed, covered_ids, placed_labels
from otel_runtree.labels.current import labels_version
from otel_runtree.labels.leases import Lease, Leases
from otel_runtree.labels.store import LabelStore
from otel_runtree.model.jsontext import mend_surrogates

# This outlasts a short break, and a run that was left at lunch is free again the same afternoon.
_LEASE_SECONDS = 30 * 60


class Tab(NamedTuple):
    annotator: str
    id: str


class Assignments:
    def __init__(
        self, index: Index, folder: Path, store: LabelStore, places: int, clock: Callable[[], float] = time.time
    ) -> None:
        self._index, self._folder, self._store, self._places, self._clock = index, folder, store, places, clock
        self._leases = Leases(folder, clock)
        self._cached_finishers = lru_cache(1)(self._find_finishers)
        # After a save every tab asks at once, and only the first should read the labels.
        self._reading_lock = threading.Lock()

    def version(self, annotator: str) -> str:
        """It changes when another person takes a run, leaves one, or lets their lease run out."""
        others = {(lease.item_id, lease.annotator) for lease in self._leases.current() if lease.annotator != annotator}
        return str(hash(frozenset(others)))

    def complete(self) -> list[str]:
        """The runs that enough people have finished."""
        return [item_id for item_id, names in self._finishers().items() if len(names) >= self._places]

    def closed_to(self, annotator: str) -> set[str]:
        """The runs whose places are all taken by other people."""
        return self._closed_to(annotator, self._leases.current())

    def hand_out(self, tab: Tab, choose: Callable[[Collection[str]], str | None]) -> str | None:
        """Lease the run that `choose` picks. It is given the runs that it must not pick."""
        with self._leases.editing() as leases:
            if chosen := choose(self._closed_to(tab.annotator, leases)):
                self._change(leases, tab, held=[chosen])
        return chosen

    def hold(self, tab: Tab, ids: Iterable[str], released: Iterable[str] = ()) -> None:
        """Take or renew the tab's leases on those of the runs that have a place for its annotator."""
        # A tab may still show a run that has been erased, whose id must not be stored again.
        present = {key for key in ids if self._index.query("SELECT 1 FROM items WHERE id = ?", [mend_surrogates(key)])}
        with self._leases.editing() as leases:
            self._change(leases, tab, present - self._closed_to(tab.annotator, leases), released)

    def _change(self, leases: list[Lease], tab: Tab, held: Collection[str], released: Iterable[str] = ()) -> None:
        ended = {*held, *released}
        leases[:] = [lease for lease in leases if (lease.annotator, lease.tab) != tab or lease.item_id not in ended]
        leases += [Lease(item_id, *tab, self._clock() + _LEASE_SECONDS) for item_id in held]

    def _closed_to(self, annotator: str, leases: Iterable[Lease]) -> set[str]:
        # A run is saved before its lease is given up, so reading the labels after the leases misses nobody.
        takers = dict(self._finishers())
        for lease in leases:
            takers[lease.item_id] = takers.get(lease.item_id, set()) | {lease.annotator}
        return {item_id for item_id, names in takers.items() if len(names) >= self._places and annotator not in names}

    def _finishers(self) -> dict[str, set[str]]:
        with self._reading_lock:
            # The versions are arguments only so that a change of either misses the cache.
            return self._cached_finishers(self._index.version, labels_version(self._folder))

    def _find_finishers(self, _index_version: int, _labels_version: str) -> dict[str, set[str]]:
        """A question that was added since does not free a place, so the run goes back to the same people for it."""
        finished = (found for found in self._store.label_sets() if found.store == "viewer" and found.finished)
        by_annotator: defaultdict[str, list[Placed]] = defaultdict(list)
        for placed in placed_labels(self._index, finished):
            by_annotator[placed.labels.annotator].append(placed)
        finishers = defaultdict(set)
        for annotator, own in by_annotator.items():
            for item_id in covered_ids(own, lambda found: found.is_current):
                finishers[item_id].add(annotator)
        return dict(finishers)
