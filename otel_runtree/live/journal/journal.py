"""A state folder, owned by one process at a time."""

from __future__ import annotations

import shutil
from pathlib import Path

from filelock import FileLock, Timeout

from otel_runtree.live.journal.database import FILE_NAME, Database
from otel_runtree.live.journal.outbox import JournalNotes, JournalOutbox
from otel_runtree.live.journal.spans import JournalStore
from otel_runtree.live.settings import MB
from otel_runtree.settings import SettingError

_RESERVE = 64 * MB


class InUse(SettingError):
    """Another process has the folder."""


class Journal:
    def __init__(self, folder: Path, *, fsync: bool = False) -> None:
        self.folder = folder
        self._ownership = FileLock(folder / "lock", mode=0o600, timeout=0, thread_local=False)
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            self._ownership.acquire()
        except Timeout:
            raise InUse(f"the state folder {folder} is in use by another otel-runtree; give each its own") from None
        except OSError as error:
            raise SettingError(f"cannot use the state folder {folder}: {error.strerror}") from None
        try:
            self.database = Database(folder, fsync=fsync)
        except SettingError:
            self._ownership.release()
            raise
        self.spans = JournalStore(self.database)

    def outbox(self, sink: str) -> JournalOutbox:
        return JournalOutbox(self.database, sink)

    def notes(self, sink: str) -> JournalNotes:
        return JournalNotes(self.database, sink)

    def backlogged_sinks(self) -> list[str]:
        return [sink for (sink,) in self.database.execute("SELECT sink FROM sink_totals WHERE items > 0")]

    def size(self) -> int:
        return sum(file.stat().st_size for file in self.folder.glob(f"{FILE_NAME}*"))

    def reclaim_space(self, now: float) -> bool:
        """False if the disk is nearly full even so. Finishing and pruning what is stored need the last bytes."""
        disk = shutil.disk_usage(self.folder)
        reserve = min(_RESERVE, disk.total // 4)
        is_short = disk.free < reserve
        if is_short and self.size() > reserve:
            self.spans.prune(now, 0, now)
        self.database.shrink(urgently=is_short)
        return not is_short

    def transfer_backlog(self, sink: str, successor: Journal) -> None:
        """Move a sink's parcels and notes. A crash half-way repeats some and loses none."""
        outbox, notes, execute = successor.outbox(sink), successor.notes(sink), self.database.execute
        with successor.database.transaction():
            for item_id, note in execute("SELECT item, note FROM notes WHERE sink = ? ORDER BY rowid", sink):
                notes[item_id] = note
            for key, item_id, due_at, refusal in execute(
                "SELECT key, item, due_at, refusal FROM parcels WHERE sink = ?", sink
            ):
                ((packed,),) = execute("SELECT trace FROM contents WHERE parcel = ?", key)
                outbox.put_packed(item_id, packed, due_at, refusal)
        with self.database.transaction() as sql:
            sql.execute("DELETE FROM parcels WHERE sink = ?", (sink,))
            sql.execute("DELETE FROM notes WHERE sink = ?", (sink,))

    def close(self) -> None:
        self.database.close()
        self._ownership.release()
