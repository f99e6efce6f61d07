"""The index of some files and folders, which `stats`, `select`, `export` and `view` share.

Queries are SQL on the tables of `database.py`. A *condition* is SQL about a row's `number`, so it fits the `items`
view and the tables `call_totals`, `signals` and `scores` alike. Those tables also have rows of superseded copies,
which the condition `CURRENT` leaves out.
"""

from __future__ import annotations

import hashlib
import json
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeVar

from otel_runtree.analysis import caches, database, removing, sessions, sql_functions, usage_duplicates, where, words
from otel_runtree.analysis.database import has_stored_items, state
from otel_runtree.analysis.rows import Row
from otel_runtree.analysis.updating import Source, Update
from otel_runtree.drivers.file_changes import FileVersions, file_versions
from otel_runtree.drivers.offline.building import By
from otel_runtree.labels.store import store_folder
from otel_runtree.model.finished import FinishedTrace
from otel_runtree.model.item import Item
from otel_runtree.model.jsontext import mend_surrogates
from otel_runtree.model.settings import SettingError
from otel_runtree.pipeline.build import ItemBuilder, ItemSettings
from otel_runtree.pipeline.signals.signal import Signal
from otel_runtree.storage.late_scores import LateScores

T = TypeVar("T")

CURRENT = "number NOT IN (SELECT number FROM copies WHERE superseded)"

# A file of scores is converted only when it changes, so the item of one of its scores may have been stored since.
_SCORES_LEFT_OUT = """
SELECT count(*) FROM json_each((SELECT value FROM state WHERE name = 'traces_of_unmatched_scores')) AS scored
WHERE EXISTS (SELECT 1 FROM copies WHERE path IS NOT NULL AND copies.id = scored.value)
"""


