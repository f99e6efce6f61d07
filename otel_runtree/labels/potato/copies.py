"""Finds the copy of an item that Potato showed, which outlives that revision and its file in the user's folder."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from otel_runtree.labels.potato.state import (
    COPY_FOLDERS,
    OLD_REMOVED_FOLDER,
    SHOWN_FOLDER,
    WATCHED_FOLDER,
    own_item_id,
    parse_id,
    project_files,
)
from otel_runtree.model.erasure import WEBHOOK_PREFIX
from otel_runtree.model.item import Item, read_item
from otel_runtree.model.jsontext import Row, loads
from otel_runtree.model.span import Unreadable
from otel_runtree.sinks.folder import file_name
from otel_runtree.sinks.potato.safe_copy import original, original_item

LABELLED = "labelled.jsonl"
# A copy that has been withdrawn has this key and no turns, by which `page.js` steps over it.
WITHDRAWN_KEY = "removed_from_folder"

_INGESTED = "runtime_items.jsonl"
# The first id on a line is that of its item, so a line that is not wanted need not be parsed.
_FIRST_ID = re.compile(rb'"id": ?("(?:[^"\\]|\\.)*")')


class _Location(NamedTuple):
    path: Path
    offset: int | None = None
    """Where the item's line starts, or None if it is the whole file."""


class Copies:
    """The copies of some items, by Potato's ids. Each is read when it is asked for, so that none stays in memory."""

    def __init__(
        self,
        project: Path,
        item_ids: Collection[str],
        on_error: Callable[[Unreadable], object],
        target: Path | None = None,
    ) -> None:
        """`target` is the folder that a Potato of the user's own reads, in which each file is named after its item."""
        self._project, self._item_ids, self._on_error = project, item_ids, on_error
        self._folder = target or project / SHOWN_FOLDER
        self._ingested = dict(self._locations(project_files(project, _INGESTED) if item_ids else []))
        self._last_ingested = {
            own_item_id(potato_id): potato_id
            for potato_id in sorted(self._ingested, key=lambda potato_id: parse_id(potato_id).number)
        }

    def is_ingested(self, potato_id: str) -> bool:
        """True for an item that reached Potato by its webhook or its OTLP route."""
        return potato_id in self._ingested

    def is_from_otlp(self, potato_id: str) -> bool:
        return potato_id in self._ingested and not potato_id.startswith(WEBHOOK_PREFIX)

    def last_ingested(self, item_id: str) -> str | None:
        return self._last_ingested.get(item_id)

    def get(self, potato_id: str) -> Item | None:
        if location := self._ingested.get(potato_id):
            return self._read(potato_id, location, _read_ingested)
        # A project that only an earlier release has served has no such folder.
        if not self._folder.exists():
            return self.search(potato_id)
        return self._read(potato_id, _Location(self._folder / file_name(potato_id)), read_copy)

    def search(self, potato_id: str) -> Item | None:
        """Find a copy that has not been put in `shown/`. The first call reads all of Potato's copies."""
        return self._read(potato_id, location, read_copy) if (location := self._elsewhere.get(potato_id)) else None

    @cached_property
    def _elsewhere(self) -> dict[str, _Location]:
        removed, watched = (self._project.glob(f"{name}/*.json") for name in (OLD_REMOVED_FOLDER, WATCHED_FOLDER))
        return dict(self._locations([*removed, self._project / LABELLED, *watched]))

    def _read(self, potato_id: str, location: _Location, parse: Callable[[bytes], Item]) -> Item | None:
        try:
            with suppress(FileNotFoundError), location.path.open("rb") as file:
                file.seek(location.offset or 0)
                return parse(file.readline() if location.offset is not None else file.read())
        except (OSError, ValueError) as error:
            self._on_error(Unreadable(f"{location.path}, item {potato_id}", str(error)))
        return None

    def _locations(self, paths: list[Path]) -> Iterator[tuple[str, _Location]]:
        for path in paths:
            for offset, line in _lines(path, self._on_error):
                with suppress(ValueError):
                    potato_id = original(loads(found[1])) if (found := _FIRST_ID.search(line)) else ""
                    if own_item_id(potato_id) in self._item_ids and f'"{WITHDRAWN_KEY}":'.encode() not in line:
                        yield potato_id, _Location(path, offset)


def read_copy(line: bytes) -> Item:
    """The item of which this is a copy, under its own id. Raises ValueError."""
    row = loads(line)
    if not isinstance(row, dict):
        raise ValueError("not a copy of an item")
    item = read_item(original_item(row))
    item.id = parse_id(item.id).row_id
    return item


def item_of_copy(potato_id: str, row: Row) -> Item:
    """The item that a stored copy holds, under the id that it has in the user's folder. Raises ValueError."""
    return read_item(original_item(row) | {"id": own_item_id(potato_id)})


def copy_files(project: Path) -> list[Path]:
    """Every file that holds copies of items. Those in `shown/` come last."""
    in_folders = (path for name in COPY_FOLDERS for path in sorted(project.glob(f"{name}/[!.]*.json")))
    return [project / LABELLED, *project_files(project, _INGESTED), *in_folders]


def json_records(path: Path, *, as_lines: bool = False) -> Iterator[tuple[bytes, Row | None]]:
    """Each line of a `.jsonl` file, or the whole of another, with its object. That is None if it cannot be parsed."""
    # A running `annotate` may have just removed the file.
    with suppress(FileNotFoundError), path.open("rb") as file:
        for text in file if as_lines or path.suffix == ".jsonl" else [file.read()]:
            try:
                record = loads(text)
            except ValueError:
                record = None
            yield text, record if isinstance(record, dict) else None


def copy_in(record: Row) -> Row:
    """Potato wraps each item that it lists as having come over HTTP. Any other record is the copy itself."""
    return record["data"] if record.keys() == {"id", "source", "data"} else record


def stored_copies(project: Path) -> Iterator[tuple[str, Row]]:
    """Every copy in the project as it is stored, with Potato's id for it. An id may have several."""
    for path in copy_files(project):
        yield from ((original(str(row.get("id"))), copy_in(row)) for _, row in json_records(path) if row)


def ingested_items(project: Path, on_error: Callable[[Unreadable], object]) -> Iterator[Item]:
    """Every item that reached Potato by its webhook or its OTLP route."""
    for path in project_files(project, _INGESTED):
        for number, (_, line) in enumerate(_lines(path, on_error), 1):
            try:
                yield _read_ingested(line)
            except ValueError as error:
                on_error(Unreadable(f"{path}:{number}", str(error)))


def _read_ingested(line: bytes) -> Item:
    try:
        record = loads(line)
        return read_item(original_item(record["data"]) | {"id": original(record["id"]).removeprefix(WEBHOOK_PREFIX)})
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"not an item as Potato keeps it: {error}") from None


def _lines(path: Path, on_error: Callable[[Unreadable], object]) -> Iterator[tuple[int, bytes]]:
    """Each line with its offset."""
    try:
        with suppress(FileNotFoundError), path.open("rb") as file:
            offset = 0
            for line in file:
                yield offset, line
                offset += len(line)
    except OSError as error:
        on_error(Unreadable(str(path), error.strerror or str(error)))
