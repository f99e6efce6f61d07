"""One sink's outbox and notes. The table `parcels` has a row for each queued item.

An outbox holds only the newest revision of an item, so an older one can never overtake it.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing

from msgspec import Struct

from otel_runtree.drivers.live import clock
from otel_runtree.drivers.live.counts import log
from otel_runtree.drivers.live.journal.codec import DECODE_ERRORS, pack, unpack_trace, unpacked_size
from otel_runtree.drivers.live.journal.database import MAX_CRASHES, Database
from otel_runtree.drivers.live.journal.erased import ErasedIds
from otel_runtree.drivers.live.settings import MB
from otel_runtree.model.finished import FinishedTrace
from otel_runtree.model.jsontext import mend_surrogates

# A sink worker takes this many items at a time, so that one transaction serves them all.
BATCH_SIZE = 64
# A batch is unpacked into memory, so large items make it end early.
_MAX_BATCH_BYTES = 2 * MB
# Writing an item takes several times its size in memory, so an item above this size counts as large.
_LARGE_ITEM_BYTES = 8 * MB
_CRASH_CAUSE = f"the process died {MAX_CRASHES} times while writing it, perhaps for lack of memory"
# This bounds the journal's size. A note is needed only for as long as its item may be revised or sent again.
_MAX_NOTES = 200_000


class QueuedItem(Struct):
    trace: FinishedTrace
    attempts: int
    key: int
    """The item's row, which tells it from a newer revision that has taken its place."""


class Backlog(Struct, frozen=True):
    items: int
    size: int


class JournalOutbox:
    def __init__(self, database: Database, sink: str) -> None:
        self._database = database
        self._sink = sink
        self._crash_recorded_for: int | None = None
        """The key of the large item for which this process has already recorded a possible crash."""
        database.execute("INSERT OR IGNORE INTO sink_totals (sink) VALUES (?)", sink)

    def put(self, traces: Sequence[FinishedTrace], due_at: float, refusal: str | None = None) -> None:
        with self._database.transaction():
            for trace in traces:
                self.put_packed(trace.item.id, pack(trace), due_at, refusal)

    def put_packed(self, item_id: str, packed: bytes, due_at: float, refusal: str | None = None) -> None:
        with self._database.transaction() as sql:
            where = "WHERE sink = ? AND item = ?"
            if older := sql.execute(f"SELECT queued_at FROM parcels {where}", (self._sink, item_id)).fetchone():
                sql.execute(f"DELETE FROM parcels {where}", (self._sink, item_id))
            queued_at = older[0] if older else clock.now()
            insert = "INSERT INTO parcels (sink, item, size, due_at, refusal, queued_at) VALUES (?, ?, ?, ?, ?, ?)"
            key = sql.execute(insert, (self._sink, item_id, len(packed), due_at, refusal, queued_at)).lastrowid
            sql.execute("INSERT INTO contents VALUES (?, ?)", (key, packed))

    def due(self, now: float) -> list[QueuedItem]:
        """Up to `BATCH_SIZE` items that are due, earliest first. They stay until `remove` or `refuse` is called."""
        batch: list[QueuedItem] = []
        try:
            for key, packed, attempts in self._due_rows(now):
                batch.append(QueuedItem(unpack_trace(packed), attempts, key))
        except DECODE_ERRORS as error:
            self._database.repair(str(error))
        return batch

    def _due_rows(self, now: float) -> list[tuple[int, bytes, int]]:
        """The rows of a batch.

        Writing a very large item may get the process killed. So such an item is a batch of its own, and a crash is
        recorded for it beforehand. Recording the outcome of the write clears that.
        """
        taken: list[tuple[int, bytes, int]] = []
        size = 0
        with self._database.transaction() as sql, closing(sql.cursor()) as rows:
            rows.execute(
                "SELECT key, trace, attempts, crashes FROM parcels JOIN contents ON parcel = key"
                " WHERE sink = ? AND refusal IS NULL AND due_at <= ? ORDER BY due_at, key LIMIT ?",
                (self._sink, now, BATCH_SIZE),
            )
            for key, packed, attempts, crashes in rows:
                if (item_size := unpacked_size(packed)) > _LARGE_ITEM_BYTES and key != self._crash_recorded_for:
                    if taken:
                        break
                    if crashes >= MAX_CRASHES:
                        log.warning(
                            "An item for %s is set aside: %s. See `otel-runtree refused`.", self._sink, _CRASH_CAUSE
                        )
                        update = "UPDATE parcels SET refusal = ?, crashes = 0 WHERE key = ?"
                        sql.execute(update, (_CRASH_CAUSE, key))
                        break
                    sql.execute("UPDATE parcels SET crashes = crashes + 1 WHERE key = ?", (key,))
                    self._crash_recorded_for = key
                taken.append((key, packed, attempts))
                if (size := size + item_size) >= _MAX_BATCH_BYTES:
                    break
        return taken

    def next_due(self) -> float | None:
        query = "SELECT min(due_at) FROM parcels WHERE sink = ? AND refusal IS NULL"
        due_at: float | None = self._database.execute(query, self._sink)[0][0]
        return due_at

    def waiting_since(self) -> float | None:
        """When the item that has waited longest was queued. A newer revision keeps the time of the one it replaces."""
        query = "SELECT min(queued_at) FROM parcels WHERE sink = ? AND refusal IS NULL"
        queued_at: float | None = self._database.execute(query, self._sink)[0][0]
        return queued_at

    def remove(self, batch: Sequence[QueuedItem]) -> None:
        placeholders = ",".join("?" * len(batch))
        self._database.execute(f"DELETE FROM parcels WHERE key IN ({placeholders})", *[queued.key for queued in batch])

    def retry(self, queued: QueuedItem, due_at: float) -> None:
        """Count a failed attempt, and let the others go first."""
        self._crash_recorded_for = None
        self._database.execute(
            "UPDATE parcels SET attempts = attempts + 1, crashes = 0, due_at = ? WHERE key = ?", due_at, queued.key
        )

    def refuse(self, queued: QueuedItem, cause: str, now: float) -> None:
        update = "UPDATE parcels SET refusal = ?, crashes = 0, due_at = ? WHERE key = ?"
        self._database.execute(update, mend_surrogates(cause), now, queued.key)

    def backlog(self) -> Backlog:
        return Backlog(*self._database.execute("SELECT items, size FROM sink_totals WHERE sink = ?", self._sink)[0])


class JournalNotes:
    """A sink's `NoteStore`. The limit on the number of notes applies to all sinks together."""

    def __init__(self, database: Database, sink: str, erased: ErasedIds) -> None:
        self._database = database
        self._sink = sink
        self._erased = erased

    def get(self, item_id: str, /) -> bytes | None:
        rows = self._database.execute("SELECT note FROM notes WHERE sink = ? AND item = ?", self._sink, item_id)
        return rows[0][0] if rows else None

    def __setitem__(self, item_id: str, note: bytes, /) -> None:
        with self._database.transaction() as sql:
            if item_id in self._erased:  # The run was erased while its item was being delivered.
                return
            newest = sql.execute("REPLACE INTO notes VALUES (?, ?, ?)", (self._sink, item_id, note)).lastrowid
            sql.execute("DELETE FROM notes WHERE rowid <= ? - ?", (newest, _MAX_NOTES))
