"""Copies what can be read of a damaged journal into an empty one.

Tables are read by row number, without their indexes, and every blob is checked against its checksum. What is missing
is then reconstructed where other rows allow it:

| Lost                                  | Remedy                                                                |
|---------------------------------------|-----------------------------------------------------------------------|
| The first page, which has the schema  | Taken from an empty journal, whose tables begin on the same pages     |
| A trace's row                         | It is made again from the trace's chunks                              |
| Chunks of a trace with no item yet    | The item is built from the rest, incomplete and with a warning        |
| Chunks of a trace that has an item    | The trace expires, so that a smaller item cannot replace it           |
| A queued item's row                   | The item goes to every target that had a backlog                      |
| A queued item's content               | It is built again, if its trace is still retained                     |

The tables `pieces`, `running` and `spools` are not copied. Without them a text is stored a second time, a running trace
is written early and then revised, and records that are read from the spool again are recognised as repeats.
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
from otel_runtree.drivers.live.journal.codec import DECODE_ERRORS, chunk_of, unpack_trace, unpacked_size
from otel_runtree.drivers.live.journal.database import OPEN, PAGE_SIZE, RETAINED, RETRY, UNFINISHED, Database
from otel_runtree.drivers.live.journal.history import HistoryReader
from otel_runtree.drivers.live.journal.outbox import JournalOutbox
from otel_runtree.drivers.live.stored import TraceTotals
from otel_runtree.model.span import Loss, TraceEntry

_UNREADABLE = (*DECODE_ERRORS, TypeError, ValueError, MemoryError)
_WARNING = "Spans of this trace were lost, since the journal that held them was damaged."
_FIRST_ROW, _LAST_ROW = -(1 << 63), (1 << 63) - 1
# The bytes of SQLite's header that give the file's length. Zero there means that the file's real length counts.
_PAGE_COUNT = slice(28, 32)
# A sink may still be writing an item whose row was lost, and will then delete the row with that key. So new rows are
# numbered from well past the last known key.
_DELIVERY_KEY_GAP = 1_000_000


def salvage(damaged: Path, new: Database) -> str:
    """Fill `new`, and return a sentence on what was lost."""
    with _opened(damaged, new) as old, new.transaction():
        copier = _Copier(old, new)
        copier.rows("forgotten")
        copier.rows("notes")
        copier.traces()
        copier.deliveries()
        query = "UPDATE state_totals SET size = (SELECT total(size) FROM traces WHERE state = state_totals.state)"
        new.execute(query)
    losses = [f"{count} {what}" for what, count in copier.lost.items() if count]
    losses += [f"rows of the table {table}" for table in sorted(copier.damaged_tables)]
    return f"Lost: {', '.join(losses)}." if losses else "Nothing was lost."


@contextmanager
def _opened(damaged: Path, new: Database) -> Iterator[sqlite3.Connection]:
    """A connection to the damaged file or, if its schema cannot be read, to a copy with the first page of `new`."""
    with closing(_connect(damaged)) as old:
        try:
            old.execute("SELECT key FROM traces LIMIT 0")
        except sqlite3.Error:
            pass
        else:
            yield old
            return
    new.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    patched = damaged.with_name(f"patched-{damaged.name}")
    try:
        patched.unlink(missing_ok=True)
        patched.touch(0o600)
        # The page is read from a copy, because closing any handle on `new` would drop SQLite's locks on it.
        with closing(sqlite3.connect(patched)) as empty, closing(sqlite3.connect(new.path)) as source:
            source.backup(empty)
        first_page = bytearray(patched.read_bytes()[:PAGE_SIZE])
        first_page[_PAGE_COUNT] = bytes(4)
        shutil.copy(damaged, patched)
        with patched.open("r+b") as file:
            file.write(first_page)
        with closing(_connect(patched)) as old:
            yield old
    finally:
        patched.unlink(missing_ok=True)


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path)
    with suppress(sqlite3.Error):
        # Without this, SQLite reads nothing of a file that is shorter than its header says.
        connection.execute("PRAGMA writable_schema = ON")
    return connection


class _Copier:
    def __init__(self, old: sqlite3.Connection, new: Database) -> None:
        self._old, self._new = old, new
        self._store = spans.SpanStore(new, Counts())
        self.lost: Counter[str] = Counter()
        self.damaged_tables: set[str] = set()

    def rows(self, table: str) -> None:
        for row in self._read(table):
            self._insert(table, row)

    def traces(self) -> None:
        self.rows("traces")
        found: dict[int, TraceTotals] = {}
        for row in self._read("chunks"):
            with suppress(*_UNREADABLE):
                entries = HistoryReader().unpack(row["entries"])
                if entries:
                    found.setdefault(row["trace"], TraceTotals(entries[0].trace_id))
                    found[row["trace"]].count(entries, unpacked_size(row["entries"]))
                    self._insert("chunks", row)
        trace_rows = self._new.execute("SELECT key, id, records, revision, state, written FROM traces")
        for key, trace_id, records, revision, state, written in trace_rows:
            totals = found.pop(key, None) or TraceTotals(trace_id)
            if totals.records < records:
                self.lost["spans and log records"] += records - totals.records
                self._repair_trace(totals, records - written if revision else None, state)
        for key, totals in found.items():
            has_expired = self._new.execute(
                "SELECT 1 FROM forgotten WHERE digest = ?", spans.id_digest(totals.trace_id)
            )
            row = {"key": key, "id": totals.trace_id, "state": RETRY, "is_remainder": bool(has_expired)}
            self._insert("traces", row | {"records": totals.records, "size": totals.size, "top": int(totals.top)})

    def _repair_trace(self, totals: TraceTotals, unwritten: int | None, state: int) -> None:
        """`unwritten` is the number of entries that came after the trace's last item, or None if it has no item."""
        trace_id = totals.trace_id
        loss = Loss(trace_id, "journal_damaged", _WARNING)
        if unwritten is None:
            update = "UPDATE traces SET records = ?, size = ? WHERE id = ?"
            self._new.execute(update, totals.records, totals.size, trace_id)
            self._store.add({trace_id: [loss]})
            # Adding the loss has opened the trace. It gets its old state back and is not built early, since
            # the rest of its spans may be on their way.
            self._new.execute("UPDATE traces SET state = ? WHERE id = ?", state, trace_id)
            return
        late: list[TraceEntry] = self._store.entries(trace_id)[-unwritten:] if unwritten else []
        spans.discard(self._new, trace_id, clock.now())
        if late:
            self._store.add_chunks([chunk_of(trace_id, [*late, loss])])
            self._new.execute("UPDATE traces SET state = ? WHERE id = ?", RETRY, trace_id)

    def deliveries(self) -> None:
        execute = self._new.execute
        totals = list(self._read("sink_totals"))
        deliveries = {row["key"]: row for row in self._read("parcels")}
        all_sinks = {row["sink"] for row in (*totals, *deliveries.values())}
        outboxes = {sink: JournalOutbox(self._new, sink) for sink in all_sinks}
        backlogged = [row["sink"] for row in totals if row["items"]] or all_sinks
        last_key = max([0, *deliveries, *(row["seq"] for row in self._read("sqlite_sequence"))])
        execute("INSERT INTO sqlite_sequence VALUES ('parcels', ?)", last_key + _DELIVERY_KEY_GAP)
        for row in self._read("contents"):
            try:
                item_id = unpack_trace(row["trace"]).item.id
            except _UNREADABLE:
                continue
            if delivery := deliveries.pop(row["parcel"], None):
                self._insert("parcels", delivery)
                self._insert("contents", row)
            else:
                for sink in backlogged:
                    outboxes[sink].put_packed(item_id, row["trace"], clock.now())
        for delivery in deliveries.values():
            trace_id = str(delivery["item"]).partition("-")[0]
            reopen = "UPDATE traces SET state = ?, written = 0 WHERE id = ? AND state IN (?, ?, ?)"
            execute(reopen, RETRY, trace_id, OPEN, RETAINED, UNFINISHED)
            self.lost["queued items"] += not self._store.holds(trace_id)

    def _insert(self, table: str, row: dict[str, Any]) -> None:
        placeholders = ",".join("?" * len(row))
        self._new.execute(f"INSERT OR IGNORE INTO {table} ({','.join(row)}) VALUES ({placeholders})", *row.values())

    def _read(self, table: str) -> Iterator[dict[str, Any]]:
        """The rows that can be read, skipping each damaged stretch."""
        start = _FIRST_ROW if table == "forgotten" else 0
        while True:
            try:
                # One row is asked for at a time, since Python's cursor reads ahead and would lose the last good one.
                row = self._first_from(table, start)
            except (sqlite3.Error, MemoryError):
                self.damaged_tables.add(table)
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
        """The first row number after `bad` from which reading works: found by doubling steps, then by bisection."""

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
