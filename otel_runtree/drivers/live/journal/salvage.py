"""Copies what can be read of a damaged journal into an empty one.

Tables are read by row number, without their indexes, and every blob is checked against its checksum. What is missing
is then made good where other rows allow it:

| Lost                                  | Remedy                                                                |
|---------------------------------------|-----------------------------------------------------------------------|
| The first page, which has the schema  | An empty journal's, since every journal has its tables on equal pages |
| A trace's row                         | It is made again from the trace's chunks                              |
| Chunks of a trace with no item yet    | The item is built from the rest, incomplete and with a warning        |
| Chunks of a trace that has an item    | The trace is forgotten, so that less than the item cannot replace it  |
| A queued item's row                   | The item goes to every target that had a backlog                      |
| A queued item's content               | It is built again, if its trace is still retained                     |
"""

from __future__ import annotations

import shutil
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from otel_runtree.drivers.live import clock
from otel_runtree.drivers.live.counts import Counts
from otel_runtree.drivers.live.journal import spans
from otel_runtree.drivers.live.journal.codec import DECODE_ERRORS, chunk_of, each_entry, unpack_trace, unpacked_size
from otel_runtree.drivers.live.journal.database import OPEN, PAGE_SIZE, RETAINED, RETRY, Database
from otel_runtree.drivers.live.journal.outbox import JournalOutbox
from otel_runtree.drivers.live.store import TraceTotals
from otel_runtree.model.span import Loss, TraceEntry

_UNREADABLE = (*DECODE_ERRORS, TypeError, ValueError, MemoryError)
_WARNING = "Spans of this trace were lost, since the journal that held them was damaged."
_FIRST_ROW, _LAST_ROW = -(1 << 63), (1 << 63) - 1
# The bytes of SQLite's header that give the file's length. Zero there means that the file's real length counts.
_PAGE_COUNT = slice(28, 32)
# A parcel that was lost may still be in a sink's hands, so new ones are numbered from well past the last known.
_PARCEL_KEY_GAP = 1_000_000


def salvage(damaged: Path, new: Database) -> str:
    """Fill `new`, and return a sentence on what was lost."""
    with _opened(damaged, new) as old, new.transaction():
        copy = _Copy(old, new)
        copy.rows("forgotten")
        copy.rows("notes")
        copy.traces()
        copy.parcels()
        query = "UPDATE state_totals SET size = (SELECT total(size) FROM traces WHERE state = state_totals.state)"
        new.execute(query)
    losses = [f"{count} {what}" for what, count in copy.lost.items() if count]
    losses += [f"rows of the table {table}" for table in sorted(copy.torn_tables)]
    return f"Lost: {', '.join(losses)}." if losses else "Nothing was lost."


@contextmanager
def _opened(damaged: Path, new: Database) -> Iterator[sqlite3.Connection]:
    with closing(_connect(damaged)) as old:
        try:
            old.execute("SELECT key FROM traces LIMIT 0")
        except sqlite3.Error:
            pass
        else:
            yield old
            return
    new.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    with closing(sqlite3.connect(":memory:")) as empty, closing(sqlite3.connect(new.path)) as source:
        source.backup(empty)
        first_page = bytearray(empty.serialize()[:PAGE_SIZE])
    first_page[_PAGE_COUNT] = bytes(4)
    grafted = damaged.with_name(f"grafted-{damaged.name}")
    try:
        shutil.copy(damaged, grafted)
        with grafted.open("r+b") as file:
            file.write(first_page)
        with closing(_connect(grafted)) as old:
            yield old
    finally:
        grafted.unlink(missing_ok=True)


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path)
    with suppress(sqlite3.Error):
        # Without this, SQLite reads nothing of a file that is shorter than its header says.
        connection.execute("PRAGMA writable_schema = ON")
    return connection


