"""The index's SQLite file: where it is kept, and its tables.

The file is only a cache. Its name depends on all that shapes its content besides the input: the settings, this
package's code, the prices and the installed dialects. So an upgrade of any of those starts a new index.

The name is `<settings and folders>-<installation>.sqlite`, in which each part is a digest. If files were named one by
one, it is `<settings and folders>+<files>-<installation>.sqlite`.
"""

from __future__ import annotations

import dataclasses
import hashlib
import math
import os
import re
import sqlite3
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import platformdirs
from filelock import BaseFileLock, FileLock

from otel_runtree.dialects import custom
from otel_runtree.pipeline.build import ItemSettings
from otel_runtree.storage.files import make_private_folder
from otel_runtree.storage.sqlite_version import require_recent_sqlite

DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
UNWRITABLE = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN)

# An index that goes unused for this long is deleted, since nothing else would remove that of a deleted folder.
_DAYS_KEPT_UNUSED = 30
# A shell glob or a loop names other files each time, so only this many indexes of named files are kept.
_FILE_LISTS_KEPT = 8
# SQLite keeps this much of the file in memory.
_CACHE_KIB = 24 * 1024
# How long to wait for another process, which holds the write lock only while it writes one batch.
BUSY_SECONDS = 60

ITEM_TABLES = (
    *("copies", "call_totals", "signals", "scores", "links", "parts", "draws", "converted", "usage_traits"),
    *("usage_tokens", "steps", "users", "members", "joined"),
)
"""The rows of these tables belong to one copy of an item, and come and go with its `number`."""
IN_LIST = "IN (SELECT value FROM json_each(?))"