class Index:
    """Any thread may query while another updates. Call `update` before the first query."""

    def __init__(
        self, paths: Sequence[str], settings: ItemSettings | None = None, by: By = "trace", follow_links: bool = False
    ) -> None:
        settings = settings or ItemSettings()
        self.paths = [path if path in ("-", "") else str(Path(path).absolute()) for path in paths]
        self.scan_seconds = 0.0
        """The CPU time that the last update took to list the files and see whether any had changed."""
        self._source = Source(self.paths, ItemBuilder(settings), by, follow_links)
        self._streams = list(filter(_is_stream, self.paths))
        self.folders = sorted({store_folder(Path(path)) for path in self.paths if path not in self._streams})
        """The folders whose labels belong to the paths."""
        read_mode = f"{by} with links" if follow_links else by
        self._file = None if self._streams else database.cache_file(self.paths, settings, read_mode)
        self._has_read_streams = False
        self._settings = settings
        self._other_shape: Index | None = None
        self._label_tables: Mapping[str, Sequence[Row]] = {}
        self._lock, self._update_lock = threading.RLock(), threading.RLock()
        self._connection = self._connect()

    def close(self) -> None:
        with self._lock:
            self._connection.close()
        if self._other_shape:
            self._other_shape.close()

    @property
    def by(self) -> By:
        return self._source.by

    def in_other_shape(self) -> Index:
        """An up-to-date index of the same files: by session if this one is by trace, and the reverse."""
        by: By = "trace" if self.by == "session" else "session"
        files = [path for path in self.paths if path not in self._streams]
        with self._update_lock:
            self._other_shape = self._other_shape or Index(files, self._settings, by, self._source.follow_links)
        self._other_shape.update()
        return self._other_shape

    def is_converted(self, item_id: str) -> bool:
        """True if the index has built the item, and not read it from a file of items."""
        return bool(self.query("SELECT 1 FROM copies WHERE id = ? AND path IS NULL AND NOT superseded", [item_id]))

    def update(self, progress: Callable[[str, int, int | None], object] = lambda *_: None) -> None:
        """Read what has changed. If an input is a pipe, only the first update reads anything."""
        self._with_repair(lambda: self._update(progress))

    @property
    def version(self) -> int:
        """Rises with every change, also one that another process made."""
        return int(self._with_connection(lambda connection: state(connection, "version", 0)))

    @property
    def problems(self) -> list[str]:
        """What could not be read, as of the last update."""
        in_files = self.query("SELECT path, problem FROM files WHERE problem IS NOT NULL")
        converting = json.loads(self._with_connection(lambda connection: state(connection, "problems", "[]")))
        joining = [problem for [problem] in self.query("SELECT problem FROM joined WHERE problem NOT NULL ORDER BY 1")]
        problems = [*(f"{os.fsdecode(path)}: {problem}" for path, problem in in_files), *converting, *joining]
        if left_out := self.query(_SCORES_LEFT_OUT)[0][0]:
            problems.append(
                f"scores of stored items were left out: {left_out:,}; keep them beside the items with "
                "`otel-runtree convert FILE --to FOLDER`, and then leave their file out"
            )
        return problems

    @property
    def has_stored_items(self) -> bool:
        return self._with_connection(has_stored_items)

    def query(self, sql: str, parameters: Sequence[object] | Mapping[str, object] = ()) -> list[Any]:
        """Run SQL that this package wrote. A user's SQL must go through `where`, which restricts it."""
        return self._with_connection(lambda connection: connection.execute(sql, parameters).fetchall())

    def where(self, sql: str) -> str:
        """A condition for the items that now match a user's SQL. Raises SettingError."""
        return number_in(self._with_connection(lambda connection: where.matching_numbers(connection, sql)))

    def with_ids(self, ids: Sequence[str]) -> str:
        """A condition for the items with these ids. The start of an id will do. Raises SettingError for a wrong one."""
        numbers = []
        for item_id in map(mend_surrogates, ids):
            found = self.query("SELECT number FROM items WHERE id = ?", [item_id]) or self.query(
                "SELECT number FROM items WHERE :id != '' AND substr(id, 1, length(:id)) = :id", {"id": item_id}
            )
            if not found:
                raise SettingError(f"no run has the id {item_id!r}")
            numbers += [number for [number] in found]
        return number_in(numbers)

    def holding(self, item_ids: Collection[str]) -> str:
        """A condition for the copies that are one of these runs, or a part of one, or join one with others."""
        return number_in(self._with_connection(lambda connection: removing.copies_of(connection, item_ids)))

    def files_that_may_hold(self, item_ids: Collection[str]) -> set[str]:
        """The files that are known to hold one of these runs, and those that have changed or are not lines of items."""
        versions = file_versions(self.paths)
        # A file that another process indexes between these two queries is among the results of one of them.
        known = dict(self.query("SELECT path, version FROM files WHERE read_to IS NOT NULL"))
        holders = self.query(f"SELECT DISTINCT path FROM copies WHERE path NOT NULL AND {self.holding(item_ids)}")
        unknown = {path for path, version in versions.items() if known.get(os.fsencode(path)) != hash(version)}
        return unknown.union(os.fsdecode(path) for [path] in holders)

    def search(self, wanted: Sequence[str], *, in_scores: bool = True, among: Collection[int] | None = None) -> str:
        """A condition for the items that now contain each of the words, once folded, even as part of a word."""
        return number_in(
            self._with_connection(lambda connection: words.search(connection, wanted, in_scores=in_scores, among=among))
        )

    def usage_originals(self) -> dict[int, int]:
        """For the number of each item that only repeats another's usage, the number of that other item."""
        return self._with_connection(usage_duplicates.originals)

    def without_usage_duplicates(self, condition: str) -> tuple[str, int]:
        """The condition without the items that repeat the usage of another that meets it, and how many those are."""
        originals = self.usage_originals()
        met = {number for [number] in self.query(f"SELECT number FROM items WHERE {condition}")} if originals else ()
        duplicates = [number for number, original in originals.items() if number in met and original in met]
        return f"{condition} AND NOT {number_in(duplicates)}" if duplicates else condition, len(duplicates)

    def item(self, item_id: str) -> Item | None:
        """The newest revision, redacted. None if there is none, or if its file has just been rewritten without it."""
        query = (
            "SELECT path, offset, item, joined.session FROM copies LEFT JOIN converted USING (number) "
            "LEFT JOIN joined USING (number) WHERE id = ? AND NOT superseded"
        )
        for path, offset, converted, session in self.query(query, [item_id]):
            if session:
                return self._joined_item(session, item_id)
            if path is None:
                return Item.from_json(converted)
            try:
                with open(path, "rb") as file:  # noqa: PTH123 (the path is bytes)
                    file.seek(offset)
                    item = Item.from_json(file.readline())
                LateScores([Path(os.fsdecode(path)).parent]).join(item)
                finished = self._source.builder.adopt(item)
            except (OSError, ValueError):
                return None
            if isinstance(finished, FinishedTrace) and finished.item.id == item_id:
                return finished.item
        return None

    def current_item(self, item_id: str) -> Item | None:
        """Like `item`, but if its file has changed, the index is updated to find where the item is now."""
        if item := self.item(item_id):
            return item
        self.update()
        return self.item(item_id)

    def items(self, condition: str = CURRENT) -> Iterator[Item]:
        """The items that meet a condition, oldest first. Those without a time come last, as their files have them."""
        order = "started_at IS NULL, started_at, path, offset, id"
        for [item_id] in self.query(f"SELECT id FROM copies WHERE NOT superseded AND {condition} ORDER BY {order}"):
            if item := self.current_item(item_id):
                yield item

    def signals(self, item_id: str) -> list[Signal]:
        query = (
            "SELECT name, message, signals.turns, signals.agent, tool FROM items JOIN signals USING (number) "
            "WHERE id = ? ORDER BY signals.rowid"
        )
        return [Signal(row[0], row[1], json.loads(row[2]), *row[3:]) for row in self.query(query, [item_id])]

    def set_labels(self, tables: Mapping[str, Sequence[Row]]) -> None:
        """Fill the tables of labels. They are temporary, so they are never cached."""
        self._label_tables = tables
        self._with_connection(self._write_labels)

    def keep_fingerprints(self, by_number: Mapping[int, str]) -> None:
        """Cache the fingerprints of some items' conversations, so that the next command need not read those items."""

        def write(connection: sqlite3.Connection) -> None:
            with connection:
                connection.executemany("INSERT OR REPLACE INTO fingerprints VALUES (?, ?)", by_number.items())

        if by_number:
            self._with_connection(write)

    def _joined_item(self, session: bytes, item_id: str) -> Item | None:
        members = self._with_connection(lambda connection: sessions.members_of(connection, session))
        joined = sessions.joined_items(members, self._source.builder)
        return next((item for item in joined if isinstance(item, Item) and item.id == item_id), None)

    def _write_labels(self, connection: sqlite3.Connection) -> None:
        with connection:
            for table, rows in self._label_tables.items():
                connection.execute(f"DELETE FROM {table}")
                database.insert(connection, table, rows)

    def _update(self, progress: Callable[[str, int, int | None], object]) -> None:
        with self._update_lock, database.lock(self._file) if self._file and self._is_shared() else nullcontext():
            if self._has_read_streams:
                return
            started = time.thread_time()
            versions = file_versions(path for path in self.paths if path not in self._streams)
            digest = _digest_of(versions)
            self.scan_seconds = time.thread_time() - started
            with self._lock:
                is_current = state(self._connection, "scan") == digest
            if is_current:
                return
            if self._file and self._is_shared():
                database.checked_file(self._file).unlink(missing_ok=True)
            update = Update(self._connection, self._lock, self._source, progress)
            update.run(versions, digest, self._streams)
            self._has_read_streams = bool(self._streams)
        if update.gone_ids:
            caches.clear_deleted(update.gone_ids, but=self._file)

    def _is_shared(self) -> bool:
        """Whether other processes may be using the file. If it was deleted, this one goes on with its open copy."""
        return self._file is not None and self._file.exists()

    def _with_connection(self, action: Callable[[sqlite3.Connection], T]) -> T:
        def locked() -> T:
            with self._lock:
                return action(self._connection)

        return self._with_repair(locked)

    def _with_repair(self, action: Callable[[], T]) -> T:
        """Run the action. If the file turns out to be damaged or its disk full, rebuild the index and run it again."""
        connection = self._connection
        try:
            return action()
        except sqlite3.Error as error:
            code = database.error_code(error)
            is_repairable = self._file is not None and code in (*database.DAMAGED, *database.UNWRITABLE)
            # If the connection has been replaced meanwhile, another thread has already made the repair.
            if self._connection is connection and not is_repairable:
                raise
        with self._update_lock:
            if self._connection is connection and self._file:
                with self._lock:
                    connection.close()
                    database.remove(self._file)
                    self._file = self._file if code in database.DAMAGED else None
                    self._connection = self._connect()
                self._update(lambda *_: None)
        return action()

    def _connect(self) -> sqlite3.Connection:
        """Open the cached index, or a temporary one if the cache folder cannot be written to."""
        try:
            if self._file and not self._file.exists():
                caches.reuse_similar(self._file, self.paths)
            connection = database.connect(self._file)
        except (OSError, sqlite3.Error):
            self._file, connection = None, database.connect(None)
        sql_functions.register_functions(connection)
        self._write_labels(connection)
        return connection


def _digest_of(versions: FileVersions) -> str:
    """Python's hash of numbers is the same in every process, and far cheaper than a digest of their text."""
    paths = hashlib.sha256(os.fsencode("\0".join(versions)))
    return f"{paths.hexdigest()} {hash(tuple(versions.values()))}"


def _is_stream(path: str) -> bool:
    """True for an input that can be read only once, such as a pipe, or not at all."""
    return path in ("-", "") or not (Path(path).is_dir() or Path(path).is_file())


def number_in(numbers: list[int]) -> str:
    return f"number IN (SELECT value FROM json_each('{json.dumps(numbers)}'))"
