"""The journal: the spans that wait to be converted, and the items that wait to be delivered."""

from __future__ import annotations

import os
import sqlite3
from pathlib import Path

from otel_runtree.drivers.live.counts import Counts, describe_error, log
from otel_runtree.drivers.live.disk import Disk
from otel_runtree.drivers.live.folder_lock import lock_folder
from otel_runtree.drivers.live.journal import erasure
from otel_runtree.drivers.live.journal.database import FILE_NAME, RETAINED, UNFINISHED, Database, damaged_files
from otel_runtree.drivers.live.journal.erased import ErasedIds
from otel_runtree.drivers.live.journal.outbox import JournalNotes, JournalOutbox
from otel_runtree.drivers.live.journal.running import RunningSpans
from otel_runtree.drivers.live.journal.salvage import salvage
from otel_runtree.drivers.live.journal.spans import SpanStore
from otel_runtree.drivers.live.settings import MB, LiveSettings
from otel_runtree.model.settings import SettingError


class Journal:
    """It locks its folder, unless the caller has done so and sets `is_locked`."""

    def __init__(
        self, folder: Path, *, fsync: bool = False, counts: Counts | None = None, is_locked: bool = False
    ) -> None:
        self.folder = folder
        self.counts = counts or Counts()
        self.last_repair: str | None = None
        self._lock = None if is_locked else lock_folder(folder)
        self.erased = ErasedIds(folder)
        self._erasures = 0
        self._erasure_tried = ""
        try:
            self.erased.refresh()
            self.database = Database(folder, fsync=fsync, salvage=salvage, report=self._note_repair)
        except SettingError:
            self._unlock()
            raise
        self.spans = SpanStore(self.database, self.counts, self.erased.__contains__)
        self.running = RunningSpans(self.database)

    def _note_repair(self, message: str) -> None:
        self.last_repair = message
        self.counts.add("errors", "journal_damaged")
        log.warning("%s", message)

    @property
    def rewrites(self) -> int:
        """The number of repairs and erasures. After each, whatever was read before it is out of date."""
        return self.database.repairs + self._erasures

    def is_erasure_wanted(self) -> bool:
        """True if `forget` has asked for one. An erasure that has failed is tried again only by the next owner."""
        self.erased.refresh()
        if self._erasure_tried != self.erased.token and self.erased.answered() == "":
            self._erasure_tried = self.erased.token
        return self._erasure_tried != self.erased.token

    def erase(self) -> None:
        """Remove every byte of the erased runs, and tell `forget` how that went. The spools must be emptied first."""
        self._erasure_tried = self.erased.token
        self._erasures += 1
        try:
            self._remove_erased()
        except (OSError, sqlite3.Error, SettingError) as error:
            self.counts.warn("errors", "erasure", f"Cannot erase runs from the journal: {describe_error(error)}")
            self.erased.answer(describe_error(error))
        else:
            self.erased.answer()

    def _remove_erased(self) -> None:
        repairs = self.database.repairs
        try:
            erasure.delete(self.database, self.spans, self.erased.__contains__)
            self.database.rewrite()
        except sqlite3.Error:
            if self.database.repairs == repairs:
                raise
            self._remove_erased()
        for file in damaged_files(self.folder):
            file.unlink()

    def outbox(self, sink: str) -> JournalOutbox:
        return JournalOutbox(self.database, sink)

    def notes(self, sink: str) -> JournalNotes:
        return JournalNotes(self.database, sink, self.erased)

    def backlogged_sinks(self) -> list[str]:
        return [sink for (sink,) in self.database.execute("SELECT sink FROM sink_totals WHERE items > 0")]

    def size(self) -> int:
        return sum(file.stat().st_size for file in self.folder.glob(f"{FILE_NAME}*"))

    def prune(self, settings: LiveSettings, now: float) -> None:
        self.spans.prune(RETAINED, now - settings.retention, settings.retention_mb * MB, now)
        self.spans.prune(UNFINISHED, now - settings.unfinished_retention, settings.unfinished_mb * MB, now)

    def reclaim_space(self, now: float, disk: Disk | None = None) -> bool:
        """Shrink the file, and drop retained traces if the disk is nearly full. Return False if it was nearly full."""
        disk = disk or Disk.of(self.folder)
        is_nearly_full = disk.free < disk.reserve
        if is_nearly_full and self.database.size() > disk.reserve:
            query = "SELECT size FROM state_totals WHERE state = ?"
            has_retained = self.database.execute(query, RETAINED)[0][0]
            self.spans.prune(RETAINED if has_retained else UNFINISHED, now, 0, now)
        self.database.shrink(urgently=is_nearly_full)
        return not is_nearly_full

    def transfer_backlog(self, sink: str, successor: Journal) -> int:
        """Move a sink's queued items and notes to another journal, and return how many items that has taken.

        A crash half-way repeats some and loses none.
        """
        outbox, notes, execute = successor.outbox(sink), successor.notes(sink), self.database.execute
        with successor.database.transaction():
            for item_id, note in execute("SELECT item, note FROM notes WHERE sink = ? ORDER BY rowid", sink):
                notes[item_id] = note
            queued = execute("SELECT key, item, due_at, refusal FROM parcels WHERE sink = ?", sink)
            taken = [row for row in queued if row[1] not in successor.erased]
            for key, item_id, due_at, refusal in taken:
                # The sink's thread may have delivered the item meanwhile.
                for (packed,) in execute("SELECT trace FROM contents WHERE parcel = ?", key):
                    outbox.put_packed(item_id, packed, due_at, refusal)
        with self.database.transaction() as sql:
            sql.execute("DELETE FROM parcels WHERE sink = ?", (sink,))
            sql.execute("DELETE FROM notes WHERE sink = ?", (sink,))
        return len(taken)

    def close(self) -> None:
        self.database.close()
        self._unlock()

    def _unlock(self) -> None:
        if (lock := self._lock) is not None:
            self._lock = None
            os.close(lock)