_TABLES = """
CREATE TABLE IF NOT EXISTS state (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
-- `rows.FileRow` describes these columns.
CREATE TABLE IF NOT EXISTS files (path BLOB PRIMARY KEY, version, scored_ns, read_to, checksum, problem) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS files_with_problems ON files (path) WHERE problem IS NOT NULL;
-- One row for each copy of an item, since several files may hold the same id. All but the newest are `superseded`.
-- A number is never used again, so a higher number is a later change.
CREATE TABLE IF NOT EXISTS copies (
    number INTEGER PRIMARY KEY, superseded INTEGER, path BLOB, offset INTEGER, size INTEGER, written INTEGER,
    id TEXT, revision INTEGER, trace_id TEXT, complete INTEGER, status TEXT, failures INTEGER, task TEXT, agent TEXT,
    service TEXT, version TEXT, prompt_version TEXT, case_id TEXT, case_attempt TEXT, environment TEXT, session TEXT,
    user TEXT, started_at TEXT, duration REAL, cost REAL, unpriced_calls INTEGER, input_tokens INTEGER,
    output_tokens INTEGER, turns INTEGER, tool_calls INTEGER, model_calls INTEGER, rank INTEGER, reason TEXT,
    tools TEXT, agents TEXT, models TEXT, tags TEXT, warnings TEXT, attributes TEXT
);
CREATE INDEX IF NOT EXISTS copies_by_id ON copies (id);
CREATE INDEX IF NOT EXISTS copies_by_other_trace_id ON copies (trace_id) WHERE trace_id != id;
CREATE INDEX IF NOT EXISTS superseded_copies ON copies (id) WHERE superseded;
-- The items that were converted from other formats. The others are read from their files.
CREATE TABLE IF NOT EXISTS converted (number INTEGER PRIMARY KEY, item BLOB);
-- What one tool, agent or model did in one item. `durations` is milliseconds with commas between them.
CREATE TABLE IF NOT EXISTS call_totals (
    kind TEXT, name TEXT, number INTEGER, calls INTEGER, failures INTEGER, cost REAL, input_tokens INTEGER,
    output_tokens INTEGER, unpriced_calls INTEGER, durations TEXT, PRIMARY KEY (kind, name, number)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS signals (number INTEGER, name TEXT, message TEXT, turns TEXT, agent TEXT, tool TEXT);
CREATE INDEX IF NOT EXISTS signals_by_number ON signals (number, name);
CREATE TABLE IF NOT EXISTS scores (
    number INTEGER, name TEXT, value REAL, label TEXT, bad INTEGER, agent TEXT, tool TEXT, model TEXT
);
CREATE INDEX IF NOT EXISTS scores_by_number ON scores (number);
-- `trace_id` and `span_id` are what a link points to, and `own_span_id` is the span that has it.
CREATE TABLE IF NOT EXISTS links (number INTEGER, own_span_id TEXT, trace_id TEXT, span_id TEXT);
CREATE INDEX IF NOT EXISTS links_by_number ON links (number);
CREATE INDEX IF NOT EXISTS links_by_trace ON links (trace_id);
-- The traces of an item that joins several.
CREATE TABLE IF NOT EXISTS parts (number INTEGER, trace_id TEXT, PRIMARY KEY (number, trace_id)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS parts_by_trace ON parts (trace_id);
-- The user of each of those traces. Where a trace's id is not known, the item's stands in.
CREATE TABLE IF NOT EXISTS users (number INTEGER, trace_id TEXT, user TEXT);
CREATE INDEX IF NOT EXISTS users_by_number ON users (number);
-- The copies that `select` drew at random.
CREATE TABLE IF NOT EXISTS draws (number INTEGER PRIMARY KEY, seed TEXT, candidates REAL);
-- Only labelled items have a row here, which `placing.py` adds when it first reads them.
CREATE TABLE IF NOT EXISTS fingerprints (number INTEGER PRIMARY KEY, fingerprint TEXT);
-- What `usage_duplicates.py` compares items by.
CREATE TABLE IF NOT EXISTS usage_traits (number INTEGER PRIMARY KEY, traits BLOB);
CREATE TABLE IF NOT EXISTS usage_tokens (
    tokens INTEGER, number INTEGER, uses INTEGER, may_be_duplicate INTEGER, size INTEGER, PRIMARY KEY (tokens, number)
) WITHOUT ROWID;
-- Each item's `steps.Step`s, so that `diff` need not read the items.
CREATE TABLE IF NOT EXISTS steps (number INTEGER PRIMARY KEY, steps BLOB);
-- Only an index by session fills the next three tables, which `sessions.py` describes.
CREATE TABLE IF NOT EXISTS members (number INTEGER PRIMARY KEY, path BLOB, offset, revision, item BLOB, session BLOB);
CREATE INDEX IF NOT EXISTS members_by_item ON members (item);
CREATE INDEX IF NOT EXISTS members_by_session ON members (session);
-- The copies that were joined from members. A row with a `problem` has no copy, since its members could not be joined.
CREATE TABLE IF NOT EXISTS joined (number INTEGER PRIMARY KEY, session BLOB, problem TEXT);
CREATE INDEX IF NOT EXISTS joined_by_session ON joined (session);
CREATE TABLE IF NOT EXISTS stale_sessions (session BLOB PRIMARY KEY) WITHOUT ROWID;
CREATE TRIGGER IF NOT EXISTS member_added AFTER INSERT ON members BEGIN
    INSERT OR IGNORE INTO stale_sessions SELECT DISTINCT session FROM members WHERE item = new.item;
END;
CREATE TRIGGER IF NOT EXISTS member_removed BEFORE DELETE ON members BEGIN
    INSERT OR IGNORE INTO stale_sessions SELECT DISTINCT session FROM members WHERE item = old.item;
END;
CREATE TRIGGER IF NOT EXISTS joined_removed AFTER DELETE ON joined BEGIN
    INSERT OR IGNORE INTO stale_sessions VALUES (old.session);
END;
CREATE TABLE IF NOT EXISTS words (block INTEGER PRIMARY KEY, words BLOB, members BLOB);

-- `given_on` is the id that was labelled, which for a trace may be its session's, and the reverse. `title` is the
-- question as figures list it, and `kind` is a `label_tables.Kind`. `part` is the session's trace that a label is on.
CREATE TEMP TABLE labels (
    id TEXT, question TEXT, value, annotator TEXT, store TEXT, turn_id TEXT, agent TEXT, tool TEXT, given_on TEXT,
    part TEXT, title TEXT, kind TEXT, has_earlier_prompt INTEGER
);
CREATE INDEX temp.labels_by_id ON labels (id);
-- A session whose traces were labelled by themselves has a row for each trace, with that trace's value of `labels`.
CREATE TEMP TABLE part_labels (id TEXT, labels TEXT);
-- The runs that a judge was shown with their answers.
CREATE TEMP TABLE examples (question TEXT, judge TEXT, id TEXT);
CREATE TEMP VIEW unlabelled_items AS SELECT
    number, id, revision, trace_id, complete, status, failures, task, agent, service, version, prompt_version, case_id,
    environment, session, user, started_at, substr(started_at, 1, 10) AS day, duration, cost, unpriced_calls,
    input_tokens, output_tokens,
    coalesce(input_tokens + output_tokens, input_tokens, output_tokens) AS tokens, turns, tool_calls, model_calls,
    rank, reason, tools, agents, models, tags, warnings, attributes,
    (SELECT json_group_array(DISTINCT name) FROM signals WHERE number = copies.number) AS signals,
    (SELECT json_group_object(name, value) FROM (
        SELECT name, coalesce(avg(value), max(label)) AS value FROM scores WHERE number = copies.number GROUP BY name
    )) AS scores
FROM copies WHERE NOT superseded;
CREATE TEMP VIEW items AS SELECT *, (
    SELECT json_group_array(json_object(
        'question', question, 'value', value, 'annotator', annotator, 'store', store,
        'level', CASE WHEN turn_id IS NULL THEN 'run' ELSE 'turn' END
    )) FROM labels WHERE id = item.id
) AS labels FROM unlabelled_items AS item;
CREATE TEMP VIEW item_parts AS SELECT item.*, labels FROM part_labels CROSS JOIN unlabelled_items AS item USING (id);
"""
# SQLite's `user_version` is a signed number of 32 bits.
_TABLES_CHECKSUM = zlib.crc32(_TABLES.encode()) >> 1


