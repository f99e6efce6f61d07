"""Removes copies of items from an index. Once a run has left it for good, no byte of the file holds that run."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Collection, Iterable
from typing import Any

from otel_runtree.analysis import sessions, words
from otel_runtree.analysis.database import IN_LIST, ITEM_TABLES, set_state, state

# For each of the listed ids, this marks every copy but the newest as superseded.
_SUPERSEDE = f"""
    UPDATE copies SET superseded = number != (
        SELECT number FROM copies AS other WHERE id = copies.id
        ORDER BY revision DESC, written DESC, path DESC, offset DESC LIMIT 1
    ) WHERE id {IN_LIST}
"""
_HOLDING = """
    WITH wanted AS (SELECT value FROM json_each(?))
    SELECT number FROM copies WHERE id IN wanted OR trace_id IN wanted
    UNION SELECT number FROM parts WHERE trace_id IN wanted
"""
_PATHS = "SELECT number, path FROM copies UNION ALL SELECT number, path FROM members"
# For `NOT IN (SELECT path FROM files)`, SQLite 3.25 would search the partial index that has only files with problems.
_ORPHANS = f"""
    SELECT number FROM ({_PATHS}) AS held
    WHERE path IS NOT NULL AND NOT EXISTS (SELECT 1 FROM files WHERE files.path = held.path)
"""


def copies_of(connection: sqlite3.Connection, item_ids: Collection[str]) -> list[int]:
    """The numbers of the copies that are one of the runs, or a part of one, or join one with others."""
    return _column(connection, _HOLDING, item_ids) if item_ids else []


def mark_superseded(connection: sqlite3.Connection, item_ids: Iterable[str]) -> None:
    connection.execute(_SUPERSEDE, [json.dumps(list(item_ids))])


def remove_copies(connection: sqlite3.Connection, numbers: Collection[int]) -> set[str]:
    """Returns the ids of the items and traces that the index then no longer has. Call `compact` after the commit."""
    ids = set(_column(connection, f"SELECT id FROM copies WHERE number {IN_LIST}", numbers))
    parts = set(_column(connection, f"SELECT trace_id FROM parts WHERE number {IN_LIST}", numbers))
    for table in (*ITEM_TABLES, "fingerprints"):
        connection.execute(f"DELETE FROM {table} WHERE number {IN_LIST}", [json.dumps(list(numbers))])
    words.remove(connection, set(numbers))
    mark_superseded(connection, ids)
    gone = ids.difference(_column(connection, f"SELECT id FROM copies WHERE id {IN_LIST}", ids))
    if parts:
        gone |= parts.difference(_column(connection, f"SELECT trace_id FROM parts WHERE trace_id {IN_LIST}", parts))
    if gone:
        set_state(connection, must_compact=True)
    return gone


def remove_files_and_runs(connection: sqlite3.Connection, paths: Collection[bytes], item_ids: Collection[str]) -> None:
    """Remove the files, which have gone, and the runs. The next update reads again whatever still holds those runs."""
    query, numbers = connection.execute, set(copies_of(connection, item_ids))
    numbers |= _members_of_runs(connection, item_ids, numbers)
    if paths or numbers:
        with connection:
            converted_files = {path for [path] in query("SELECT path FROM files WHERE read_to IS NULL")}
            connection.executemany("DELETE FROM files WHERE path = ?", [[path] for path in paths])
            numbers.update(number for [number] in query(_ORPHANS))
            # The index does not know which file a converted item came from.
            if were_converted := state(connection, "converts_items") or not converted_files.isdisjoint(paths):
                numbers.update(number for [number] in query("SELECT number FROM converted"))
            holders = set(_column(connection, f"SELECT path FROM ({_PATHS}) WHERE number {IN_LIST}", numbers))
            connection.executemany(
                "UPDATE files SET version = NULL, read_to = 0 WHERE path = ?", [[path] for path in holders]
            )
            remove_copies(connection, numbers)
            remove_copies(connection, [number for [number] in query(sessions.STALE_NUMBERS)])
            query("DELETE FROM stale_sessions WHERE session NOT IN (SELECT session FROM members)")
            set_state(connection, scan=None, must_compact=True, version=state(connection, "version", 0) + 1)
            if None in holders or were_converted:
                set_state(connection, must_convert=True, problems="[]")
    compact(connection)


def compact(connection: sqlite3.Connection) -> None:
    """Write the file afresh if a run has left it, since SQLite keeps deleted rows in free pages and in its log."""
    if state(connection, "must_compact"):
        connection.execute("VACUUM")
        [(is_busy, _, _)] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        if not is_busy:
            with connection:
                set_state(connection, must_compact=False)


def _members_of_runs(connection: sqlite3.Connection, item_ids: Collection[str], copies: Collection[int]) -> set[int]:
    """The numbers of the members that are one of the runs, or that one of the copies was joined from."""
    joined_from = f"SELECT members.number FROM joined JOIN members USING (session) WHERE joined.number {IN_LIST}"
    numbers = set(_column(connection, joined_from, copies))
    for digest in map(sessions.item_digest, item_ids):
        numbers.update(number for [number] in connection.execute("SELECT number FROM members WHERE item = ?", [digest]))
    return numbers


def _column(connection: sqlite3.Connection, sql: str, listed: Iterable[object]) -> list[Any]:
    return [value for [value] in connection.execute(sql, [json.dumps(list(listed))])]