class _Copy:
    def __init__(self, old: sqlite3.Connection, new: Database) -> None:
        self._old, self._new = old, new
        self._store = spans.JournalStore(new, Counts())
        self.lost: Counter[str] = Counter()
        self.torn_tables: set[str] = set()

    def rows(self, table: str) -> None:
        for row in self._read(table):
            self._insert(table, row)

    def traces(self) -> None:
        self.rows("traces")
        found: dict[int, TraceTotals] = {}
        for row in self._read("chunks"):
            with suppress(*_UNREADABLE):
                totals = found.get(row["trace"])
                for entry in each_entry(row["entries"]):
                    totals = totals or TraceTotals(entry.trace_id)
                    totals.count([entry], 0)
                if totals:
                    totals.size += unpacked_size(row["entries"])
                    found[row["trace"]] = totals
                    self._insert("chunks", row)
        stated = self._new.execute("SELECT key, id, records, revision, state, written FROM traces")
        for key, trace_id, records, revision, state, written in stated:
            totals = found.pop(key, None) or TraceTotals(trace_id)
            if totals.records < records:
                self.lost["spans and log records"] += records - totals.records
                self._mend_trace(totals, records - written if revision else None, state)
        for key, totals in found.items():
            was_forgotten = self._new.execute(
                "SELECT 1 FROM forgotten WHERE digest = ?", spans.id_digest(totals.trace_id)
            )
            row = {"key": key, "id": totals.trace_id, "state": RETRY, "is_remainder": bool(was_forgotten)}
            self._insert("traces", row | {"records": totals.records, "size": totals.size, "top": int(totals.top)})

    def _mend_trace(self, totals: TraceTotals, unwritten: int | None, state: int) -> None:
        """`unwritten` is the number of entries that came after the trace's last item, or None if it has no item."""
        trace_id = totals.trace_id
        loss = Loss(trace_id, "journal_damaged", _WARNING)
        if unwritten is None:
            update = "UPDATE traces SET records = ?, size = ? WHERE id = ?"
            self._new.execute(update, totals.records, totals.size, trace_id)
            self._store.add({trace_id: [loss]})
            # It is not built before its time, since the rest of its spans may be on their way.
            self._new.execute("UPDATE traces SET state = ? WHERE id = ?", state, trace_id)
            return
        late: list[TraceEntry] = self._store.load(trace_id).entries[-unwritten:] if unwritten else []
        spans.discard(self._new, trace_id, clock.now())
        if late:
            self._store.add_chunks([chunk_of(trace_id, [*late, loss])])
            self._new.execute("UPDATE traces SET state = ? WHERE id = ?", RETRY, trace_id)

    def parcels(self) -> None:
        execute = self._new.execute
        totals = list(self._read("sink_totals"))
        parcels = {row["key"]: row for row in self._read("parcels")}
        all_sinks = {row["sink"] for row in (*totals, *parcels.values())}
        outboxes = {sink: JournalOutbox(self._new, sink) for sink in all_sinks}
        backlogged = [row["sink"] for row in totals if row["items"]] or all_sinks
        last_key = max([0, *parcels, *(row["seq"] for row in self._read("sqlite_sequence"))])
        execute("INSERT INTO sqlite_sequence VALUES ('parcels', ?)", last_key + _PARCEL_KEY_GAP)
        for row in self._read("contents"):
            try:
                item_id = unpack_trace(row["trace"]).item.id
            except _UNREADABLE:
                continue
            if parcel := parcels.pop(row["parcel"], None):
                self._insert("parcels", parcel)
                self._insert("contents", row)
            else:
                for sink in backlogged:
                    outboxes[sink].put_packed(item_id, row["trace"], clock.now())
        for parcel in parcels.values():
            trace_id = str(parcel["item"]).partition("-")[0]
            reopen = "UPDATE traces SET state = ?, written = 0 WHERE id = ? AND state IN (?, ?)"
            execute(reopen, RETRY, trace_id, OPEN, RETAINED)
            self.lost["queued items"] += not self._store.holds(trace_id)

    def _insert(self, table: str, row: dict[str, Any]) -> None:
        places = ",".join("?" * len(row))
        self._new.execute(f"INSERT OR IGNORE INTO {table} ({','.join(row)}) VALUES ({places})", *row.values())

    def _read(self, table: str) -> Iterator[dict[str, Any]]:
        """The rows that can be read. Past a damaged place, the search for the next takes steps that double."""
        start = _FIRST_ROW if table == "forgotten" else 0
        while True:
            try:
                # One row is asked for at a time, since Python's cursor reads ahead and would lose the last good one.
                row = self._first_from(table, start)
            except (sqlite3.Error, MemoryError):
                self.torn_tables.add(table)
                if (readable := self._next_readable(table, start)) is None:
                    return
                start = readable
                continue
            if row is None:
                return
            number = row.pop("row_number")
            yield row
            if not start <= number < _LAST_ROW:
                return
            start = number + 1

    def _first_from(self, table: str, start: int) -> dict[str, Any] | None:
        query = f"SELECT rowid AS row_number, * FROM {table} WHERE rowid >= ? ORDER BY rowid LIMIT 1"
        with closing(self._old.execute(query, (start,))) as cursor:
            row = cursor.fetchone()
            return row and {column[0]: value for column, value in zip(cursor.description, row, strict=True)}

    def _next_readable(self, table: str, bad: int) -> int | None:
        def is_readable(start: int) -> bool:
            try:
                self._first_from(table, start)
            except (sqlite3.Error, MemoryError):
                return False
            return True

        step = 1
        while not is_readable(good := min(bad + step, _LAST_ROW)):
            if good == _LAST_ROW:
                return None
            bad, step = good, step * 2
        while good - bad > 1:
            middle = (good + bad) // 2
            bad, good = (bad, middle) if is_readable(middle) else (middle, good)
        return good