def cache_file(paths: Sequence[str], settings: ItemSettings, by: str) -> Path | None:
    """The file for these absolute paths read with these settings.

    None if the user's own code shapes the items, because we cannot tell when that code has changed.
    """
    if settings.redactor or settings.predicate or settings.dialects:
        return None
    values = [getattr(settings, field.name) for field in dataclasses.fields(settings)]
    # The repr of a long pattern is cut short.
    patterns = [(pattern.pattern, pattern.flags) for pattern in settings.redact_patterns]
    folders = set(filter(os.path.isdir, paths))
    request = digest([sorted(folders), values, patterns, by])
    if named_files := sorted(set(paths) - folders):
        request += f"+{digest(named_files)}"
    installed = [(field, key.name) for dialect in custom.declared(()) for field, key in dialect.declared_keys()]
    files = [*sorted(Path(__file__).parents[1].rglob("*.py")), *filter(None, [settings.prices]), *_price_table_files()]
    # A package manager may give every file the same time of writing, but it cannot set that of the change of status.
    depends_on = [installed, [(status.st_size, status.st_ctime_ns) for status in map(Path.stat, files)]]
    return cache_folder() / f"{request}-{digest(depends_on)}.sqlite"


def cache_folder() -> Path:
    return platformdirs.user_cache_path("otel-runtree", appauthor=False) / "index"


def of_other_file_lists(file: Path) -> list[Path]:
    """The indexes that differ from this one only in the files that were named one by one."""
    pattern = re.sub(r"\+\w+", "+*", file.name)
    return [other for other in file.parent.glob(pattern) if other != file]


def checked_file(file: Path) -> Path:
    """`caches.py` describes this file."""
    return file.with_suffix(".checked")


