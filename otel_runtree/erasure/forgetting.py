"""One `forget`, in three steps.

1. The runs are entered in each folder's record of forgotten runs, as unfinished. From then on no writer adds them, and
   a later `forget` finishes the work if this one is killed.
2. Each store erases them. The caches go last, since they are filled from the others.
3. Each store is searched again. Only if all are clean are the runs no longer unfinished.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from otel_runtree.erasure.finding import Criterion, Found, find
from otel_runtree.erasure.stored_runs import some_of
from otel_runtree.erasure.stores import Stores
from otel_runtree.model.erasure import Runs, Store
from otel_runtree.storage.forgotten import ForgottenRuns


@dataclass
class Receipt:
    """It holds no text of any run."""

    counts: dict[str, Counter[str]] = field(default_factory=dict)
    """What each store held of the runs, by its name."""
    left: dict[str, Counter[str]] = field(default_factory=dict)
    """What the second look still found."""
    errors: list[str] = field(default_factory=list)
    """What could not be read or changed."""
    other_formats: list[Path] = field(default_factory=list)
    """Files that cannot be changed, of which at least one holds a match."""
    out_of_reach: list[str] = field(default_factory=list)

    @property
    def problems(self) -> list[str]:
        cause = "matches stay in files that do not have one item on each line, such as traces or compressed files"
        return [*self.errors, f"{cause}: {some_of(self.other_formats)}"] if self.other_formats else self.errors


class Forgetting:
    def __init__(self, names: Sequence[str], ca_file: Path | None = None) -> None:
        """Raises OSError or SettingError if one of the paths cannot be used."""
        self.receipt, self._has_failed = Receipt(), False
        self._stores = Stores(names, ca_file, self._reporting)
        self._named = self._stores.named
        self._runs, self._traces = Runs(), set[str]()

    def close(self) -> None:
        self._named.index.close()

    def find(self, criterion: Criterion, progress: Callable[[str, int, int | None], object]) -> Found:
        """Find the runs and fill in the receipt, and change nothing. Raises SettingError for a wrong criterion."""
        named, receipt = self._named, self.receipt
        named.index.update(progress)
        receipt.errors += [
            *named.index.problems,
            *(f"{error.filename}: {error.strerror}" for error in named.unreadable),
        ]
        found = find(criterion, named.index, self._stores.unindexed_items(criterion))
        for place in named.places:
            with self._reporting(place.name):
                if (unfinished := place.forgotten(place.folder).unfinished).ids:
                    found.included.append(f"ids from an earlier `forget` that did not finish: {len(unfinished.ids):,}")
                    found.runs = Runs(found.runs.ids | unfinished.ids, found.runs.sessions | unfinished.sessions)
        self._runs, self._traces = found.runs, found.traces
        if self._runs.ids:
            receipt.counts = self._count()
            receipt.out_of_reach = list(dict.fromkeys(self._stores.out_of_reach()))
            converted = named.files_of_other_formats(self._runs)
            receipt.other_formats = [file for file in converted if file not in named.last_found.of_items]
        return found

    def erase(self) -> None:
        """Erase what `find` has found. Raises OSError if the runs cannot be recorded, and has then erased nothing."""
        stores = self._stores
        named = {place.folder: place for place in self._named.places}
        holders = {
            file.parent: stored.place_of(file) for stored in stores.of_items for file in stored.last_found.of_items
        }
        for folder, place in named.items():
            place.change_forgotten(folder, partial(self._record, is_unfinished=True))
        self._has_failed = False
        for folder, place in holders.items():
            if folder not in named:
                with self._reporting(place.name):
                    place.change_forgotten(folder, partial(self._record, is_unfinished=False))
        # Each store looks for the runs again, since writers could add to it until the runs were recorded.
        self._erase(stores.lasting)
        if self._named.files_of_other_formats(self._runs):
            # Only converting them again shows whether a match is in one that could not be changed.
            self._named.index.update()
            self.receipt.other_formats = self._named.files_of_other_formats(self._runs)
        self._erase(stores.caches)
        # A writer that looked at the record just before it changed may have added something since.
        if left := self._count():
            self._erase([*(store for store in stores.lasting if store.name in left), *stores.caches])
            self.receipt.left = self._count()
        if not self.receipt.left and not self._has_failed:
            for folder, place in named.items():
                with self._reporting(place.name):
                    place.change_forgotten(folder, partial(self._record, is_unfinished=False))

    def _record(self, record: ForgottenRuns, *, is_unfinished: bool) -> bytes:
        ids, sessions, runs = record.unfinished.ids, record.unfinished.sessions, self._runs
        if is_unfinished:
            return record.content(self._traces, Runs(ids | runs.ids, sessions | runs.sessions))
        # Another `forget` may be at work on other runs, and on the same sessions.
        return record.content(self._traces, Runs(ids - runs.ids, sessions if ids - runs.ids else frozenset()))

    def _count(self) -> dict[str, Counter[str]]:
        counts = {}
        for store in (*self._stores.lasting, *self._stores.caches):
            with self._reporting(store.name):
                counts[store.name] = store.count(self._runs)
        return {name: count for name, count in counts.items() if count}

    def _erase(self, stores: Sequence[Store]) -> None:
        for store in stores:
            with self._reporting(store.name):
                store.erase(self._runs)

    @contextmanager
    def _reporting(self, name: str) -> Iterator[None]:
        """A store that fails does not keep the others from being cleared."""
        try:
            yield
        except (OSError, ValueError) as error:
            self._has_failed = True
            if (problem := f"{name}: {error}") not in self.receipt.errors:
                self.receipt.errors.append(problem)
