"""The ledger: one SQLite file of stage changes, and of the calls that each of them read in a transcript.

A move reads the transcript and writes its event in one transaction, so concurrent moves run one at a time and each call
is counted by exactly one of them.

A *reading* is the calls that a move or a hook found in a transcript. A task's first reading of a session is its
*baseline*, and only what later readings add to it is counted. A call belongs to the task that counted it, and no
other task stores it in a later reading. In ledgers of earlier releases several tasks may have counted one call.

The stored format is the tables, the JSON of the public `Event`, and `_CALL_FIELDS`. Format 1 lacks some of the tables,
and becomes format 2 at the first write. Private classes are stored only in the table `cache`, whose rows can be worked
out again, and are ignored once their class has changed.
"""

from __future__ import annotations

import os
import sqlite3
import threading
from bisect import bisect_left
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from otel_runtree.model.settings import setting
from otel_runtree.sources.transcripts.model_calls import CallsById, CallUsage
from otel_runtree.storage.files import make_private_folder
from otel_runtree.tasks.events import Event, TaskError
from otel_runtree.tasks.transcript import SessionKey

T = TypeVar("T")

_VERSION = 2

# A move holds the lock while it reads a transcript, so many concurrent moves may have to wait this long.
_WAIT_SECONDS = 120
# A task in one of these stages is not open.
_LAST_STAGES = ("done", "closed", "finished", "completed", "merged", "shipped", "cancelled", "canceled", "abandoned")
_CREATING = threading.Lock()
_SCHEMA = (
    "TABLE IF NOT EXISTS events (id INTEGER PRIMARY KEY, task TEXT NOT NULL, event TEXT NOT NULL)",
    "INDEX IF NOT EXISTS events_by_task ON events (task)",
    # `readings` has what a move read in its own session. `collected` has every other reading, with the id of the last
    # event before it in `after`.
    "TABLE IF NOT EXISTS readings (event INTEGER PRIMARY KEY, agent TEXT, session TEXT, path BLOB, calls TEXT)",
    "TABLE IF NOT EXISTS collected "
    "(id INTEGER PRIMARY KEY, task TEXT, after INTEGER, agent TEXT, session TEXT, path BLOB, calls TEXT)",
    "TABLE IF NOT EXISTS starts "
    "(agent TEXT, session TEXT, path BLOB, calls TEXT, project BLOB, task TEXT, PRIMARY KEY (agent, session))",
    "TABLE IF NOT EXISTS projects (task TEXT PRIMARY KEY, project BLOB)",
    "TABLE IF NOT EXISTS cache (name TEXT PRIMARY KEY, value BLOB) WITHOUT ROWID",
)
# This subquery gives the readings of both tables. A reading counts towards its task's first event whose id is at
# least the reading's `event`.
_READINGS = """(
    SELECT task, id AS event, 1 AS is_own, id, agent, session, path, calls FROM events JOIN readings
        ON readings.event = id
    UNION ALL SELECT task, after + 1, 0, id, agent, session, path, calls FROM collected
)"""
_IN_ORDER = "ORDER BY event, is_own, id"
# `calls` is a JSON object from each call's id to these values, in this order. The counts are the call's totals so far,
# and the cost is only what this reading added.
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


class Reading(NamedTuple):
    """The calls that a move or a hook found in a transcript that were new or had more tokens, as they are stored."""

    agent: str
    session_id: str
    path: bytes
    calls: str

    @classmethod
    def of(cls, agent: str, session_id: str, path: Path, calls: CallsById) -> Reading:
        rows = dict(zip(calls, map(_values_of, calls.values()), strict=True))
        return cls(agent, session_id, os.fsencode(path), _json(rows))

    @property
    def key(self) -> SessionKey:
        return self.agent, self.session_id

    @property
    def file(self) -> Path:
        return Path(os.fsdecode(self.path))


class SessionStart(NamedTuple):
    """What the hook at the start of a session noted."""

    baseline: Reading
    project: bytes
    task: str | None
    """The task that the session counts towards unless a move in it names another."""


class CountedCall(NamedTuple):
    """A call that a task has counted, with its totals so far and the reading that has them."""

    task: str
    reading: Reading
    usage: CallUsage


