"""A state folder, which one process owns at a time.

The worker processes of an agent share a state folder, so each has its journal in a numbered subfolder, its slot.
"""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from otel_runtree.drivers.live.counts import Counts, log
from otel_runtree.drivers.live.journal.database import FILE_NAME, Database
from otel_runtree.drivers.live.journal.outbox import JournalNotes, JournalOutbox
from otel_runtree.drivers.live.journal.salvage import salvage
from otel_runtree.drivers.live.journal.spans import JournalStore
from otel_runtree.drivers.live.settings import MB
from otel_runtree.model.settings import SettingError

SLOTS = "slot-*"
LOCK_NAME = "lock"
# Intake stops when less than this is free, since finishing and pruning stored traces also need to write. On a small
# disk, the reserve is a quarter of it.
_RESERVED_DISK = 64 * MB


class InUse(SettingError):
    """Another process has the folder."""


class Journal:
    def __init__(self, folder: Path, *, fsync: bool = False, counts: Counts | None = None) -> None:
        self.folder = folder
        self.counts = counts or Counts()
        self.last_repair: str | None = None
        self._folder_lock = FileLock(folder / LOCK_NAME, mode=0o600, timeout=0, thread_local=False)
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            self._folder_lock.acquire()
        except Timeout:
            raise InUse(f"the state folder {folder} is in use by another otel-runtree; give each its own") from None
        except OSError as error:
            raise SettingError(f"cannot use the state folder {folder}: {error.strerror}") from None
        try:
            self.database = Database(folder, fsync=fsync, salvage=salvage, report=self._note_repair)
        except SettingError:
            self._folder_lock.release()
            raise
        self.spans = JournalStore(self.database, self.counts)

    def _note_repair(self, message: str) -> None:
        self.last_repair = message
        self.counts.add("errors", "journal_damaged")
        log.warning("%s", message)

    def outbox(self, sink: str) -> JournalOutbox:
        return JournalOutbox(self.database, sink)

    def notes(self, sink: str) -> JournalNotes:
        return JournalNotes(self.database, sink)

    def backlogged_sinks(self) -> list[str]:
        return [sink for (sink,) in self.database.execute("SELECT sink FROM sink_totals WHERE items > 0")]

    def size(self) -> int:
        return sum(file.stat().st_size for file in self.folder.glob(f"{FILE_NAME}*"))

    def reclaim_space(self, now: float) -> bool:
        """Shrink the file, and drop retained traces if the disk is nearly full. Return False if it was nearly full."""
        disk = shutil.disk_usage(self.folder)
        reserve = min(_RESERVED_DISK, disk.total // 4)
        is_nearly_full = disk.free < reserve
        if is_nearly_full and self.size() > reserve:
            self.spans.prune(now, 0, now)
        self.database.shrink(urgently=is_nearly_full)
        return not is_nearly_full

    def transfer_backlog(self, sink: str, successor: Journal) -> None:
        """Move a sink's queued items and notes to another journal. A crash half-way repeats some and loses none."""
        outbox, notes, execute = successor.outbox(sink), successor.notes(sink), self.database.execute
        with successor.database.transaction():
            for item_id, note in execute("SELECT item, note FROM notes WHERE sink = ? ORDER BY rowid", sink):
                notes[item_id] = note
            queued = "SELECT key, item, due_at, refusal FROM parcels WHERE sink = ?"
            for key, item_id, due_at, refusal in execute(queued, sink):
                ((packed,),) = execute("SELECT trace FROM contents WHERE parcel = ?", key)
                outbox.put_packed(item_id, packed, due_at, refusal)
        with self.database.transaction() as sql:
            sql.execute("DELETE FROM parcels WHERE sink = ?", (sink,))
            sql.execute("DELETE FROM notes WHERE sink = ?", (sink,))

    def close(self) -> None:
        self.database.close()
        self._folder_lock.release()


def take_slot(state: Path, *, fsync: bool, counts: Counts | None = None) -> Journal:
    """The first free slot, with whatever its last owner left in it."""
    try:
        state.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise SettingError(f"cannot use the state folder {state}: {error.strerror}") from None
    numbers = count()
    while True:
        with suppress(InUse):
            return Journal(state / SLOTS.replace("*", str(next(numbers))), fsync=fsync, counts=counts)


def abandoned_slots(own: Journal) -> Iterator[Journal]:
    """Each slot whose owner has died. It stays locked until the caller asks for the next."""
    for folder in sorted(own.folder.parent.glob(SLOTS)):
        if folder != own.folder:
            with suppress(InUse), closing(Journal(folder, counts=own.counts)) as journal:
                yield journal
