"""The stores that some paths lead to, and the copies of their runs that `forget` cannot reach."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from otel_runtree.drivers.erasing import JournalStore, default_journals, folders_with_undelivered_items, journals_in
from otel_runtree.erasure.cached_copies import BucketCopies, Indexes
from otel_runtree.erasure.finding import Criterion
from otel_runtree.erasure.places import Bucket, Place, open_place
from otel_runtree.erasure.stored_runs import NamedRuns, SelectedRuns, StoredRuns, deleted_runs, some_of
from otel_runtree.labels.erasing import LabelsFolder
from otel_runtree.labels.potato.erasing import PotatoStore
from otel_runtree.labels.potato.state import PROJECT_FOLDER
from otel_runtree.labels.store import STORE_FOLDER
from otel_runtree.model.erasure import Store
from otel_runtree.model.item import Item
from otel_runtree.sinks.targets import POTATO_FOLDER, target_name
from otel_runtree.storage import buckets
from otel_runtree.storage.copies import Copy, copies_of


class Stores:
    def __init__(
        self, names: Sequence[str], ca_file: Path | None, reporting: Callable[[str], AbstractContextManager[None]]
    ) -> None:
        """Raises OSError or SettingError for a path that cannot be used. `reporting` takes any other store's error."""
        self._reporting = reporting
        self.named = NamedRuns([open_place(name, ca_file) for name in dict.fromkeys(names)])
        self._copies: list[Copy] = []
        self.of_items: list[StoredRuns] = [self.named, *self._selections(ca_file)]
        self._places = [place for stored in self.of_items for place in stored.places]
        self._journals: dict[str, JournalStore] = {}
        self._beside: dict[str, Store] = {}
        # What lies beside a named file may belong to the other files there.
        self._own_folders = [folder for folder, place in self.named.folders.items() if place.path.is_dir()]
        self._own: set[str] = set()
        """The names of the stores that lie in those folders."""
        for stored in self.of_items:
            self._add_stores_beside(stored)
        self.lasting: list[Store] = [*self._journals.values(), *self.of_items, *self._beside.values()]
        """In the order of erasing. Journals go first, since they feed the folders."""
        self.caches: list[Store] = [BucketCopies({place.path for place in self._places}), Indexes()]

    def unindexed_items(self, criterion: Criterion) -> Iterator[Item]:
        """The runs that the criterion must be tested on, besides those of the named paths' index."""
        for store in self.lasting:
            with self._reporting(store.name):
                if not (criterion.is_by_name or store.name in self._own):
                    folders = self._own_folders if store is self.named else []
                    yield from (item for folder in folders for item in deleted_runs(folder))
                elif isinstance(store, JournalStore) and criterion.kind != "where":
                    yield from store.outlines()
                else:
                    yield from store.items()

    def out_of_reach(self) -> Iterator[str]:
        """Call it after each store has counted the runs."""
        for stored in self.of_items:
            if linked := [file for file in stored.last_found.of_items if _has_other_name(file, stored.place_of(file))]:
                yield f"the other names or link targets of {some_of(linked)}"
        if self.named.linked_folders:
            yield f"the linked folders {some_of(self.named.linked_folders)}"
        paths = {place.path for place in self._places}
        for folder in self.named.folders.keys() - self._own_folders:
            if others := sorted(set(folder.glob("*.jsonl")) - paths):
                yield f"{some_of(others)}, though the labels and late scores in that folder are erased"
        for place in (place for place in self._places if isinstance(place, Bucket)):
            yield f"earlier versions in {place.name}, if the bucket keeps versions"
            if any((place.path / name).is_dir() for name in (STORE_FOLDER, PROJECT_FOLDER)):
                yield f"the labels that were uploaded to {place.name}"
        for name in (name for name in folders_with_undelivered_items() if name not in self._journals):
            yield f"{name} (items that wait for other targets; name that folder to erase from it)"
        yield from self._other_copies()

    def _other_copies(self) -> Iterator[str]:
        reached = {name.rstrip("/") for stored in self.of_items for name in _target_names(stored)}
        targets: list[tuple[str, str]] = [
            (copy.target, copy.kind) for copy in self._copies if copy.kind != "labels sent"
        ]
        for journal in self._journals.values():
            targets += [(target, "another target of the journal") for target in sorted(journal.targets() - {"-"})]
        for target, kind in targets:
            if target.removeprefix(POTATO_FOLDER).rstrip("/") not in reached:
                yield f"{target} ({kind})"
        for copy in (copy for copy in self._copies if copy.kind == "labels sent"):
            yield f"the labels sent to {copy.target}; `labels --to` withdraws them if the backend can delete"

    def _selections(self, ca_file: Path | None) -> Iterator[SelectedRuns]:
        """The targets that `select` has written to from the named paths, and from those targets in turn."""
        named = [Path(os.path.realpath(place.path)) for place in self.named.places]
        followed: list[Path] = []
        while new := [copy for copy in copies_of(named, followed) if copy not in self._copies]:
            self._copies += new
            for target in filter(None, map(_selection_target, new)):
                with self._reporting(target):
                    path = Path(os.path.realpath((place := open_place(target, ca_file)).path))
                    is_covered = path in followed or any(map(path.is_relative_to, named))
                    if not is_covered and not (selection := SelectedRuns(place)).is_reused:
                        followed.append(path)
                        yield selection

    def _add_stores_beside(self, stored: StoredRuns) -> None:
        for folder, place in stored.folders.items():
            # A bucket's copy has only the objects with an input's name, so it cannot stand for labels or a journal.
            if isinstance(place, Bucket):
                continue
            beside: list[Store] = [LabelsFolder(folder)] if (folder / STORE_FOLDER).is_dir() else []
            beside += [PotatoStore(folder / PROJECT_FOLDER)] if (folder / PROJECT_FOLDER).is_dir() else []
            self._beside |= {store.name: store for store in beside}
            if stored is self.named and place.path.is_dir():
                journals = {store.name: store for store in journals_in(folder)}
                self._journals |= journals
                self._own.update(journals, (store.name for store in beside))
        for target in _target_names(stored):
            self._journals = {store.name: store for store in default_journals(target)} | self._journals


def _target_names(stored: StoredRuns) -> set[str]:
    """The names under which a journal or a record of a copy may know these paths."""
    names = [place.name for place in stored.places]
    names += [str(folder) for folder, place in stored.folders.items() if place.path.is_dir()]
    return {*map(target_name, names), *map(os.path.realpath, names)}


def _selection_target(copy: Copy) -> str | None:
    """The path or S3 address of a selection. None for other copies, and for a selection that went to a server."""
    target = copy.target.removeprefix(POTATO_FOLDER)
    is_reachable = target.startswith(buckets.SCHEME) or (Path(target).is_absolute() and Path(target).exists())
    return target if copy.kind == "selection" and is_reachable else None


def _has_other_name(file: Path, place: Place) -> bool:
    return (file.is_symlink() and file != place.path) or file.stat().st_nlink > 1