class SeenCalls:
    """The calls that a task has already read, to tell a call that is repeated from one that has more tokens.

    A resumed or forked session begins with a copy of another's calls, so a call that was counted is known in every
    session. A baseline holds in its own session, and in those that a hook saw start later, where the copy may have
    been written after the hook. It must not hold in an earlier session, which may have made those calls.
    """

    def __init__(self, sessions_by_start: list[SessionKey]) -> None:
        self._start_order = {session: position for position, session in enumerate(sessions_by_start)}
        # A move needs few of a long session's calls, so each is decoded only when it is asked for.
        self._counted: dict[str, msgspec.Raw] = {}
        self._baselines: dict[SessionKey, dict[str, msgspec.Raw]] = {}

    def add(self, reading: Reading) -> None:
        if self.has_baseline(reading.key):
            self._counted |= _decode_rows(reading.calls)
        else:
            self._baselines[reading.key] = _decode_rows(reading.calls)

    def has_baseline(self, session: SessionKey) -> bool:
        return session in self._baselines

    def get(self, call_id: str, session: SessionKey) -> CallUsage | None:
        if call_id in self._counted:
            return _call(call_id, self._counted[call_id])
        started = self._start_order.get(session, -1)
        for other, rows in self._baselines.items():
            if call_id in rows and (other == session or self._start_order.get(other, -1) < started):
                return _call(call_id, rows[call_id])
        return None

    def usage_added(self, call: CallUsage, session: SessionKey) -> CallUsage:
        return call.since(before) if (before := self.get(call.id, session)) else call


class StageUsage(Struct):
    """The usage that one reading counted: what each call added, at the price on the day of the reading."""

    agent: str
    session_id: str
    path: Path
    calls: CallsById


@contextmanager
def open_ledger(settings: LedgerSettings, *, write: bool, wait_seconds: float = _WAIT_SECONDS) -> Iterator[Ledger]:
    """One transaction. Reading changes nothing, and leaves no file behind if the ledger does not exist."""
    path = _folder(settings) / "tasks.sqlite"
    try:
        # Only a new ledger is touched, because closing any handle on a file drops this process's SQLite locks on it.
        with _CREATING:
            exists = path.exists()
            if write and not exists:
                make_private_folder(path.parent)
                path.touch(0o600)
        with closing(sqlite3.connect(path if exists or write else ":memory:", wait_seconds)) as db:
            db.execute("BEGIN IMMEDIATE")
            _prepare(db, path)
            yield Ledger(db)
            if write:
                db.commit()
    except (OSError, sqlite3.Error, msgspec.DecodeError) as error:
        raise TaskError(f"cannot use the task ledger {path}: {error}") from error


def _folder(settings: LedgerSettings) -> Path:
    if settings.state:
        return settings.state.expanduser()
    import platformdirs  # It is imported here because a move with `--state` does not need it.

    return platformdirs.user_state_path("otel-runtree")


def _prepare(db: sqlite3.Connection, path: Path) -> None:
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > _VERSION:
        raise TaskError(f"{path} has format version {version}, and this release reads {_VERSION}: upgrade otel-runtree")
    if version < _VERSION:
        for definition in _SCHEMA:
            db.execute(f"CREATE {definition}")
        db.execute(f"PRAGMA user_version = {_VERSION}")


