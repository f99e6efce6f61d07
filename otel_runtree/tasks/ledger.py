"""The ledger: one SQLite file of stage changes, and of the calls that each of them read in a transcript.

A move reads the transcript and writes its event in one transaction, so concurrent moves run one at a time and each call
is counted by exactly one of them.

The format is the tables, the JSON of the public `Event`, and `_CALL_FIELDS`. Private classes are stored only in the
table `cache`, whose rows can be worked out again and are dropped once their class has changed.
"""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from otel_runtree.settings import setting
from otel_runtree.sources.transcripts.model_calls import CallsById, CallUsage
from otel_runtree.tasks.events import Event, TaskError

T = TypeVar("T")

VERSION = 1

# A move holds the lock while it reads a transcript, so many concurrent moves may have to wait this long.
_WAIT_SECONDS = 120
_CREATING = threading.Lock()
_SCHEMA = (
    "CREATE TABLE events (id INTEGER PRIMARY KEY, task TEXT NOT NULL, event TEXT NOT NULL)",
    "CREATE INDEX events_by_task ON events (task)",
    "CREATE TABLE readings (event INTEGER PRIMARY KEY, agent TEXT, session TEXT, path BLOB, calls TEXT)",
    "CREATE TABLE cache (name TEXT PRIMARY KEY, value BLOB) WITHOUT ROWID",
)
_READINGS = "events LEFT JOIN readings ON readings.event = id WHERE task = ?"
# `calls` is a JSON object from each call's id to these values, in this order. The counts are the whole call's so far,
# and the cost is what this move charged for it.
_CALL_FIELDS = (
    "model",
    "at_ns",
    "fresh",
    "output",
    "cache_read",
    "cache_write",
    "cache_write_1h",
    "reasoning",
    "web_searches",
    "speed",
    "finished",
    "cost",
)
_values_of = attrgetter(*_CALL_FIELDS)
_decode_rows = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_pack = msgspec.msgpack.Encoder(order="deterministic").encode


@dataclass(frozen=True)
class LedgerSettings:
    state: Path | None = setting(None, "The folder of the task ledger.  [default: the user's state folder]", Path)


class StoredCalls(NamedTuple):
    """A row of the table `readings`: the calls that a move found new or grown in a transcript.

    A task's first row for a transcript is only its baseline, and counts towards no stage.
    """

    agent: str
    session_id: str
    path: bytes
    calls: str

    @classmethod
    def of(cls, agent: str, session_id: str, path: Path, calls: CallsById) -> StoredCalls:
        rows = dict(zip(calls, map(_values_of, calls.values()), strict=True))
        return cls(agent, session_id, os.fsencode(path), _json(rows))


class Baseline:
    """The calls that a task has already counted in a transcript, by which a repeated call is told from a grown one."""

    def __init__(self) -> None:
        # A move needs few of a long session's calls, so each is decoded only when it is asked for.
        self._rows: dict[str, msgspec.Raw] = {}

    def get(self, call_id: str) -> CallUsage | None:
        return _call(call_id, self._rows[call_id]) if call_id in self._rows else None

    def add(self, calls: str) -> None:
        self._rows |= _decode_rows(calls)

    def growth(self, call: CallUsage) -> CallUsage:
        return call.since(before) if (before := self.get(call.id)) else call


class StageUsage(Struct):
    """What a move counted: the growth of each call, at the price on the day of the move."""

    agent: str
    session_id: str
    path: Path
    calls: CallsById


@contextmanager
def open_ledger(settings: LedgerSettings, *, write: bool) -> Iterator[Ledger]:
    """One transaction. Reading a ledger that does not exist leaves no file behind."""
    path = _folder(settings) / "tasks.sqlite"
    try:
        # Closing any handle on a file drops the process's locks on it, so an existing ledger is never opened here.
        with _CREATING:
            exists = path.exists()
            if write and not exists:
                path.parent.mkdir(0o700, parents=True, exist_ok=True)
                path.touch(0o600)
        with closing(sqlite3.connect(path if exists or write else ":memory:", _WAIT_SECONDS)) as db:
            db.execute("BEGIN IMMEDIATE")
            _prepare(db, path)
            yield Ledger(db)
            db.commit()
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
        for statement in (*_SCHEMA, f"PRAGMA user_version = {VERSION}"):
            db.execute(statement)


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _call(call_id: str, row: msgspec.Raw) -> CallUsage:
    return CallUsage(call_id, **dict(zip(_CALL_FIELDS, msgspec.json.decode(row), strict=True)))


class Ledger:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def slugs(self) -> list[str]:
        return [slug for (slug,) in self._db.execute("SELECT task FROM events GROUP BY task ORDER BY min(id)")]

    def events(self, task: str) -> list[Event]:
        """Raises TaskError if there is no such task."""
        if rows := self._db.execute("SELECT event FROM events WHERE task = ? ORDER BY id", (task,)).fetchall():
            return [msgspec.json.decode(event, type=Event) for (event,) in rows]
        raise TaskError(f"there is no task {task!r}")

    def last_event(self, task: str) -> Event | None:
        row = self._db.execute("SELECT event FROM events WHERE task = ? ORDER BY id DESC LIMIT 1", (task,)).fetchone()
        return msgspec.json.decode(row[0], type=Event) if row else None

    def append(self, event: Event, stored_calls: StoredCalls | None) -> None:
        number = self._db.execute("INSERT INTO events VALUES (NULL, ?, ?)", (event.task, _json(event))).lastrowid
        if stored_calls:
            self._db.execute("INSERT INTO readings VALUES (?, ?, ?, ?, ?)", (number, *stored_calls))

    def baseline(self, task: str, agent: str, session_id: str) -> Baseline | None:
        query = f"SELECT calls FROM {_READINGS} AND agent = ? AND session = ? ORDER BY id"
        baseline, rows = Baseline(), self._db.execute(query, (task, agent, session_id)).fetchall()
        for (calls,) in rows:
            baseline.add(calls)
        return baseline if rows else None

    def stage_usage(self, task: str) -> Iterator[StageUsage | None]:
        """What each of the task's events counted, in order. It is None for an event that counted nothing."""
        baselines: dict[tuple[str, str], Baseline] = {}
        query = f"SELECT agent, session, path, calls FROM {_READINGS} ORDER BY id"
        for agent, session_id, path, calls in self._db.execute(query, (task,)):
            if baseline := baselines.get((agent, session_id)):
                grown = {key: baseline.growth(_call(key, row)) for key, row in _decode_rows(calls).items()}
                yield StageUsage(agent, session_id, Path(os.fsdecode(path)), grown)
            else:
                yield None
            if calls:
                baselines.setdefault((agent, session_id), Baseline()).add(calls)

    def cached(self, name: tuple[str, ...], kind: type[T]) -> T | None:
        """The cached value, or None.

        A value is ignored if a field of `kind` was added, removed or renamed since, as it would be filled by a default.
        """
        if row := self._db.execute("SELECT value FROM cache WHERE name = ?", (ascii(name),)).fetchone():
            with suppress(msgspec.DecodeError):
                value = msgspec.msgpack.decode(row[0], type=kind)
                return value if _pack(value) == row[0] else None
        return None

    def cache(self, name: tuple[str, ...], value: object) -> None:
        self._db.execute("INSERT OR REPLACE INTO cache VALUES (?, ?)", (ascii(name), _pack(value)))
