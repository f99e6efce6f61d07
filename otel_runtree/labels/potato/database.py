"""Potato's `project.sqlite`, which has its search index of the tasks and, if the config turns them on, notes."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from otel_runtree.labels.potato.state import project_files

DATABASE = "project.sqlite"
ID_COLUMN = "instance_id"

# Potato makes this table if it is missing, and fills it at each start.
_SEARCH_INDEX = "instance_fts"
_TABLES_ON_ITEMS = f"""
    SELECT tables.name FROM sqlite_master AS tables, pragma_table_info(tables.name) AS columns
    WHERE tables.type = 'table' AND columns.name = '{ID_COLUMN}'
"""


def item_rows(project: Path) -> Iterator[dict[str, Any]]:
    """Every row that is about an item. Potato may be running."""
    for path in project_files(project, DATABASE):
        # Even a reader creates a write-ahead log, unless it is told that nobody is writing.
        mode = "mode=ro" if path.with_name(f"{DATABASE}-wal").exists() else "immutable=1"
        with _connected(path, mode) as connection:
            yield from (row for _, _, row in _rows(connection))


def rewrite_rows(project: Path, change: Callable[[dict[str, Any]], dict[str, Any] | None]) -> None:
    """Change the rows on items, deleting those that give None, and drop the search index. Potato must not be running.

    Nothing that has ever been deleted stays in a free page or in the write-ahead log.
    """
    for path in project_files(project, DATABASE):
        with _connected(path, "mode=rw") as connection:
            connection.executescript(
                f"PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY; DROP TABLE IF EXISTS {_SEARCH_INDEX}"
            )
            with connection:
                for table, rowid, row in list(_rows(connection)):
                    if (new := change(row)) is None:
                        connection.execute(f'DELETE FROM "{table}" WHERE rowid = ?', [rowid])
                    elif new != row:
                        columns = ", ".join(f'"{column}" = ?' for column in new)
                        update = f'UPDATE OR REPLACE "{table}" SET {columns} WHERE rowid = ?'
                        connection.execute(update, [*new.values(), rowid])
            connection.execute("VACUUM")
            is_busy, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
            if is_busy:
                raise OSError(f"another program has {path} open; close it, and try again")


def _rows(connection: sqlite3.Connection) -> Iterator[tuple[str, int, dict[str, Any]]]:
    for (table,) in connection.execute(_TABLES_ON_ITEMS).fetchall():
        cursor = connection.execute(f'SELECT rowid, * FROM "{table}"')
        columns = [column for column, *_ in cursor.description[1:]]
        for rowid, *values in cursor:
            yield table, rowid, dict(zip(columns, values, strict=True))


@contextmanager
def _connected(path: Path, mode: str) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?{mode}", uri=True)) as connection:
            yield connection
    except sqlite3.Error as error:
        raise OSError(f"cannot use {path}: {error}") from None