def _price_table_files() -> list[Path]:
    """Finding them takes a fraction of the time that importing the table would."""
    spec = find_spec("genai_prices")
    return sorted(Path(spec.origin).parent.glob("*.py")) if spec and spec.origin else []


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:20]


def connect(file: Path | None) -> sqlite3.Connection:
    """Open or create the index. Without a file it is a temporary database, which vanishes with the process."""
    require_recent_sqlite()
    if file is None:
        return _open(None)
    make_private_folder(file.parent)
    # If two processes set up one file at once, SQLite refuses one of them, which would mistake that for damage.
    with lock(file):
        if not file.exists():
            _remove_stale(file)
        try:
            return _open(file)
        except sqlite3.DatabaseError:
            remove(file)
            return _open(file)


def error_code(error: Exception) -> int:
    """SQLite's primary result code, which is the low byte of the extended one. Zero for any other error."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def state(connection: sqlite3.Connection, name: str, default: Any = None) -> Any:
    row = connection.execute("SELECT value FROM state WHERE name = ?", [name]).fetchone()
    return row[0] if row else default


def set_state(connection: sqlite3.Connection, **values: object) -> None:
    connection.executemany("INSERT OR REPLACE INTO state VALUES (?, ?)", values.items())


def has_our_tables(connection: sqlite3.Connection) -> bool:
    """False for an index that a release with other tables made."""
    return bool(connection.execute("PRAGMA user_version").fetchone()[0] == _TABLES_CHECKSUM)


def insert(connection: sqlite3.Connection, table: str, rows: Sequence[tuple[Any, ...]]) -> None:
    if rows:
        connection.executemany(f"INSERT OR REPLACE INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)


def has_stored_items(connection: sqlite3.Connection) -> bool:
    """True if some file holds items, as opposed to traces that the index has converted."""
    query = "SELECT 1 FROM members UNION ALL SELECT 1 FROM copies WHERE path IS NOT NULL LIMIT 1"
    return bool(connection.execute(query).fetchone())


def lock(file: Path) -> BaseFileLock:
    """Held by the process that sets up the index or updates it."""
    return FileLock(f"{file}.lock", mode=0o600)


def _open(file: Path | None) -> sqlite3.Connection:
    if file:
        # The new time shows `_remove_stale` that the index is in use. SQLite's side files get the same permissions.
        file.touch(mode=0o600)
    connection = sqlite3.connect(file or "", timeout=BUSY_SECONDS, check_same_thread=False)
    try:
        connection.executescript(
            "PRAGMA page_size = 16384; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
            f"PRAGMA secure_delete = ON; PRAGMA cache_size = -{_CACHE_KIB}; {_TABLES}"
        )
        if not has_our_tables(connection):
            connection.execute(f"PRAGMA user_version = {_TABLES_CHECKSUM}")
        # SQLite reads some damaged pages without an error, and the figures would then be wrong.
        if connection.execute("PRAGMA main.quick_check(1)").fetchall() != [("ok",)]:
            raise sqlite3.DatabaseError("the index is damaged")
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def remove(file: Path) -> None:
    for suffix in ("", "-wal", "-shm"):
        Path(f"{file}{suffix}").unlink(missing_ok=True)
    checked_file(file).unlink(missing_ok=True)


def _remove_stale(new: Path) -> None:
    """Remove what another release made of the same input, what has long been unused, and the oldest lists of files."""
    used_at = {}
    for file in new.parent.glob("*.sqlite"):
        with suppress(OSError):
            used_at[file] = file.stat().st_mtime
    lists = sorted((file for file in (*used_at, new) if "+" in file.name), key=lambda file: used_at.get(file, math.inf))
    surplus, request = set(lists[:-_FILE_LISTS_KEPT]), new.name.partition("-")[0]
    for file, used in used_at.items():
        is_unused = time.time() - used > _DAYS_KEPT_UNUSED * 24 * 3600
        if file != new and (is_unused or file in surplus or file.name.startswith(f"{request}-")):
            with suppress(OSError):
                remove(file)
                Path(f"{file}.lock").unlink()
