"""The span store on disk: a row for each trace, and one for each batch of its entries."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from hashlib import blake2b
from itertools import islice
from math import inf

from otel_runtree.drivers.live.counts import Counts
from otel_runtree.drivers.live.journal.codec import (
    DECODE_ERRORS,
    DIGEST_SIZE,
    Chunk,
    chunk_of,
    pack,
    split_digests,
    unpack_entries,
    unpacked_size,
)
from otel_runtree.drivers.live.journal.database import OPEN, RETRY, SET_ASIDE, UNFINISHED, Damaged, Database
from otel_runtree.drivers.live.journal.history import HistoryReader, HistoryWriter
from otel_runtree.drivers.live.stored import LastRelease, StoredTrace, TopSpan, TraceTotals
from otel_runtree.model.span import Loss, TraceEntry

# An expired trace takes about 20 bytes for its id, and 4 more for the digest of each record. Past the first limit the
# oldest ids are deleted, and past the second the oldest digests.
_EXPIRED_IDS, _EXPIRED_DIGEST_BYTES = 200_000, 64 << 20
# Finding the oldest reads the whole table, so it is done only when this share of a limit has been added.
_TRIM_SHARE = 0.02
# Rows are read and pruned in bounded numbers, so that neither memory nor a transaction grows with the journal.
_ROWS_READ_AT_ONCE, _MAX_PRUNED_AT_ONCE = 1000, 5000
# Looking for replayed history costs time, and a trace that is smaller than this has little of it.
_SHARE_HISTORY_ABOVE = 1 << 20
_TOTALS = "id, records, size, top, revision, spans"


class SpanStore:
    def __init__(self, database: Database, counts: Counts, is_erased: Callable[[str], bool] = lambda _: False) -> None:
        self._database = database
        self._counts = counts
        self._is_erased = is_erased
        self._added_share = _TRIM_SHARE

    def add(self, traces: Mapping[str, list[TraceEntry]]) -> list[TraceTotals]:
        return self.add_chunks([chunk_of(trace_id, entries) for trace_id, entries in traces.items()])

    def add_chunks(self, chunks: Iterable[Chunk]) -> list[TraceTotals]:
        """The totals of the traces that grew. A record that comes again after its trace has expired is left out."""
        all_totals = {}
        with self._database.transaction() as sql:
            for chunk in chunks:
                if self._is_erased(trace_id := chunk.trace_id):
                    self._counts.add("dropped", "erased", len(chunk.digests) // DIGEST_SIZE)
                    continue
                query = "SELECT key, records, spans, size, top, revision, is_remainder FROM traces WHERE id = ?"
                row = sql.execute(query, (trace_id,)).fetchone()
                key, records, spans, size, top, revision, is_remainder = row or (None, 0, 0, 0, 0, 0, False)
                if (is_remainder or not row) and (expired := self._expired(trace_id)):
                    top, is_remainder = max(top, expired[0]), True
                    if not (chunk := self._without_repeats(chunk, expired[1])).digests:
                        continue
                if size > _SHARE_HISTORY_ABOVE:
                    packed = pack(HistoryWriter(partial(self._add_pieces, trace_id)).shared(chunk.entries()))
                else:
                    packed = chunk.packed()
                records, size = records + len(chunk.digests) // DIGEST_SIZE, size + unpacked_size(packed)
                spans, top = (spans or 0) + chunk.spans, int(max(top, chunk.top))
                columns = OPEN, records, spans, size, top
                if key is None:
                    insert = "INSERT INTO traces (state, records, spans, size, top, id, is_remainder)"
                    key = sql.execute(f"{insert} VALUES (?,?,?,?,?,?,?)", (*columns, trace_id, is_remainder)).lastrowid
                else:
                    update = "UPDATE traces SET state = ?, records = ?, spans = ?, size = ?, top = ? WHERE key = ?"
                    sql.execute(update, (*columns, key))
                insert = "INSERT INTO chunks (trace, entries, digests, spans) VALUES (?, ?, ?, ?)"
                sql.execute(insert, (key, packed, chunk.digests, chunk.spans))
                all_totals[trace_id] = TraceTotals(trace_id, records, size, TopSpan(top), revision, spans)
        return list(all_totals.values())

    def _add_pieces(self, trace_id: str, digests: Collection[bytes]) -> set[bytes]:
        """Record the digests of a trace's pieces of text, and return those that it did not have."""
        with self._database.transaction() as sql:
            insert = "INSERT OR IGNORE INTO pieces VALUES (?, ?)"
            return {digest for digest in digests if sql.execute(insert, (trace_id, digest)).rowcount}

    def _without_repeats(self, chunk: Chunk, expired_digests: bytes) -> Chunk:
        known, digests = set(split_digests(expired_digests)) - {0}, split_digests(chunk.digests)
        if known.isdisjoint(digests):
            return chunk
        new = [entry for entry, digest in zip(chunk.entries(), digests, strict=True) if digest not in known]
        self._counts.add("dropped", "repeated", len(digests) - len(new))
        return chunk_of(chunk.trace_id, new)

    def entries(self, trace_id: str) -> list[TraceEntry]:
        history = HistoryReader(joins_at_once=True)
        return [entry for _, _, packed in self.chunks(trace_id) for entry in history.unpack(packed)]

    def lazy_entries(self, trace_id: str) -> Iterator[TraceEntry]:
        """Long texts are joined only when they are read, so these entries cannot be stored again."""
        history = HistoryReader()
        return (entry for _, _, packed in self.chunks(trace_id) for entry in history.unpack(packed))

    def newest_entries(self, traces: int, max_size: int) -> Iterator[TraceEntry]:
        """The entries of the last traces to have begun, except those that are larger than `max_size` or damaged."""
        query = "SELECT id, size FROM traces WHERE state != ? ORDER BY key DESC LIMIT ?"
        for trace_id, size in reversed(self._database.execute(query, SET_ASIDE, traces)):
            with suppress(*DECODE_ERRORS):
                yield from self.entries(trace_id) if size <= max_size else ()

    def take(self, trace_id: str) -> list[TraceEntry]:
        """Delete a trace that has no item yet, and return its entries. The caller must have begun a transaction."""
        try:
            entries = self.entries(trace_id)
        except DECODE_ERRORS as error:
            raise Damaged(error) from None
        _delete(self._database, trace_id)
        return entries

    def load_without_entries(self, trace_id: str) -> StoredTrace:
        rows = self._database.execute("SELECT revision, written, part, is_remainder FROM traces WHERE id = ?", trace_id)
        revision, written, part, is_remainder = rows[0] if rows else (0, 0, None, False)
        return StoredTrace([], LastRelease(revision, written, part), bool(is_remainder))

    def chunks(self, trace_id: str) -> Iterator[tuple[int, int, bytes]]:
        """The key, the number of spans (0 before format 3) and the packed entries of each chunk, in order of arrival.

        They are read one at a time, so that a large trace neither fills the memory nor holds up other threads.
        """
        query = (
            "SELECT chunks.key, coalesce(chunks.spans, 0), entries FROM traces JOIN chunks"
            " ON trace = traces.key WHERE id = ? AND chunks.key > ? ORDER BY chunks.key LIMIT 1"
        )
        key = 0
        while rows := self._database.execute(query, trace_id, key):
            yield rows[0]
            key = rows[0][0]

    def crashes(self) -> dict[str, int]:
        """For each trace, how many processes have died while converting it, if any have."""
        return dict(self._database.execute("SELECT id, crashes FROM traces WHERE crashes > 0"))

    def add_crashes(self, trace_ids: Sequence[str], count: int) -> None:
        """A crash is recorded before a conversion begins, since nobody may be left to do it later. `mark` clears it."""
        placeholders = ",".join("?" * len(trace_ids))
        self._database.execute(
            f"UPDATE traces SET crashes = crashes + ? WHERE id IN ({placeholders})", count, *trace_ids
        )

    def holds(self, trace_id: str) -> bool:
        return bool(self._database.execute("SELECT 1 FROM traces WHERE id = ?", trace_id))

    def mark(self, trace_id: str, written: LastRelease, state: int, now: float) -> None:
        """Record a release, after which the trace is in this state."""
        update = "UPDATE traces SET state = ?, since = ?, revision = ?, written = ?, part = ?, crashes = 0 WHERE id = ?"
        self._database.execute(update, state, now, written.revision, written.entries, written.part, trace_id)

    def expire(self, trace_id: str, now: float) -> None:
        with self._database.transaction():
            self._record_as_expired(trace_id, inf, now)
            _delete(self._database, trace_id)

    def expire_up_to(self, trace_id: str, last_chunk: int, now: float) -> list[TraceTotals]:
        """Expire the chunks that have been written. Any later ones stay open as the trace's remainder."""
        with self._database.transaction() as sql:
            self._record_as_expired(trace_id, last_chunk, now)
            query = "SELECT 1 FROM traces JOIN chunks ON trace = traces.key WHERE id = ? AND chunks.key > ?"
            if sql.execute(query, (trace_id, last_chunk)).fetchall():
                return self._store_anew(trace_id, lambda chunk_key, _: chunk_key > last_chunk)
            _delete(self._database, trace_id)
        return []

    def remove_spans(self, trace_id: str, span_ids: Collection[str]) -> None:
        """Delete some spans of a trace, with their log records. The rest keeps its state."""

        def stays(entry: TraceEntry) -> bool:
            return isinstance(entry, Loss) or entry.span_id not in span_ids

        with self._database.transaction() as sql:
            query = "SELECT written, state, since, revision, part, cause FROM traces WHERE id = ?"
            written, *unchanged = sql.execute(query, (trace_id,)).fetchone()
            written = sum(map(stays, islice(self.lazy_entries(trace_id), written)))
            self._store_anew(trace_id, lambda _, entry: stays(entry))
            update = "UPDATE traces SET written = ?, state = ?, since = ?, revision = ?, part = ?, cause = ?"
            sql.execute(f"{update} WHERE id = ?", (written, *unchanged, trace_id))

    def _store_anew(self, trace_id: str, stays: Callable[[int, TraceEntry], bool]) -> list[TraceTotals]:
        """Make an open trace of the entries that stay, since they may refer to texts in those that go.

        `stays` is given each entry with the key of its chunk. The caller must have begun a transaction.
        """
        old_id, history = f"cut-{trace_id}", HistoryReader(joins_at_once=True)
        totals: list[TraceTotals] = []
        self._database.execute("UPDATE traces SET id = ? WHERE id = ?", old_id, trace_id)
        self._database.execute("DELETE FROM pieces WHERE trace = ?", trace_id)
        try:
            for chunk_key, _, packed in self.chunks(old_id):
                if entries := [entry for entry in history.unpack(packed) if stays(chunk_key, entry)]:
                    totals = self.add({trace_id: entries}) or totals
        except DECODE_ERRORS as error:
            raise Damaged(error) from None
        self._database.execute("DELETE FROM traces WHERE id = ?", old_id)
        return totals

    def set_aside(self, trace_id: str, cause: str, now: float) -> None:
        update = "UPDATE traces SET state = ?, since = ?, cause = ? WHERE id = ?"
        self._database.execute(update, SET_ASIDE, now, cause, trace_id)

    def prune(self, state: int, retained_before: float, max_size: float, now: float) -> None:
        """Expire the oldest traces that are `RETAINED`, or those that are `UNFINISHED`."""
        with self._database.transaction() as sql:
            (size,) = sql.execute("SELECT size FROM state_totals WHERE state = ?", (state,)).fetchone()
            expired: list[str] = []
            oldest = sql.execute("SELECT id, since, size FROM traces WHERE state = ? ORDER BY since", (state,))
            for trace_id, retained_at, trace_size in oldest:
                if (retained_at >= retained_before and size <= max_size) or len(expired) >= _MAX_PRUNED_AT_ONCE:
                    break
                expired.append(trace_id)
                size -= trace_size
            oldest.close()
            for trace_id in expired:
                self.expire(trace_id, now)
            if state == UNFINISHED:
                sql.executemany("DELETE FROM running WHERE trace = ?", [(trace_id,) for trace_id in expired])
            if self._added_share >= _TRIM_SHARE:
                self._trim_expired()

    def _trim_expired(self) -> None:
        execute = self._database.execute
        ((count, size),) = execute("SELECT count(*), total(length(digests)) FROM forgotten")
        if count > _EXPIRED_IDS:
            oldest = "SELECT digest FROM forgotten ORDER BY since LIMIT ?"
            execute(f"DELETE FROM forgotten WHERE digest IN ({oldest})", count - _EXPIRED_IDS)
        if size > _EXPIRED_DIGEST_BYTES:
            newer = "SELECT digest, sum(length(digests)) OVER (ORDER BY since DESC, digest) AS size FROM forgotten"
            oldest = f"SELECT digest FROM ({newer} WHERE digests IS NOT NULL) WHERE size > ?"
            execute(f"UPDATE forgotten SET digests = NULL WHERE digest IN ({oldest})", _EXPIRED_DIGEST_BYTES)
        self._added_share = 0.0

    def open_traces(self) -> Iterator[TraceTotals]:
        """What an earlier process left unfinished."""
        return self._totals_in_state(OPEN)

    def totals_if_open(self, trace_ids: Iterable[str]) -> list[TraceTotals]:
        query = f"SELECT {_TOTALS} FROM traces WHERE id = ? AND state = {OPEN}"
        return [_totals(*row) for trace_id in trace_ids for row in self._database.execute(query, trace_id)]

    def reopen_retried(self) -> list[TraceTotals]:
        """Open the traces that were set aside and that `otel-runtree refused --retry`, or a repair, has asked for."""
        if not self._database.execute("SELECT 1 FROM traces WHERE state = ? LIMIT 1", RETRY):
            return []
        with self._database.transaction() as sql:
            all_totals = list(self._totals_in_state(RETRY))
            sql.execute("UPDATE traces SET state = ?, crashes = 0 WHERE state = ?", (OPEN, RETRY))
        return all_totals

    def _totals_in_state(self, state: int) -> Iterator[TraceTotals]:
        # `+state` keeps SQLite from using the index on that column, which would make it sort the rows for every page.
        query = f"SELECT key, {_TOTALS} FROM traces WHERE +state = ? AND key > ? ORDER BY key LIMIT ?"
        key = 0
        while rows := self._database.execute(query, state, key, _ROWS_READ_AT_ONCE):
            key = rows[-1][0]
            yield from (_totals(*row[1:]) for row in rows)

    def _record_as_expired(self, trace_id: str, last_chunk: float, now: float) -> None:
        """Record a trace's kind of top span and the digests of its chunks. The caller must have begun a transaction."""
        top, earlier = self._expired(trace_id) or (0, b"")
        rows = self._database.execute(
            "SELECT top, digests, CASE WHEN digests IS NULL THEN entries END FROM traces JOIN chunks"
            " ON trace = traces.key WHERE id = ? AND chunks.key <= ?",
            trace_id,
            last_chunk,
        )
        try:
            added = b"".join([digests or chunk_of(trace_id, unpack_entries(old)).digests for _, digests, old in rows])
        except DECODE_ERRORS as error:
            raise Damaged(error) from None
        values = id_digest(trace_id), rows[0][0] if rows else top, int(now), earlier + added
        self._database.execute("REPLACE INTO forgotten VALUES (?, ?, ?, ?)", *values)
        self._added_share += max(1 / _EXPIRED_IDS, len(added) / _EXPIRED_DIGEST_BYTES)

    def _expired(self, trace_id: str) -> tuple[int, bytes] | None:
        """The `TopSpan` and the records' digests of an expired trace, or None if the trace has never expired."""
        rows = self._database.execute("SELECT top, digests FROM forgotten WHERE digest = ?", id_digest(trace_id))
        return (rows[0][0], rows[0][1] or b"") if rows else None