def task_cache_name(task: str, *parts: str) -> tuple[str, ...]:
    """The name for a cached value that is deleted with its task."""
    return "positions", task, *parts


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

    def append(self, event: Event, reading: Reading | None) -> None:
        number = self._db.execute("INSERT INTO events VALUES (NULL, ?, ?)", (event.task, _json(event))).lastrowid
        if reading:
            self._db.execute("INSERT INTO readings VALUES (?, ?, ?, ?, ?)", (number, *reading))

    def collect(self, task: str, reading: Reading) -> None:
        """Store a reading that counts towards the task's next event."""
        after = "(SELECT coalesce(max(id), 0) FROM events)"
        self._db.execute(f"INSERT INTO collected VALUES (NULL, ?, {after}, ?, ?, ?, ?)", (task, *reading))

    def remove(self, task: str) -> None:
        self._db.execute("DELETE FROM readings WHERE event IN (SELECT id FROM events WHERE task = ?)", (task,))
        self._db.execute("UPDATE starts SET task = NULL WHERE task = ?", (task,))
        for table in ("events", "collected", "projects"):
            self._db.execute(f"DELETE FROM {table} WHERE task = ?", (task,))
        # A name is stored as the text of its tuple, so all of this task's names have the same prefix.
        prefix = ascii(task_cache_name(task)).removesuffix(")") + ","
        self._db.execute("DELETE FROM cache WHERE instr(name, ?) = 1", (prefix,))
        # SQLite reuses the highest ids after a deletion, and a later event must still come after every reading.
        self._db.execute("UPDATE collected SET after = min(after, (SELECT coalesce(max(id), 0) FROM events))")

    def sessions(self, task: str) -> dict[SessionKey, Path]:
        """The transcripts in which the task has a baseline."""
        rows = self._db.execute(f"SELECT agent, session, path FROM {_READINGS} WHERE task = ? {_IN_ORDER}", (task,))
        return {(agent, session_id): Path(os.fsdecode(path)) for agent, session_id, path in rows}

    def seen_calls(self, task: str) -> SeenCalls:
        seen = SeenCalls(self._sessions_by_start())
        for _, reading in self._readings(task):
            seen.add(reading)
        return seen

    def _readings(self, task: str) -> Iterator[tuple[int, Reading]]:
        query = f"SELECT event, agent, session, path, calls FROM {_READINGS} WHERE task = ? {_IN_ORDER}"
        return ((event, Reading(*columns)) for event, *columns in self._db.execute(query, (task,)))

    def _sessions_by_start(self) -> list[SessionKey]:
        return self._db.execute("SELECT agent, session FROM starts ORDER BY rowid").fetchall()

    def last_reader(self, agent: str, session_id: str) -> str | None:
        """The task that moved last in this session, or else one that has collected from it."""
        query = f"SELECT task FROM {_READINGS} WHERE agent = ? AND session = ? ORDER BY is_own DESC, id DESC LIMIT 1"
        row = self._db.execute(query, (agent, session_id)).fetchone()
        return row[0] if row else None

    def is_open(self, task: str) -> bool:
        event = self.last_event(task)
        return event is not None and event.to_stage.casefold() not in _LAST_STAGES

    def counted(self, call_ids: Collection[str], agent: str) -> dict[str, CountedCall]:
        """Those of the calls that some task has counted, in any session, since a fork has a copy of them."""
        query = f"SELECT task, agent, session, path, calls FROM {_READINGS} WHERE agent = ? {_IN_ORDER}"
        found: dict[str, CountedCall] = {}
        with_baseline = set()
        for task, *columns in self._db.execute(query, (agent,)) if call_ids else ():
            reading = Reading(*columns)
            if (task, reading.key) in with_baseline:
                rows = _decode_rows(reading.calls)
                found |= {key: CountedCall(task, reading, _call(key, rows[key])) for key in rows.keys() & call_ids}
            with_baseline.add((task, reading.key))
        return found

    def read_so_far(self, start: Reading) -> Reading:
        """A session's first baseline, together with every call that any task has read in it."""
        query = f"SELECT calls FROM {_READINGS} WHERE agent = ? AND session = ? {_IN_ORDER}"
        rows = _decode_rows(start.calls)
        for (calls,) in self._db.execute(query, start.key):
            rows |= _decode_rows(calls)
        return start._replace(calls=_json(rows))

    def stage_usage(self, task: str) -> list[list[StageUsage]]:
        """What each of the task's events counted, and last what has been collected since."""
        events = [number for (number,) in self._db.execute("SELECT id FROM events WHERE task = ? ORDER BY id", (task,))]
        stages: list[list[StageUsage]] = [[] for _ in range(len(events) + 1)]
        seen = SeenCalls(self._sessions_by_start())
        for event, reading in self._readings(task):
            if seen.has_baseline(reading.key):
                rows = _decode_rows(reading.calls)
                grown = {key: seen.usage_added(_call(key, row), reading.key) for key, row in rows.items()}
                stages[bisect_left(events, event)].append(StageUsage(*reading.key, reading.file, grown))
            seen.add(reading)
        return stages

    def pending(self, task: str) -> list[CallUsage]:
        """The usage that has been collected since the task's last event."""
        query = "SELECT 1 FROM collected WHERE task = ?1 AND after >= (SELECT max(id) FROM events WHERE task = ?1)"
        usages = self.stage_usage(task)[-1] if self._db.execute(query, (task,)).fetchone() else []
        return [call for usage in usages for call in usage.calls.values()]

    def revision(self, task: str) -> int:
        """A number that rises whenever the task gains an event or a reading."""
        query = "SELECT (SELECT count(*) FROM events WHERE task = ?1) + count(*) FROM collected WHERE task = ?1"
        return int(self._db.execute(query, (task,)).fetchone()[0])

    def note_start(self, start: SessionStart) -> None:
        self._db.execute("INSERT OR REPLACE INTO starts VALUES (?, ?, ?, ?, ?, ?)", (*start.baseline, *start[1:]))

    def forget_start(self, agent: str, session_id: str) -> None:
        self._db.execute("DELETE FROM starts WHERE agent = ? AND session = ?", (agent, session_id))

    def start_of(self, agent: str, session_id: str) -> SessionStart | None:
        row = self._db.execute("SELECT * FROM starts WHERE agent = ? AND session = ?", (agent, session_id)).fetchone()
        return SessionStart(Reading(*row[:4]), *row[4:]) if row else None

    def unread_starts(self, task: str) -> list[Reading]:
        """The baselines of the sessions that began as this task's, and that no task has read yet."""
        rows = self._db.execute("SELECT agent, session, path, calls FROM starts WHERE task = ?", (task,)).fetchall()
        return [start for start in map(Reading._make, rows) if not self.last_reader(*start.key)]

    def set_project(self, task: str, project: bytes) -> None:
        self._db.execute("INSERT OR REPLACE INTO projects VALUES (?, ?)", (task, project))

    def tasks_in(self, project: bytes) -> list[str]:
        """The tasks whose last move was made in this project, the latest first."""
        query = "SELECT task FROM projects JOIN events USING (task) WHERE project = ? GROUP BY 1 ORDER BY max(id) DESC"
        return [task for (task,) in self._db.execute(query, (project,))]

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
