"""The SQLite file: its format, and one connection that threads take turns on."""

from __future__ import annotations

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from otel_runtree.settings import SettingError

FILE_NAME = "journal.sqlite"
FORMAT_VERSION = 1

OPEN, RETAINED, SET_ASIDE, RETRY = 0, 1, 2, 3
"""The states of a trace, as stored. `RETRY` is one that was set aside and is wanted again."""

# Blobs have tables of their own, since SQLite rewrites a whole row to change one column.
# Forgotten traces far outnumber the others, so each takes only about 20 bytes: a digest of its id, with no index.
# Triggers keep the totals, so that they are right after a rollback and when another process writes.
_SCHEMA = f"""
CREATE TABLE traces (
    key INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, state INTEGER NOT NULL, since REAL NOT NULL DEFAULT 0,
    records INTEGER NOT NULL, size INTEGER NOT NULL, top INTEGER NOT NULL, is_remainder INTEGER NOT NULL DEFAULT 0,
    revision INTEGER NOT NULL DEFAULT 0, written INTEGER NOT NULL DEFAULT 0, part TEXT, cause TEXT);
CREATE INDEX traces_by_state ON traces (state, since);
CREATE TABLE chunks (key INTEGER PRIMARY KEY, trace INTEGER NOT NULL, entries BLOB NOT NULL);
CREATE INDEX chunks_by_trace ON chunks (trace);
CREATE TABLE forgotten (digest INTEGER PRIMARY KEY, top INTEGER NOT NULL, since INTEGER NOT NULL);

CREATE TABLE parcels (
    key INTEGER PRIMARY KEY AUTOINCREMENT, sink TEXT NOT NULL, item TEXT NOT NULL, size INTEGER NOT NULL,
    due_at REAL NOT NULL, attempts INTEGER NOT NULL DEFAULT 0, refusal TEXT, UNIQUE (sink, item));
CREATE INDEX parcels_by_time ON parcels (sink, due_at) WHERE refusal IS NULL;
CREATE TABLE contents (parcel INTEGER PRIMARY KEY, trace BLOB NOT NULL);

CREATE TABLE notes (
    sink TEXT NOT NULL, item TEXT NOT NULL, note BLOB NOT NULL, UNIQUE (sink, item));

CREATE TABLE state_totals (state INTEGER PRIMARY KEY, size INTEGER DEFAULT 0);
INSERT INTO state_totals (state) VALUES ({RETAINED});
CREATE TRIGGER trace_moved AFTER UPDATE OF state ON traces BEGIN
    UPDATE state_totals SET size = size - old.size WHERE state = old.state;
    UPDATE state_totals SET size = size + new.size WHERE state = new.state;
END;
CREATE TRIGGER trace_removed AFTER DELETE ON traces BEGIN
    DELETE FROM chunks WHERE trace = old.key;
    UPDATE state_totals SET size = size - old.size WHERE state = old.state;
END;

CREATE TABLE sink_totals (sink TEXT PRIMARY KEY, items INTEGER DEFAULT 0, size INTEGER DEFAULT 0);
CREATE TRIGGER parcel_added AFTER INSERT ON parcels WHEN new.refusal IS NULL BEGIN
    UPDATE sink_totals SET items = items + 1, size = size + new.size WHERE sink = new.sink;
END;
CREATE TRIGGER parcel_judged AFTER UPDATE OF refusal ON parcels BEGIN
    UPDATE sink_totals SET items = items + (new.refusal IS NULL) - (old.refusal IS NULL),
        size = size + new.size * ((new.refusal IS NULL) - (old.refusal IS NULL)) WHERE sink = new.sink;
END;
CREATE TRIGGER parcel_removed AFTER DELETE ON parcels BEGIN
    DELETE FROM contents WHERE parcel = old.key;
    UPDATE sink_totals SET items = items - 1, size = size - old.size WHERE sink = old.sink AND old.refusal IS NULL;
END;

PRAGMA user_version = {FORMAT_VERSION};
"""

# Freed pages are kept for reuse until they are a quarter of the file, and more than this many.
_MAX_FREE_PAGES = 64
# Writers wait while the file shrinks, so it shrinks by only this many pages at a time.
_VACUUM_PAGES = 2000
# `otel-runtree refused` writes from another process, and each side waits this many seconds for the other.
_BUSY_TIMEOUT = 30

_PRAGMAS = (
    "journal_mode = WAL",
    f"journal_size_limit = {8 << 20}",  # Without a limit, the write-ahead log keeps the size of its largest burst.
    "secure_delete = FAST",  # Some builds would otherwise write every freed page once more.
    "temp_store = MEMORY",
)


class Database:
    def __init__(self, folder: Path, *, fsync: bool = False) -> None:
        self.path = folder / FILE_NAME
        self.lock = threading.RLock()
        try:
            # The file is made first, since SQLite gives the write-ahead log the same private permissions.
            if not self.path.exists():
                self.path.touch(0o600)
            self._connection = sqlite3.connect(self.path, _BUSY_TIMEOUT, isolation_level=None, check_same_thread=False)
            self._prepare(fsync)
        except (OSError, sqlite3.Error) as error:
            raise SettingError(f"cannot use the journal {self.path}: {error}") from None

    def _prepare(self, fsync: bool) -> None:
        ((version,),) = self.execute("PRAGMA user_version")
        if version > FORMAT_VERSION:
            self.close()
            raise SettingError(
                f"the journal {self.path} has format version {version}, and this otel-runtree reads up to "
                f"{FORMAT_VERSION}; upgrade it, or use another state folder"
            )
        for pragma in (
            *([] if version else ["auto_vacuum = INCREMENTAL"]),
            *_PRAGMAS,
            f"synchronous = {'FULL' if fsync else 'NORMAL'}",
        ):
            self.execute(f"PRAGMA {pragma}")
        if not version:
            self._connection.executescript(f"BEGIN IMMEDIATE; {_SCHEMA} COMMIT;")

    def execute(self, query: str, *values: object) -> list[Any]:
        """Run one statement and return its rows. Outside a transaction, a change is committed at once."""
        with self.lock:
            return self._connection.execute(query, values).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """A nested transaction becomes part of the outer one."""
        with self.lock:
            connection = self._connection
            if connection.in_transaction:
                yield connection
                return
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                yield connection

    def shrink(self, *, urgently: bool) -> None:
        """Give pruned pages back to the disk, unless they are few and will soon be used again."""
        ((free, pages),) = self.execute("SELECT * FROM pragma_freelist_count, pragma_page_count")
        if urgently or free > max(pages // 4, _MAX_FREE_PAGES):
            with self.lock:
                self._connection.executescript(
                    f"PRAGMA incremental_vacuum({_VACUUM_PAGES}); PRAGMA wal_checkpoint(TRUNCATE);"
                )

    def close(self) -> None:
        with self.lock:
            self._connection.close()