def discard(database: Database, trace_id: str, now: float) -> None:
    """Delete a trace whose records were not all written, so that they are taken if they come again.

    Its id is remembered, so that a later span cannot replace an earlier revision's item. This works in every format
    version, since `otel-runtree refused` does not migrate the journal.
    """
    database.execute(
        "INSERT OR IGNORE INTO forgotten (digest, top, since) SELECT ?, top, ? FROM traces WHERE id = ?",
        id_digest(trace_id),
        int(now),
        trace_id,
    )
    if database.execute("SELECT 1 FROM sqlite_master WHERE name = 'pieces'"):
        _delete(database, trace_id)
    else:
        database.execute("DELETE FROM traces WHERE id = ?", trace_id)


def _delete(database: Database, trace_id: str) -> None:
    database.execute("DELETE FROM traces WHERE id = ?", trace_id)
    database.execute("DELETE FROM pieces WHERE trace = ?", trace_id)


def _totals(trace_id: str, records: int, size: int, top: int, revision: int, spans: int | None) -> TraceTotals:
    return TraceTotals(trace_id, records, size, TopSpan(top), revision, spans or 0)


def id_digest(trace_id: str) -> int:
    return int.from_bytes(blake2b(trace_id.encode(), digest_size=8).digest(), signed=True)
