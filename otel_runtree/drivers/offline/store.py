"""Where records wait until every file has been read: in memory, and beyond a budget on disk."""

from __future__ import annotations

import os
import pickle
import sqlite3
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, NamedTuple, TypeAlias

from otel_runtree.model.finished import KeptHeader
from otel_runtree.model.item import Item
from otel_runtree.model.span import LogRecord, Record, Span, Unreadable
from otel_runtree.storage.late_scores import LateScores

InputRecord: TypeAlias = Record | Item | KeptHeader | Unreadable

# Records past this many bytes go to disk, so that input of any size converts in a few hundred megabytes.
MEMORY_BUDGET = 96 * 2**20
# Python spends roughly this many bytes on a record, apart from its text.
_RECORD_OVERHEAD = 600
# Removing duplicate strings from a loaded trace costs time, so it is done only above this size.
_LARGE_TRACE_BYTES = 16 * 2**20
# Traces are sorted by their start in nanoseconds. Items from files are ranked from here, to come last and in order.
_FIRST_ITEM_RANK = 2**62

_GROUPS_QUERY = """
    SELECT key, sum(records), group_concat(offset || ' ' || size) FROM extents GROUP BY key ORDER BY min(rank), key
"""


class RecordGroup(NamedTuple):
    """Refers to all the records of one trace id or item id. It is small enough to send to a forked process."""

    key: str
    record_count: int
    extents: str = ""
    """Where the records are in the spill file, as `offset size,offset size`. Empty while they are in memory."""


class RecordStore:
    """Add every record first, then list the groups and load them."""

    def __init__(self) -> None:
        self.record_count = 0
        self.has_items = False
        self.late_scores = LateScores()
        self._in_memory: defaultdict[str, list[InputRecord]] = defaultdict(list)
        self._bytes_in_memory = 0
        self._item_ranks: dict[str, int] = {}
        self._spill: _SpillFile | None = None
        self.left_out: set[str] = set()
        """The keys of groups that are not to be listed."""

    def add(self, records: Sequence[InputRecord], size: int | None, item_id: str | None = None) -> None:
        """`size` is the number of bytes that the records were read from, if that is known.

        Kept spans come with `item_id` and are grouped by it, since an item may be part of a trace or join several.
        """
        in_memory = self._in_memory
        for record in records:
            if type(record) is Item:
                self.has_items = True
                self._item_ranks.setdefault(record.id, _FIRST_ITEM_RANK + self.record_count)
                in_memory[record.id].append(record)
            elif type(record) is KeptHeader:
                in_memory[record.id].append(record)
            else:
                in_memory[item_id or record.trace_id or ""].append(record)
            self.record_count += 1
        self._bytes_in_memory += (len(_pickled(records)) if size is None else size) + _RECORD_OVERHEAD * len(records)
        if self._bytes_in_memory > MEMORY_BUDGET:
            self._flush()

    def groups(self) -> Iterator[RecordGroup]:
        """Traces by their start and then their id, whatever the order of the input."""
        if self._spill:
            self._flush()
            return (group for group in self._spill.groups() if group.key not in self.left_out)
        return (
            RecordGroup(key, len(self._in_memory[key]))
            for _, key in sorted((self._rank(key), key) for key in self._in_memory if key not in self.left_out)
        )

    def load(self, group: RecordGroup) -> list[InputRecord]:
        return self._spill.load(group) if self._spill else self._in_memory[group.key]

    def close(self) -> None:
        if self._spill:
            self._spill.close()

    def _rank(self, key: str) -> int:
        starts = [record.start_ns for record in self._in_memory[key] if type(record) is Span]
        return min(*starts, _FIRST_ITEM_RANK) if starts else self._item_ranks.get(key, sys.maxsize)

    def _flush(self) -> None:
        self._spill = self._spill or _SpillFile()
        self._spill.write((key, self._rank(key), records) for key, records in self._in_memory.items())
        self._in_memory.clear()
        self._item_ranks.clear()
        self._bytes_in_memory = 0


class _SpillFile:
    """Records in one file, which forked processes can read at once, and their index in SQLite.

    Both files are private and have no name, so they vanish with the process however it ends.
    """

    def __init__(self) -> None:
        self._file: IO[bytes] = tempfile.TemporaryFile(buffering=2**20)  # noqa: SIM115
        self._index = sqlite3.connect("", check_same_thread=False)
        self._index.executescript("PRAGMA journal_mode = OFF; CREATE TABLE extents (key, rank, records, offset, size)")

    def write(self, groups: Iterable[tuple[str, int, list[InputRecord]]]) -> None:
        file = self._file
        rows = ((key, rank, len(group), file.tell(), file.write(_pickled(group))) for key, rank, group in groups)
        with self._index:
            self._index.executemany("INSERT INTO extents VALUES (?, ?, ?, ?, ?)", rows)
        file.flush()

    def groups(self) -> Iterator[RecordGroup]:
        return map(RecordGroup._make, self._index.execute(_GROUPS_QUERY))

    def load(self, group: RecordGroup) -> list[InputRecord]:
        extents = sorted(tuple(map(int, extent.split())) for extent in group.extents.split(","))
        is_large = sum(size for _, size in extents) > _LARGE_TRACE_BYTES
        texts: dict[str, str] = {}
        records: list[InputRecord] = []
        for offset, size in extents:
            loaded = pickle.loads(self._read(offset, size))
            if is_large:
                _share_texts(loaded, texts)
            records += loaded
        return records

    def _read(self, offset: int, size: int) -> bytes:
        # Forked workers share the file's position, so they must not seek. Windows has neither `fork` nor `pread`.
        if sys.platform == "win32":
            self._file.seek(offset)
            return self._file.read(size)
        return os.pread(self._file.fileno(), size, offset)

    def close(self) -> None:
        self._index.close()
        self._file.close()


def _pickled(records: Sequence[InputRecord]) -> bytes:
    return pickle.dumps(records, pickle.HIGHEST_PROTOCOL)


def _share_texts(records: list[InputRecord], texts: dict[str, str]) -> None:
    """Keep one copy of each text. A conversation that replays its history has millions, nearly all of them repeats."""
    share = texts.setdefault
    for record in records:
        if isinstance(record, Span | LogRecord):
            record.attributes = {
                share(key, key): share(value, value) if type(value) is str else value
                for key, value in record.attributes.items()
            }
