"""The SQLite file: its format, and one connection that threads take turns on."""

from __future__ import annotations

import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from otel_runtree.drivers.live import clock
from otel_runtree.model.settings import SettingError
from otel_runtree.storage.sqlite_version import require_recent_sqlite

FILE_NAME = "journal.sqlite"

OPEN, RETAINED, SET_ASIDE, RETRY, UNFINISHED = 0, 1, 2, 3, 4
"""The states of a trace, as stored.

`RETRY` is one that was set aside and is wanted again. `UNFINISHED` is like `RETAINED`, for a run that may yet go on.
"""

# A row of `parcels` is the delivery of one item to one sink, and `contents` holds that item. The names are part of the
# stored format.
# Blobs have tables of their own, since SQLite rewrites a whole row to change one column.
# `forgotten` has the traces that have expired, and nothing to do with the command `forget`. They far outnumber the
# others, so each is kept under a digest of its id, with no index.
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

"""
# Step n takes a journal from format n to the next, and a new journal goes through all of them. Format 2 adds:
# - `crashes`: how often a process began the conversion or delivery, and died before it recorded the outcome;
# - `digests`: a checksum of each record, by which one that is sent again is recognised. NULL in rows of format 1.
# Format 3 adds:
# - `spans`: how many of the records are ended spans. Earlier rows count all their records;
# - `queued_at`: when the first revision that the target has not yet taken was queued;
# - `pieces`: the digests of the texts that a trace's chunks hold already (see `history.py`);
# - `running`: the spans that have started and not ended, and `spools`: how far each spool has been read.
# The statements must all fit into the file's first page, since `salvage.py` may have to replace that page.
_MIGRATIONS = (
    _SCHEMA,
    """
    ALTER TABLE traces ADD crashes INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE parcels ADD crashes INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE chunks ADD digests BLOB;
    ALTER TABLE forgotten ADD digests BLOB;
    """,
    f"""
    ALTER TABLE traces ADD spans INTEGER;
    ALTER TABLE chunks ADD spans INTEGER;
    ALTER TABLE parcels ADD queued_at REAL DEFAULT 0;
    UPDATE traces SET spans = records;
    INSERT INTO state_totals (state) VALUES ({UNFINISHED});
    CREATE INDEX queued ON parcels (sink, queued_at) WHERE refusal IS NULL;
    CREATE TABLE pieces (trace, digest, PRIMARY KEY (trace, digest)) WITHOUT ROWID;
    CREATE TABLE running (trace, span, pid, top, PRIMARY KEY (trace, span, pid)) WITHOUT ROWID;
    CREATE TABLE spools (name PRIMARY KEY, generation, offset) WITHOUT ROWID;
    """,
)
FORMAT_VERSION = len(_MIGRATIONS)

MAX_CRASHES = 3
"""A trace or an item is set aside once this many processes have died while handling it. Fewer may be coincidence."""
PAGE_SIZE = 4096
# A repair that fails, as on a full disk, is not tried again for this many seconds.
_REPAIR_PAUSE = 10.0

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
# An SQLite database in WAL mode consists of these three files.
_SUFFIXES = ("", "-wal", "-shm")
# A copy of the journal takes the totals and the sequence last, since inserting the deliveries changes both.
_TABLES = "SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name IN ('sink_totals', 'sqlite_sequence')"


class Damaged(sqlite3.DatabaseError):
    """A blob fails its checksum. SQLite has none of its own, so it does not notice damage inside a large value."""


class Database:
    """Only the process that owns the state folder gives `salvage`, and only that one migrates and repairs the file.

    `salvage` copies what can be read of a damaged file into an empty database, and says what was lost. `report` is
    given a message after each repair.
    """

    def __init__(
        self,
        folder: Path,
        *,
        fsync: bool = False,
        salvage: Callable[[Path, Database], str] | None = None,
        report: Callable[[str], object] = str,
        name: str = FILE_NAME,
    ) -> None:
        require_recent_sqlite()
        self.path = folder / name
        self.lock = threading.RLock()
        self.repairs = 0
        self._fsync, self._salvage, self._report = fsync, salvage, report
        self._replacement = folder / f"repaired-{name}"
        self._repair_failed_at = 0.0
        try:
            if salvage and not self.path.exists() and self._replacement.exists():
                self._replacement.rename(self.path)  # The last owner died between the two renames of a repair.
            try:
                self._connect()
            except sqlite3.Error as error:
                # A file with no SQLite header is either a damaged journal or some other file of that name, which must
                # be left alone. A journal's length is a whole number of pages.
                is_foreign = _code(error) == sqlite3.SQLITE_NOTADB and self.path.stat().st_size % PAGE_SIZE
                if is_foreign or not self._repaired_after(error):
                    raise
        except (OSError, sqlite3.Error) as error:
            raise SettingError(f"cannot use the journal {self.path}: {error}") from None

    def _connect(self) -> None:
        # The file is made first, since SQLite gives the write-ahead log the same private permissions.
        if not self.path.exists():
            self.path.touch(0o600)
        connection = sqlite3.connect(self.path, _BUSY_TIMEOUT, isolation_level=None, check_same_thread=False)
        self._connection = connection
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            self.close()
            raise SettingError(
                f"the journal {self.path} has format version {version}, and this otel-runtree reads up to "
                f"{FORMAT_VERSION}; upgrade it, or use another state folder"
            )
        for pragma in (
            *([] if version else [f"page_size = {PAGE_SIZE}", "auto_vacuum = INCREMENTAL"]),
            *_PRAGMAS,
            f"synchronous = {'FULL' if self._fsync else 'NORMAL'}",
        ):
            connection.execute(f"PRAGMA {pragma}").fetchall()
        if version < FORMAT_VERSION and (self._salvage or not version):
            steps = "".join(_MIGRATIONS[version:])
            connection.executescript(f"BEGIN IMMEDIATE; {steps} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;")

    def execute(self, query: str, *values: object) -> list[Any]:
        """Run one statement and return its rows. Outside a transaction, a change is committed at once."""
        with self.lock:
            is_nested = self._connection.in_transaction
            try:
                return self._connection.execute(query, values).fetchall()
            except sqlite3.Error as error:
                if is_nested or not self._repaired_after(error):
                    raise
            return self._connection.execute(query, values).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """A nested transaction is part of the outer one. Damage is repaired and then raised, so the caller repeats."""
        with self.lock:
            connection = self._connection
            if connection.in_transaction:
                yield connection
                return
            try:
                connection.execute("BEGIN IMMEDIATE")
                with connection:
                    yield connection
            except sqlite3.Error as error:
                self._repaired_after(error)
                raise

    def _repaired_after(self, error: sqlite3.Error) -> bool:
        if not isinstance(error, Damaged) and _code(error) not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return False
        if not self._salvage:
            raise SettingError(
                f"the journal {self.path} is damaged ({error}); the sidecar or agent that owns it repairs it when it"
                " meets the damage"
            ) from None
        self.repair(str(error))
        return True

    def repair(self, cause: str) -> None:
        """Keep the damaged file under another name, and go on with a new one that holds what could be read."""
        assert self._salvage
        with self.lock:
            if clock.now() < self._repair_failed_at + _REPAIR_PAUSE:
                raise OSError(f"the journal is damaged ({cause}), and the last repair failed")
            self._connection.close()
            damaged_file = self.path.with_name(f"damaged-{datetime.now(UTC):%Y%m%dT%H%M%S.%f}.sqlite")
            try:
                _remove(self._replacement)
                with closing(Database(self.path.parent, fsync=True, name=self._replacement.name)) as new:
                    losses = self._salvage(self.path, new)
                for suffix in _SUFFIXES:
                    with suppress(FileNotFoundError):
                        Path(f"{self.path}{suffix}").rename(f"{damaged_file}{suffix}")
                self._replacement.rename(self.path)
            except (OSError, sqlite3.Error, SettingError) as error:
                self._repair_failed_at = clock.now()
                if self.path.exists():
                    _remove(self._replacement)
                raise OSError(f"the journal is damaged ({cause}), and cannot be repaired: {error}") from None
            finally:
                self._connect()
            self.repairs += 1
        self._report(
            f"The journal was damaged ({cause}) and has been repaired. {losses} The damaged file is {damaged_file}."
        )

    def rewrite(self) -> None:
        """Leave nothing of deleted rows in free pages, in unused parts of pages or in the write-ahead log.

        The rows go to a new database, which is copied back in one transaction. VACUUM does the same, but it moves the
        tables' first pages, and `salvage.py` relies on their places.
        """
        copy_path = self.path.with_name(f"copy-{self.path.name}")
        with self.lock:
            try:
                _remove(copy_path)
                with closing(Database(copy_path.parent, name=copy_path.name)) as copy:
                    copy.execute("PRAGMA journal_mode = OFF")
                    copy.execute("ATTACH ? AS old", str(self.path))
                    with self.transaction():
                        for (table,) in copy.execute(_TABLES):
                            copy._connection.execute(f"DELETE FROM main.{table}")
                            copy._connection.execute(f"INSERT INTO main.{table} SELECT * FROM old.{table}")
                    copy._connection.backup(self._connection)
            finally:
                _remove(copy_path)
            if self.execute("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
                raise OSError("another program keeps reading the journal")

    def size(self) -> int:
        """The bytes of the main file, which may have no name."""
        return int(self.execute("PRAGMA page_count")[0][0]) * PAGE_SIZE

    def shrink(self, *, urgently: bool) -> None:
        """Give pruned pages back to the disk, unless they are few and will soon be used again."""
        ((free, pages),) = self.execute("SELECT * FROM pragma_freelist_count, pragma_page_count")
        if urgently or free > max(pages // 4, _MAX_FREE_PAGES):
            with self.lock:
                try:
                    self._connection.executescript(
                        f"PRAGMA incremental_vacuum({_VACUUM_PAGES}); PRAGMA wal_checkpoint(TRUNCATE);"
                    )
                except sqlite3.Error as error:
                    if not self._repaired_after(error):
                        raise

    def close(self) -> None:
        with self.lock:
            self._connection.close()

    def delete(self) -> None:
        self.close()
        _remove(self.path)


def damaged_files(folder: Path) -> list[Path]:
    """The journals that repairs have set aside, and the copies that an interrupted repair has left."""
    return [file for kind in ("damaged", "repaired", "patched") for file in folder.glob(f"{kind}-*.sqlite*")]


def _code(error: sqlite3.Error) -> int:
    """The primary result code. An error that Python raised by itself has none."""
    if str(error) == "unsupported file format":  # Older versions of SQLite give this damage no code of its own.
        return sqlite3.SQLITE_CORRUPT
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _remove(path: Path) -> None:
    for suffix in _SUFFIXES:
        Path(f"{path}{suffix}").unlink(missing_ok=True)
