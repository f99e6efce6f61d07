"""The `Store` of what sinks write: files of items, their late scores and kept spans, and what a killed writer left."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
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

# A store is named after this many of its paths. A shell's pattern may have given thousands.
_PATHS_IN_NAME = 3


@dataclass
class Files:
    """The files that hold some runs."""

    of_items: dict[Path, Holding] = field(default_factory=dict)
    beside_items: defaultdict[str, list[Path]] = field(default_factory=partial(defaultdict, list))
    """By a plural noun."""
    of_other_formats: list[Path] = field(default_factory=list)
    """These were not searched, and cannot be changed."""


class StoredRuns:
    def __init__(self, places: Sequence[Place]) -> None:
        more = len(places) - _PATHS_IN_NAME
        self.name = ", ".join(place.name for place in places[:_PATHS_IN_NAME]) + (f" and {more:,} more" * (more > 0))
        self.places, self.index = places, Index([str(place.path) for place in places])
        self.folders = {folder: place for place in places for folder in place.folders()}
        self._named_files = {place.path: place for place in places}
        self.last_found = Files()
        """What the last call of `count` or `erase` found."""

    def items(self) -> Iterator[Item]:
        """The runs of which only kept spans or late scores are left. The index has the others."""
        for folder in self.folders:
            if orphans := kept_spans.orphans(folder):
                yield from load(*orphans, on_error=lambda problem: None)
            for trace_id, scored_ns in late_scores.change_times(str(folder)).items():
                yield empty_item(trace_id, datetime.fromtimestamp(scored_ns / 1e9, UTC).isoformat())

    def count(self, runs: Runs) -> Counter[str]:
        files = self._find(runs)
        counts = Counter({"items": sum(len(found.ids) for found in files.of_items.values())})
        return +counts + Counter({noun: len(paths) for noun, paths in files.beside_items.items()})

    def erase(self, runs: Runs) -> None:
        files, deleted = self._find(runs), defaultdict(list)
        for file, found in files.of_items.items():
            # A file that a sink appends to stays, since a line may be on its way into it.
            if found.has_others or file.suffix.lower() in (".jsonl", ".ndjson"):
                self.place_of(file).keep_lines(file, lambda line: not is_line_of(line, runs))
            else:
                deleted[self.place_of(file)].append(file)
        for file in (file for paths in files.beside_items.values() for file in paths):
            deleted[self.place_of(file)].append(file)
        for place, paths in deleted.items():
            place.delete(paths)
        for folder in self._score_folders(runs):
            folder.rmdir()

    def place_of(self, file: Path) -> Place:
        return self._named_files.get(file) or next(self.folders[path] for path in file.parents if path in self.folders)

    def _find(self, runs: Runs) -> Files:
        for place in self.places:
            place.refresh()
        files = Files()
        for file in map(Path, sorted(self.index.files_that_may_hold(runs.ids))):
            with suppress(FileNotFoundError):
                if (found := holding(file, runs)) is None:
                    files.of_other_formats.append(file)
                elif found.ids:
                    files.of_items[file] = found
        beside = files.beside_items
        beside["late scores"] = [file for folder in self._score_folders(runs) for file in folder.iterdir()]
        beside["files of kept spans"] = list(filter(None, map(kept_spans.find, files.of_items)))
        for folder in self.folders:
            beside["files of kept spans"] += [file for file in kept_spans.orphans(folder) if _are_spans_of(file, runs)]
            beside["unfinished files"] += [file for file in _temporary_files(folder) if _names(file, runs)]
        self.last_found = files
        return files

    def _score_folders(self, runs: Runs) -> list[Path]:
        names = ((folder, name) for folder in self.folders for name in _names_in(folder / late_scores.FOLDER))
        return [folder / late_scores.FOLDER / name for folder, name in names if name in runs.ids]


def _names_in(folder: Path) -> list[str]:
    with suppress(FileNotFoundError, NotADirectoryError):
        return os.listdir(folder)  # noqa: PTH208 (a `Path` for each of many files is slow)
    return []


def _temporary_files(folder: Path) -> Iterator[Path]:
    for parent in (folder, folder / kept_spans.FOLDER, folder / STORE_FOLDER):
        yield from (parent / name for name in filter(TEMPORARY_NAME.fullmatch, _names_in(parent)))


def _names(file: Path, runs: Runs) -> bool:
    with suppress(FileNotFoundError), file.open("rb") as lines:
        return any(map(runs.is_named_in, lines))
    return False


def _are_spans_of(file: Path, runs: Runs) -> bool:
    header = kept_spans.header_of(file)
    return any(map(runs.has_id, [header.id, *header.traces] if header else [file.stem]))
