"""The `Store`s of what sinks write: files of items, their late scores and kept spans, and what a killed writer left."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from otel_runtree.analysis.index import Index
from otel_runtree.drivers.offline.convert import load
from otel_runtree.erasure.item_lines import Holding, holding, is_line_of
from otel_runtree.erasure.places import Place
from otel_runtree.labels.store import STORE_FOLDER
from otel_runtree.model.erasure import Runs, empty_item
from otel_runtree.model.item import Item
from otel_runtree.storage import kept_spans, late_scores
from otel_runtree.storage.files import TEMPORARY_NAME

# A message names this many paths at most. A shell's pattern may have given thousands.
_PATHS_NAMED = 3


def some_of(paths: Sequence[object]) -> str:
    more = len(paths) - _PATHS_NAMED
    return ", ".join(map(str, paths[:_PATHS_NAMED])) + (f" and {more:,} more" if more > 0 else "")


@dataclass
class Files:
    """The files that hold some runs."""

    of_items: dict[Path, Holding] = field(default_factory=dict)
    beside_items: defaultdict[str, list[Path]] = field(default_factory=partial(defaultdict, list))
    """The other files, by the plural noun under which the receipt counts them."""
    errors: list[OSError] = field(default_factory=list)

    @contextmanager
    def noting_errors(self) -> Iterator[None]:
        """A file that cannot be read or changed does not keep the others from being erased."""
        try:
            yield
        except FileNotFoundError:
            pass
        except OSError as error:
            self.errors.append(error)


class StoredRuns(ABC):
    def __init__(self, places: Sequence[Place], folders: dict[Path, Place]) -> None:
        self.name, self.places = some_of([place.name for place in places]), places
        self.folders = folders
        """Each folder that may have late scores, kept spans or labels beside its items."""
        self._named_files = {place.path: place for place in places}
        self.last_found = Files()
        """What the last call of `count` or `erase` found."""

    @abstractmethod
    def _files_to_search(self, runs: Runs) -> Iterable[Path]: ...

    def items(self) -> Iterator[Item]:
        return (item for folder in self.folders for item in deleted_runs(folder))

    def count(self, runs: Runs) -> Counter[str]:
        files = self._find(runs)
        counts = Counter({"items": sum(found.items for found in files.of_items.values())})
        return +counts + Counter({noun: len(paths) for noun, paths in files.beside_items.items()})

    def erase(self, runs: Runs) -> None:
        files, deleted = self._find(runs), defaultdict(list)
        for file, found in files.of_items.items():
            # A file that a sink appends to stays, since a line may be on its way into it.
            if found.has_others or file.suffix.lower() in (".jsonl", ".ndjson"):
                with files.noting_errors():
                    self.place_of(file).keep_lines(file, lambda line: not is_line_of(line, runs))
            else:
                deleted[self.place_of(file), file.parent].append(file)
        for file in (file for paths in files.beside_items.values() for file in paths):
            deleted[self.place_of(file), file.parent].append(file)
        for (place, _), paths in deleted.items():
            with files.noting_errors():
                place.delete(paths)
        for folder in self.folders:
            with files.noting_errors():
                for scores in _score_folders(folder, runs):
                    scores.rmdir()
        if files.errors:
            raise OSError(some_of(list(dict.fromkeys(map(str, files.errors)))))

    def place_of(self, file: Path) -> Place:
        return self._named_files.get(file) or next(self.folders[path] for path in file.parents if path in self.folders)

    def _find(self, runs: Runs) -> Files:
        for place in self.places:
            place.refresh()
        files = Files()
        for file in sorted(self._files_to_search(runs)):
            with files.noting_errors():
                if (found := holding(file, runs)) and found.items:
                    files.of_items[file] = found
        beside = files.beside_items
        beside["late scores"] = []
        beside["files of kept spans"] = list(filter(None, map(kept_spans.find, files.of_items)))
        for folder in self.folders:
            with files.noting_errors():
                beside["late scores"] += [file for scores in _score_folders(folder, runs) for file in scores.iterdir()]
            with files.noting_errors():
                orphans = kept_spans.orphans(folder)
                beside["files of kept spans"] += [file for file in orphans if _are_spans_of(file, runs)]
            with files.noting_errors():
                beside["unfinished files"] += [file for file in _temporary_files(folder) if _mentions(file, runs)]
        self.last_found = files
        return files


class NamedRuns(StoredRuns):
    """The paths that the user has named, with their subfolders. An index says which of their files to search."""

    def __init__(self, places: Sequence[Place]) -> None:
        self.unreadable: list[OSError] = []
        self.linked_folders: list[Path] = []
        """The symbolic links to folders. They are not searched, as no command reads them."""
        super().__init__(places, {folder: place for place in places for folder in self._folders_of(place)})
        self.index = Index([str(place.path) for place in places])

    def files_of_other_formats(self, runs: Runs) -> list[Path]:
        """The files that are not items but were converted for the index, if one of the runs came from any of them."""
        if not self.index.query(f"SELECT 1 FROM copies WHERE path IS NULL AND {self.index.holding(runs.ids)}"):
            return []
        return [Path(os.fsdecode(path)) for [path] in self.index.query("SELECT path FROM files WHERE read_to IS NULL")]

    def _files_to_search(self, runs: Runs) -> Iterable[Path]:
        return map(Path, self.index.files_that_may_hold(runs.ids))

    def _folders_of(self, place: Place) -> Iterator[Path]:
        if not place.path.is_dir():
            yield place.folder
            return
        for parent, folders, _ in os.walk(place.path, onerror=self.unreadable.append):
            folders[:] = sorted(name for name in folders if not name.startswith(".") and name != late_scores.FOLDER)
            self.linked_folders += filter(Path.is_symlink, (Path(parent, name) for name in folders))
            yield Path(parent)


class SelectedRuns(StoredRuns):
    """A target of `select`. Nobody has named it, so only the files that `select` writes there are looked at."""

    def __init__(self, place: Place) -> None:
        super().__init__([place], {place.folder: place})
        files = self._files_to_search(Runs())
        self._items = list(load(*(file for file in files if holding(file, Runs())), on_error=lambda problem: None))

    @property
    def is_reused(self) -> bool:
        """True if it has items and `select` chose none of them, so that it is now something else of the same name."""
        return bool(self._items) and not any(item.selection for item in self._items)

    def items(self) -> Iterator[Item]:
        yield from self._items
        yield from super().items()

    def _files_to_search(self, runs: Runs) -> Iterable[Path]:
        [place] = self.places
        return filter(Path.is_file, place.path.glob("*.json")) if place.path.is_dir() else [place.path]


def deleted_runs(folder: Path) -> Iterator[Item]:
    """The runs that have kept spans and no item here, and all that have late scores."""
    if orphans := kept_spans.orphans(folder):
        yield from load(*orphans, on_error=lambda problem: None)
    for trace_id, scored_ns in late_scores.change_times(str(folder)).items():
        yield empty_item(trace_id, datetime.fromtimestamp(scored_ns / 1e9, UTC).isoformat())


def _score_folders(folder: Path, runs: Runs) -> list[Path]:
    return [folder / late_scores.FOLDER / name for name in _names_in(folder / late_scores.FOLDER) if name in runs.ids]


def _names_in(folder: Path) -> list[str]:
    with suppress(FileNotFoundError, NotADirectoryError):
        return os.listdir(folder)  # noqa: PTH208 (a `Path` for each of many files is slow)
    return []


def _temporary_files(folder: Path) -> Iterator[Path]:
    for parent in (folder, folder / kept_spans.FOLDER, folder / STORE_FOLDER):
        yield from (parent / name for name in filter(TEMPORARY_NAME.fullmatch, _names_in(parent)))


def _mentions(file: Path, runs: Runs) -> bool:
    with suppress(FileNotFoundError), file.open("rb") as lines:
        return any(map(runs.is_named_in, lines))
    return False


def _are_spans_of(file: Path, runs: Runs) -> bool:
    header = kept_spans.header_of(file)
    return any(map(runs.has_id, [header.id, *header.traces] if header else [file.stem]))
