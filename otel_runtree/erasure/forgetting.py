"""One `forget`: the stores that its paths lead to, and the order in which they are changed.

1. The runs are entered in each folder's record of forgotten runs, as unfinished. From then on no writer adds them, and
   a later `forget` finishes the work if this one is killed.
2. Each store erases them. Journals go first, since they feed the folders, and the caches last, since they are fed.
3. Each store is searched again. Only if all are clean are the runs no longer unfinished.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from otel_runtree.drivers.erasing import JournalStore, default_journals, journals_in
from otel_runtree.erasure.cached_copies import BucketCopies, Indexes
from otel_runtree.erasure.finding import Criterion, Found, find
from otel_runtree.erasure.places import Bucket, Place, open_place
from otel_runtree.erasure.stored_runs import StoredRuns
from otel_runtree.labels.erasing import LabelsFolder
from otel_runtree.labels.potato.erasing import PotatoStore
from otel_runtree.labels.potato_store import PROJECT_FOLDER
from otel_runtree.labels.store import STORE_FOLDER
from otel_runtree.model.erasure import Runs, Store
from otel_runtree.model.item import Item
from otel_runtree.sinks.targets import POTATO_FOLDER, target_name
from otel_runtree.storage import buckets
from otel_runtree.storage.copies import Copy, copies_of
from otel_runtree.storage.forgotten import ForgottenRuns

# A message names this many files at most.
_FILES_NAMED = 3


@dataclass
class Receipt:
    """It holds no text of any run."""

    counts: dict[str, Counter[str]] = field(default_factory=dict)
    """What each store held of the runs, by its name."""
    left: dict[str, Counter[str]] = field(default_factory=dict)
    """What the second look still found."""
    problems: list[str] = field(default_factory=list)
    """What could not be read or changed."""
    out_of_reach: list[str] = field(default_factory=list)


class Forgetting:
    def __init__(self, names: Sequence[str], ca_file: Path | None = None) -> None:
        """Raises OSError or SettingError if one of the paths cannot be used."""
        self.receipt, self._has_failed = Receipt(), False
        self._named = StoredRuns([open_place(name, ca_file) for name in dict.fromkeys(names)])
        self._copies: list[Copy] = []
        self._stored = [self._named, *self._selections(ca_file)]
        self._own: list[Store] = [self._named]
        """The stores that hold only what belongs to the named paths."""
        self._journals: dict[str, JournalStore] = {}
        self._beside: dict[str, Store] = {}
        for stored in self._stored:
            self._add_stores(stored)
        self._caches: list[Store] = [BucketCopies({place.path for place in self._places()}), Indexes()]
        self._runs, self._traces = Runs(), set[str]()

    def close(self) -> None:
        for stored in self._stored:
            stored.index.close()

    def find(self, criterion: Criterion, progress: Callable[[str, int, int | None], object]) -> Found:
        """Find the runs and fill in the receipt, and change nothing. Raises SettingError for a wrong criterion."""
        for stored in self._stored:
            stored.index.update(progress)
            self.receipt.problems += stored.index.problems
        found = find(criterion, self._named.index, self._other_items(criterion))
        self._runs, self._traces = found.runs, found.traces
        for place in self._named.places:
            with self._reporting(place.name):
                if (unfinished := place.forgotten(place.folder).unfinished).ids:
                    found.included.append(f"ids from an earlier `forget` that did not finish: {len(unfinished.ids):,}")
                    self._runs = Runs(self._runs.ids | unfinished.ids, self._runs.sessions | unfinished.sessions)
        found.runs = self._runs
        if self._runs.ids:
            self.receipt.counts = self._count()
            self.receipt.out_of_reach = list(dict.fromkeys(self._out_of_reach()))
        return found

    def erase(self) -> None:
        """Erase what `find` has found. Raises OSError if the runs cannot be recorded, and has then erased nothing."""
        named = {place.folder: place for place in self._named.places}
        holders = {file.parent: one.place_of(file) for one in self._stored for file in one.last_found.of_items}
        for folder, place in named.items():
            place.change_forgotten(folder, partial(self._record, is_unfinished=True))
        self._has_failed = False
        for folder, place in holders.items():
            if folder not in named:
                with self._reporting(place.name):
                    place.change_forgotten(folder, partial(self._record, is_unfinished=False))
        self._erase(self._stores())
        # A writer that looked at the record just before it changed may have added something since.
        if left := self._count():
            self._erase([store for store in self._stores() if store.name in left or store in self._caches])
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

    def _selections(self, ca_file: Path | None) -> Iterator[StoredRuns]:
        """The targets that `select` has written to from the named paths, and from those targets in turn."""
        paths = [Path(os.path.realpath(place.path)) for place in self._named.places]
        while new := [copy for copy in copies_of(paths) if copy not in self._copies]:
            self._copies += new
            for target in dict.fromkeys(filter(None, map(_reachable_target, new))):
                with self._reporting(target):
                    place = open_place(target, ca_file)
                    if not any(Path(os.path.realpath(place.path)).is_relative_to(path) for path in paths):
                        paths.append(Path(os.path.realpath(place.path)))
                        yield StoredRuns([place])

    def _add_stores(self, stored: StoredRuns) -> None:
        for folder, place in stored.folders.items():
            beside: list[Store] = [LabelsFolder(folder)] if (folder / STORE_FOLDER).is_dir() else []
            beside += [PotatoStore(folder / PROJECT_FOLDER)] if (folder / PROJECT_FOLDER).is_dir() else []
            journals = journals_in(folder) if place.path.is_dir() else []
            # A bucket's copy has only the objects with an input's name, so it cannot stand for these.
            if not isinstance(place, Bucket):
                self._beside |= {store.name: store for store in beside}
                self._journals |= {store.name: store for store in journals}
                self._own += [*beside, *journals] if stored is self._named and place.path.is_dir() else []
        targets = [place.name for place in stored.places] + [str(folder) for folder in stored.folders]
        for target in dict.fromkeys(map(target_name, targets)):
            self._journals = {store.name: store for store in default_journals(target)} | self._journals

    def _places(self) -> list[Place]:
        return [place for stored in self._stored for place in stored.places]

    def _stores(self) -> list[Store]:
        return [*self._journals.values(), *self._stored, *self._beside.values(), *self._caches]

    def _other_items(self, criterion: Criterion) -> Iterator[Item]:
        own, needs_items = {store.name for store in self._own}, criterion.kind == "where"
        for store in self._stores():
            if criterion.is_by_name or store.name in own:
                with self._reporting(store.name):
                    yield from (
                        store.outlines() if isinstance(store, JournalStore) and not needs_items else store.items()
                    )
        for stored in self._stored[1:] if criterion.is_by_name else ():
            yield from stored.index.items()

    def _count(self) -> dict[str, Counter[str]]:
        counts = {}
        for store in self._stores():
            with self._reporting(store.name):
                counts[store.name] = store.count(self._runs)
        return {name: count for name, count in counts.items() if count}

    def _erase(self, stores: Sequence[Store]) -> None:
        for store in stores:
            with self._reporting(store.name):
                store.erase(self._runs)

    def _out_of_reach(self) -> Iterator[str]:
        for stored in self._stored:
            files = stored.last_found
            in_items = {item_id for found in files.of_items.values() for item_id in found.ids}
            query = f"SELECT id FROM copies WHERE path IS NULL AND {stored.index.holding(self._runs.ids)}"
            if converted := {item_id for [item_id] in stored.index.query(query)} - in_items:
                self.receipt.problems.append(
                    f"{len(converted):,} of the runs are in files that are compressed or hold traces and not items, "
                    f"which stay as they are: {_some(files.of_other_formats)}"
                )
            if linked := [file for file in files.of_items if _has_other_name(file, stored.place_of(file))]:
                yield f"the other names or link targets of {_some(linked)}"
        for place in self._places():
            if isinstance(place, Bucket):
                yield f"earlier versions in {place.name}, if the bucket keeps versions"
                if any((place.path / name).is_dir() for name in (STORE_FOLDER, PROJECT_FOLDER)):
                    yield f"the labels that were uploaded to {place.name}"
        yield from self._other_copies()

    def _other_copies(self) -> Iterator[str]:
        reached = {target_name(place.name).rstrip("/") for place in self._places()}
        reached.update(str(folder) for stored in self._stored for folder in stored.folders)
        for journal in self._journals.values():
            for target in sorted(journal.targets() - {"-"}):
                if target.removeprefix(POTATO_FOLDER).rstrip("/") not in reached:
                    yield f"{target} (another target of the journal)"
        for copy in self._copies:
            if copy.kind == "labels sent":
                yield f"the labels sent to {copy.target}; `labels --to` withdraws them if the backend can delete"
            elif not _reachable_target(copy):
                yield f"{copy.target} ({copy.kind})"

    @contextmanager
    def _reporting(self, name: str) -> Iterator[None]:
        """A store that fails does not keep the others from being cleared."""
        try:
            yield
        except (OSError, ValueError) as error:
            self._has_failed = True
            if (problem := f"{name}: {error}") not in self.receipt.problems:
                self.receipt.problems.append(problem)


def _reachable_target(copy: Copy) -> str | None:
    """The path or S3 address of a selection. None for other copies, and for a selection that went to a server."""
    target = copy.target.removeprefix(POTATO_FOLDER)
    is_reachable = target.startswith(buckets.SCHEME) or (Path(target).is_absolute() and Path(target).exists())
    return target if copy.kind == "selection" and is_reachable else None


def _has_other_name(file: Path, place: Place) -> bool:
    return (file.is_symlink() and file != place.path) or file.stat().st_nlink > 1


def _some(files: Sequence[Path]) -> str:
    more = len(files) - _FILES_NAMED
    return ", ".join(map(str, files[:_FILES_NAMED])) + (f" and {more:,} more" if more > 0 else "")
