"""A Potato sink's notes where there is no journal, kept in the user's state folder so that they outlive the process."""

from __future__ import annotations

import os
import sqlite3

from platformdirs import user_state_path

_FILE = "potato-deliveries-v1.sqlite"
_MAX_NOTES = 200_000
# A note lost with the power only makes one duplicate look like a failure, which is not worth an fsync per item.
_SETUP = """
    PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS notes (address TEXT, item_id TEXT, note BLOB, UNIQUE (address, item_id));
"""


class UserStateNotes:
    def __init__(self, address: str) -> None:
        self._address = address
        self._connections: dict[int, sqlite3.Connection] = {}

    def get(self, item_id: str, /) -> bytes | None:
        query = "SELECT note FROM notes WHERE address = ? AND item_id = ?"
        rows = self._connection().execute(query, (self._address, item_id)).fetchall()
        return bytes(rows[0][0]) if rows else None

    def __setitem__(self, item_id: str, note: bytes, /) -> None:
        with self._connection() as connection:
            connection.execute("REPLACE INTO notes VALUES (?, ?, ?)", (self._address, item_id, note))
            connection.execute("DELETE FROM notes WHERE rowid <= last_insert_rowid() - ?", (_MAX_NOTES,))

    def _connection(self) -> sqlite3.Connection:
        # A connection must not cross a fork.
        if (pid := os.getpid()) not in self._connections:
            try:
                folder = user_state_path("otel-runtree")
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                (folder / _FILE).touch(mode=0o600)
                self._connections[pid] = _connect(str(folder / _FILE))
            except (OSError, sqlite3.Error):
                # Containers often have no home to write to. Delivery still works, with notes for this process only.
                self._connections[pid] = _connect(":memory:")
        return self._connections[pid]


def _connect(path: str) -> sqlite3.Connection:
    connection = sqlite3.connect(path, check_same_thread=False)
    connection.executescript(_SETUP)
    return connection
