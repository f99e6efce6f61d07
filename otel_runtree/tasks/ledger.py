"""The ledger: one SQLite file of stage changes, and of how far each task has read each transcript.

A move reads the transcript and writes its event in one transaction, so concurrent moves take turns and each call is
counted by exactly one of them.
"""

from __future__ import annotations

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec import Struct

from otel_runtree.settings import setting
from otel_runtree.sources.transcripts.calls import Call, Calls
from otel_runtree.tasks.events import Event, TaskError

VERSION = 1
FILE_NAME = "tasks.sqlite"

_WAIT_SECONDS = 120
_CREATING = threading.Lock()
_TABLES = (
    "events (id INTEGER PRIMARY KEY, task TEXT NOT NULL, event BLOB NOT NULL, work BLOB)",
    "baselines (id INTEGER PRIMARY KEY, task TEXT, transcript TEXT, places BLOB, UNIQUE (task, transcript))",
    "calls (baseline INTEGER, id TEXT, call BLOB NOT NULL, PRIMARY KEY (baseline, id)) WITHOUT ROWID",
    "rates (name TEXT PRIMARY KEY, edition TEXT NOT NULL, schedule BLOB NOT NULL)",
)
_encode = msgspec.msgpack.Encoder().encode
_decode_call = msgspec.msgpack.Decoder(Call).decode


@dataclass(frozen=True)
class LedgerSettings:
    state: Path | None = setting(None, "The folder of the task ledger.  [default: the user's state folder]", Path)


class Work(Struct):
    """What a move counted: each call's growth, at the price of that day."""

    agent: str
    session_id: str
    path: bytes
    calls: list[Call]


@contextmanager
def open_ledger(settings: LedgerSettings, *, write: bool) -> Iterator[Ledger]:
    """One transaction. Reading a ledger that does not exist leaves no file behind."""
    path = _folder(settings) / FILE_NAME
    try:
        if write:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            # Closing any handle on a file drops the process's locks on it, so an existing ledger is never opened here.
            with _CREATING:
                if not path.exists():
                    path.touch(0o600)
        place = path if path.exists() else ":memory:"
        with closing(sqlite3.connect(place, _WAIT_SECONDS, isolation_level=None)) as db:
            db.execute("BEGIN IMMEDIATE")
            _prepare(db, path)
            yield Ledger(db)
            db.execute("COMMIT")
    except (OSError, sqlite3.Error, msgspec.DecodeError) as error:
        raise TaskError(f"cannot use the task ledger {path}: {error}") from error


def _folder(settings: LedgerSettings) -> Path:
    if settings.state:
        return settings.state.expanduser()
    import platformdirs

    return platformdirs.user_state_path("otel-runtree")


def _prepare(db: sqlite3.Connection, path: Path) -> None:
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > VERSION:
        raise TaskError(f"{path} has format version {version}, and this release reads {VERSION}: upgrade otel-runtree")
    if version == 0:
        for table in _TABLES:
            db.execute(f"CREATE TABLE {table}")
        db.execute("CREATE INDEX events_by_task ON events (task)")
        db.execute(f"PRAGMA user_version = {VERSION}")


class Ledger:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def slugs(self) -> list[str]:
        return [slug for (slug,) in self._db.execute("SELECT task FROM events GROUP BY task ORDER BY min(id)")]

    def events(self, task: str) -> list[Event]:
        rows = self._db.execute("SELECT event FROM events WHERE task = ? ORDER BY id", (task,))
        return [msgspec.json.decode(event, type=Event) for (event,) in rows]

    def known_events(self, task: str) -> list[Event]:
        if events := self.events(task):
            return events
        raise TaskError(f"there is no task {task!r}")

    def work(self, task: str) -> list[Work | None]:
        """One entry for each event."""
        rows = self._db.execute("SELECT work FROM events WHERE task = ? ORDER BY id", (task,))
        return [work and msgspec.msgpack.decode(work, type=Work) for (work,) in rows]

    def append(self, event: Event, work: Work | None) -> None:
        row = (event.task, msgspec.json.encode(event), work and _encode(work))
        self._db.execute("INSERT INTO events (task, event, work) VALUES (?, ?, ?)", row)

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        self._db.execute("SAVEPOINT part")
        try:
            yield
        except Exception:
            self._db.execute("ROLLBACK TO part")
            raise

    def baseline(self, task: str, transcript: str) -> tuple[int, bytes | None]:
        """The baseline's id, and its places in the transcript's files: None if it is new."""
        self._db.execute("INSERT OR IGNORE INTO baselines (task, transcript) VALUES (?, ?)", (task, transcript))
        query = "SELECT id, places FROM baselines WHERE task = ? AND transcript = ?"
        baseline, places = self._db.execute(query, (task, transcript)).fetchone()
        return baseline, places

    def counted(self, baseline: int, ids: list[str]) -> Calls:
        query = "SELECT id, call FROM calls WHERE baseline = ? AND id IN (SELECT value FROM json_each(?))"
        rows = self._db.execute(query, (baseline, msgspec.json.encode(ids).decode()))
        return {key: _decode_call(call) for key, call in rows}

    def advance(self, baseline: int, places: bytes, calls: Calls) -> None:
        self._db.execute("UPDATE baselines SET places = ? WHERE id = ?", (places, baseline))
        rows = [(baseline, key, _encode(calls[key])) for key in sorted(calls)]
        self._db.executemany("INSERT OR REPLACE INTO calls VALUES (?, ?, ?)", rows)

    def rates(self, name: str, edition: str) -> bytes | None:
        row = self._db.execute("SELECT schedule FROM rates WHERE name = ? AND edition = ?", (name, edition)).fetchone()
        return row[0] if row else None

    def keep_rates(self, name: str, edition: str, schedule: bytes) -> None:
        self._db.execute("INSERT OR REPLACE INTO rates VALUES (?, ?, ?)", (name, edition, schedule))
