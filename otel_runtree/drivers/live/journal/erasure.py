"""Finds and deletes the rows that hold erased runs, or scores on them. Finding works in every format version."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

import zstandard
from msgspec import msgpack

from otel_runtree.dialects.scores import for_other_traces
from otel_runtree.drivers.live.journal.codec import DECODE_ERRORS, unpack_trace
from otel_runtree.drivers.live.journal.database import RETAINED, RETRY, UNFINISHED, Damaged, Database
from otel_runtree.drivers.live.journal.history import HistoryReader
from otel_runtree.drivers.live.journal.outbox import JournalOutbox
from otel_runtree.drivers.live.journal.spans import SpanStore
from otel_runtree.model.finished import FinishedTrace, feedback_only
from otel_runtree.model.span import Span, TraceEntry

IsErased: TypeAlias = Callable[[str], bool]
"""It is given the id of a trace or of an item."""

# Only a span with links has this key, so nearly every chunk can be passed over without being decoded.
_LINKS_KEY = msgpack.encode("links")
# A long query would keep the journal's owner from emptying its write-ahead log.
_CHUNKS_READ_AT_ONCE = 64
# The tables that name a trace or an item, each with its column. Triggers delete the chunks and the contents.
_ID_COLUMNS = {"traces": "id", "pieces": "trace", "running": "trace", "parcels": "item", "notes": "item"}
_NOUNS = {"traces": "traces", "parcels": "queued items", "notes": "delivery notes"}


def count(database: Database, is_erased: IsErased) -> Counter[str]:
    found = Counter({noun: len(_erased_ids(database, table, is_erased)) for table, noun in _NOUNS.items()})
    found["evaluator spans"] = sum(map(len, _evaluator_spans(database, is_erased).values()))
    for *_, queued in queued_scores(database):
        found["queued scores"] += sum(is_erased(feedback.trace_id) for feedback in queued.feedback)
    return found


def delete(database: Database, store: SpanStore, is_erased: IsErased) -> None:
    with database.transaction() as sql:
        for table, column in _ID_COLUMNS.items():
            rows = [(erased_id,) for erased_id in set(_erased_ids(database, table, is_erased))]
            # The indexes on items begin with the sink, so SQLite uses them only if the query names the sinks too.
            of_any_sink = "sink IN (SELECT sink FROM sink_totals) AND" if column == "item" else ""
            sql.executemany(f"DELETE FROM {table} WHERE {of_any_sink} {column} = ?", rows)
        for key, sink, due_at, refusal, queued in queued_scores(database):
            if (rest := without_erased(queued, is_erased)) is not queued:
                sql.execute("DELETE FROM parcels WHERE key = ?", (key,))
                JournalOutbox(database, sink).put([rest] if rest else [], due_at, refusal)
        for trace_id, span_ids in _evaluator_spans(database, is_erased).items():
            store.remove_spans(trace_id, _with_descendants(span_ids, store.lazy_entries(trace_id)))
            # An item that was built with those spans is built again without them.
            if sql.execute("DELETE FROM parcels WHERE substr(item, 1, 32) = ?", (trace_id,)).rowcount:
                sql.execute("UPDATE traces SET written = 0 WHERE id = ?", (trace_id,))
                reopen = "UPDATE traces SET state = ? WHERE id = ? AND state IN (?, ?)"
                sql.execute(reopen, (RETRY, trace_id, RETAINED, UNFINISHED))


def without_erased(queued: FinishedTrace, is_erased: IsErased) -> FinishedTrace | None:
    """What may still be delivered of an item or of late scores. It is `queued` itself if that is all of it."""
    rest = [feedback for feedback in queued.feedback if not is_erased(feedback.trace_id)]
    if len(rest) < len(queued.feedback):
        return feedback_only(rest) if rest else None
    return None if is_erased(queued.item.id) else queued


def judges_erased(entry: object, is_erased: IsErased) -> bool:
    """True for a span of another trace that carries a score on an erased run."""
    return type(entry) is Span and any(is_erased(score.trace_id) for score in for_other_traces([entry]))


def queued_scores(database: Database) -> Iterator[tuple[int, str, float, str | None, FinishedTrace]]:
    """The key, sink, time, refusal and content of each delivery of late scores."""
    query = "SELECT key, sink, due_at, refusal FROM parcels WHERE item LIKE 'scores-%'"
    for key, sink, due_at, refusal in database.execute(query):
        for (packed,) in database.execute("SELECT trace FROM contents WHERE parcel = ?", key):
            try:
                yield key, sink, due_at, refusal, unpack_trace(packed)
            except DECODE_ERRORS as error:
                raise Damaged(error) from None


def _erased_ids(database: Database, table: str, is_erased: IsErased) -> list[str]:
    return [found for (found,) in database.execute(f"SELECT {_ID_COLUMNS[table]} FROM {table}") if is_erased(found)]


def _evaluator_spans(database: Database, is_erased: IsErased) -> dict[str, set[str]]:
    """By trace id, the spans that judge an erased run from outside it."""
    found, key = defaultdict(set), 0
    query = "SELECT key, entries FROM chunks WHERE key > ? ORDER BY key LIMIT ?"
    while rows := database.execute(query, key, _CHUNKS_READ_AT_ONCE):
        key = rows[-1][0]
        try:
            linking = [packed for _, packed in rows if _LINKS_KEY in zstandard.decompress(packed)]
            for span in (entry for packed in linking for entry in HistoryReader().unpack(packed)):
                if type(span) is Span and judges_erased(span, is_erased) and not is_erased(span.trace_id):
                    found[span.trace_id].add(span.span_id)
        except DECODE_ERRORS as error:
            raise Damaged(error) from None
    return found


def _with_descendants(span_ids: set[str], entries: Iterable[TraceEntry]) -> set[str]:
    """The model call beneath an evaluator's span quotes the run that it judges."""
    children = defaultdict(list)
    for span in entries:
        if type(span) is Span:
            children[span.parent_id].append(span.span_id)
    found = list(span_ids)
    for span_id in found:
        found += children.pop(span_id, ())
    return set(found)
