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
from otel_runtree.sources.transcripts.calls import Call
from otel_runtree.tasks.events import Event, TaskError
from otel_runtree.tasks.transcript import Place

VERSION = 1

_WAIT_SECONDS = 120
_CREATING = threading.Lock()
_TABLES = (
    "events (id INTEGER PRIMARY KEY, task TEXT NOT NULL, event BLOB NOT NULL, work BLOB)",
    "baselines (task TEXT NOT NULL, transcript TEXT NOT NULL, baseline BLOB NOT NULL, UNIQUE (task, transcript))",
    "rates (name TEXT PRIMARY KEY, edition TEXT NOT NULL, schedule BLOB NOT NULL)",
)
_encode = msgspec.msgpack.Encoder().encode


@dataclass(frozen=True)
class LedgerSettings:
    state: Path | None = setting(None, "The folder of the task ledger.  [default: the user's state folder]", Path)


class Baseline(Struct):
    """What a task has seen of a transcript. The calls tell a line that repeats one from a line that adds one."""

    places: dict[bytes, Place] = {}
    calls: list[Call] = []


class Work(Struct):
    """What a move counted: each call's growth, at the price of that day."""

    agent: str
    session_id: str
    path: bytes
    calls: list[Call]


@contextmanager
def open_ledger(settings: LedgerSettings, *, write: bool) -> Iterator[Ledger]:
    """One transaction. Reading a ledger that does not exist leaves no file behind."""
    path = _folder(settings) / "tasks.sqlite"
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

    def baseline(self, task: str, transcript: str) -> Baseline | None:
        query = "SELECT baseline FROM baselines WHERE task = ? AND transcript = ?"
        row = self._db.execute(query, (task, transcript)).fetchone()
        return msgspec.msgpack.decode(row[0], type=Baseline) if row else None

    def keep_baseline(self, task: str, transcript: str, baseline: Baseline) -> None:
        self._db.execute("INSERT OR REPLACE INTO baselines VALUES (?, ?, ?)", (task, transcript, _encode(baseline)))

    def rates(self, name: str, edition: str) -> bytes | None:
        row = self._db.execute("SELECT schedule FROM rates WHERE name = ? AND edition = ?", (name, edition)).fetchone()
        return row[0] if row else None

    def keep_rates(self, name: str, edition: str, schedule: bytes) -> None:
        self._db.execute("INSERT OR REPLACE INTO rates VALUES (?, ?, ?)", (name, edition, schedule))
