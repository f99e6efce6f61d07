"""The span store on disk: a row for each trace, and one for each batch of its entries."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from hashlib import blake2b

from otel_runtree.live.journal.codec import pack, unpack_entries, unpacked_size
from otel_runtree.live.journal.database import OPEN, RETAINED, RETRY, SET_ASIDE, Database
from otel_runtree.live.store import LastRelease, StoredTrace, TopSpan, TraceEntry, TraceTotals

# At about 20 bytes each, these take 4 MB.
_FORGOTTEN_IDS = 200_000
# Rows are read and pruned in bounded numbers, so that neither memory nor a transaction grows with the journal.
_PAGE, _MAX_PRUNED_AT_ONCE = 1000, 5000


class JournalStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.transaction = database.transaction

    def add(self, traces: Mapping[str, list[TraceEntry]]) -> list[TraceTotals]:
        all_totals = []
        with self._database.transaction() as sql:
            for trace_id, entries in traces.items():
                chunk = pack(entries)
                found = sql.execute("SELECT key, records, size, top, revision FROM traces WHERE id = ?", (trace_id,))
                key, records, size, top, revision = found.fetchone() or (None, 0, 0, self._forgotten_top(trace_id), 0)
                totals = TraceTotals(trace_id, records, size, TopSpan(top or 0), revision)
                totals.count(entries, unpacked_size(chunk))
                columns = OPEN, totals.records, totals.size, int(totals.top)
                if key is None:
                    insert = "INSERT INTO traces (state, records, size, top, id, is_remainder) VALUES (?,?,?,?,?,?)"
                    key = sql.execute(insert, (*columns, trace_id, top is not None)).lastrowid
                else:
                    update = "UPDATE traces SET state = ?, records = ?, size = ?, top = ? WHERE key = ?"
                    sql.execute(update, (*columns, key))
                sql.execute("INSERT INTO chunks (trace, entries) VALUES (?, ?)", (key, chunk))
                all_totals.append(totals)
        return all_totals

    def load(self, trace_id: str) -> StoredTrace:
        rows = self._database.execute(
            "SELECT entries, revision, written, part, is_remainder FROM traces LEFT JOIN chunks ON trace = traces.key"
            " WHERE id = ? ORDER BY chunks.key",
            trace_id,
        )
        if not rows:
            return StoredTrace([], LastRelease())
        _, revision, written, part, is_remainder = rows[0]
        entries = [entry for chunk, *_ in rows if chunk for entry in unpack_entries(chunk)]
        return StoredTrace(entries, LastRelease(revision, written, part), bool(is_remainder))

    def holds(self, trace_id: str) -> bool:
        return bool(self._database.execute("SELECT 1 FROM traces WHERE id = ?", trace_id))

    def mark(self, trace_id: str, written: LastRelease, retained_at: float | None) -> None:
        state, since = (OPEN, 0.0) if retained_at is None else (RETAINED, retained_at)
        update = "UPDATE traces SET state = ?, since = ?, revision = ?, written = ?, part = ? WHERE id = ?"
        self._database.execute(update, state, since, written.revision, written.entries, written.part, trace_id)

    def forget(self, trace_id: str, now: float) -> None:
        with self._database.transaction() as sql:
            found = sql.execute("SELECT top FROM traces WHERE id = ?", (trace_id,))
            (top,) = found.fetchone() or (self._forgotten_top(trace_id) or 0,)
            self._forget(trace_id, top, now)

    def set_aside(self, trace_id: str, cause: str, now: float) -> None:
        update = "UPDATE traces SET state = ?, since = ?, cause = ? WHERE id = ?"
        self._database.execute(update, SET_ASIDE, now, cause, trace_id)

    def prune(self, retained_before: float, max_size: float, now: float) -> None:
        with self._database.transaction() as sql:
            (size,) = sql.execute("SELECT size FROM state_totals WHERE state = ?", (RETAINED,)).fetchone()
            expired: list[tuple[str, int]] = []
            oldest = sql.execute("SELECT id, top, since, size FROM traces WHERE state = ? ORDER BY since", (RETAINED,))
            for trace_id, top, retained_at, trace_size in oldest:
                if (retained_at >= retained_before and size <= max_size) or len(expired) >= _MAX_PRUNED_AT_ONCE:
                    break
                expired.append((trace_id, top))
                size -= trace_size
            oldest.close()
            if not expired:
                return
            for trace_id, top in expired:
                self._forget(trace_id, top, now)
            (forgotten,) = sql.execute("SELECT count(*) FROM forgotten").fetchone()
            # Finding the oldest ids reads the whole table, so it is done only once the limit is passed by 5%.
            if forgotten > _FORGOTTEN_IDS * 1.05:
                sql.execute(
                    "DELETE FROM forgotten WHERE digest IN (SELECT digest FROM forgotten ORDER BY since LIMIT ?)",
                    (forgotten - _FORGOTTEN_IDS,),
                )

    def open_traces(self) -> Iterator[TraceTotals]:
        """What an earlier process left unfinished."""
        return self._totals_in_state(OPEN)

    def reopen_retried(self) -> list[TraceTotals]:
        """Open the traces that were set aside and that `otel-runtree refused --retry` has since asked for."""
        if not self._database.execute("SELECT 1 FROM traces WHERE state = ? LIMIT 1", RETRY):
            return []
        with self._database.transaction() as sql:
            all_totals = list(self._totals_in_state(RETRY))
            sql.execute("UPDATE traces SET state = ? WHERE state = ?", (OPEN, RETRY))
        return all_totals

    def _totals_in_state(self, state: int) -> Iterator[TraceTotals]:
        # `+state` keeps SQLite from using the index on that column, which would make it sort the rows for every page.
        query = (
            "SELECT key, id, records, size, top, revision FROM traces WHERE +state = ? AND key > ? ORDER BY key LIMIT ?"
        )
        key = 0
        while rows := self._database.execute(query, state, key, _PAGE):
            key = rows[-1][0]
            for _, trace_id, records, size, top, revision in rows:
                yield TraceTotals(trace_id, records, size, TopSpan(top), revision)

    def _forget(self, trace_id: str, top: int, now: float) -> None:
        """Replace a trace by its digest and its kind of top span. The caller must have begun a transaction."""
        self._database.execute("DELETE FROM traces WHERE id = ?", trace_id)
        self._database.execute("REPLACE INTO forgotten VALUES (?, ?, ?)", _digest(trace_id), top, int(now))

    def _forgotten_top(self, trace_id: str) -> int | None:
        """The `TopSpan` of a forgotten trace, or None if the trace was never forgotten."""
        rows = self._database.execute("SELECT top FROM forgotten WHERE digest = ?", _digest(trace_id))
        return rows[0][0] if rows else None


def _digest(trace_id: str) -> int:
    return int.from_bytes(blake2b(trace_id.encode(), digest_size=8).digest(), signed=True)
