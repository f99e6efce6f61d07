"""Builds an item of every trace that a journal or its spools hold, so that `forget` can match runs that have none yet.

It reads every format version, one trace at a time, and also while another process owns the journal.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from otel_runtree.dialects import context
from otel_runtree.dialects.read import fields_of
from otel_runtree.dialects.records import spans_of
from otel_runtree.drivers.live.journal.codec import DECODE_ERRORS, pack, unpack_trace
from otel_runtree.drivers.live.journal.database import FILE_NAME, Database
from otel_runtree.drivers.live.journal.history import HistoryReader
from otel_runtree.drivers.live.topology import Topology
from otel_runtree.drivers.spool.reader import all_records
from otel_runtree.model.erasure import empty_item
from otel_runtree.model.finished import FinishedTrace
from otel_runtree.model.item import Item
from otel_runtree.model.span import Record, Trace, TraceEntry
from otel_runtree.pipeline.build import ItemBuilder, ItemSettings
from otel_runtree.tree.turns import timestamp

_CHUNKS = "SELECT entries FROM traces JOIN chunks ON trace = traces.key WHERE id = ? ORDER BY chunks.key"


class _UnmaskedBuilder(ItemBuilder):
    def _select_and_redact(self, item: Item) -> FinishedTrace:
        return FinishedTrace(item)


def items_in(folder: Path, *, as_outlines: bool) -> Iterator[Item]:
    """An outline is an item with only an id, a user, a session and a start. It stands in where no item can be built."""
    builder = _UnmaskedBuilder(ItemSettings())
    with ExitStack() as stack:
        # The spools are read first, since their records move on to the journal. A database without a name sorts them
        # by trace, on disk if need be.
        spooled = stack.enter_context(closing(sqlite3.connect("")))
        spooled.executescript("CREATE TABLE spooled (trace, entries); CREATE INDEX by_trace ON spooled (trace);")
        rows = ((entry.trace_id, pack([entry])) for entry in all_records(folder))
        spooled.executemany("INSERT INTO spooled VALUES (?, ?)", rows)
        database = stack.enter_context(closing(Database(folder))) if (folder / FILE_NAME).exists() else None
        trace_ids = {trace_id for (trace_id,) in spooled.execute("SELECT DISTINCT trace FROM spooled")}
        trace_ids.update(trace_id for (trace_id,) in (database.execute("SELECT id FROM traces") if database else ()))
        for trace_id in sorted(trace_ids):
            chunks = database.execute(_CHUNKS, trace_id) if database else []
            chunks += spooled.execute("SELECT entries FROM spooled WHERE trace = ? ORDER BY rowid", (trace_id,))
            records = _records(packed for (packed,) in chunks)
            with builder.dialects.in_use():
                item = (None if as_outlines else _built(builder, trace_id, records)) or _outline(trace_id, records)
            yield item
        yield from _queued_items(database, trace_ids) if database else ()


def _records(chunks: Iterable[bytes]) -> list[Record]:
    history = HistoryReader()
    entries: list[TraceEntry] = []
    for packed in chunks:
        with suppress(*DECODE_ERRORS):
            entries += history.unpack(packed)
    return Topology(entries).records


def _built(builder: ItemBuilder, trace_id: str, records: Sequence[Record]) -> Item | None:
    with suppress(Exception):  # A trace that cannot be converted must still be found.
        if isinstance(built := builder.build(Trace(trace_id, records)), FinishedTrace):
            return built.item
    return None


def _outline(trace_id: str, records: Sequence[Record] = ()) -> Item:
    item = empty_item(trace_id)
    item.complete = False
    with suppress(Exception):  # Whatever made the conversion fail may be met here too.
        spans = sorted(spans_of(records), key=lambda span: (span.parent_id is not None, span.start_ns))
        readers = [fields_of(span)[0] for span in spans]
        item.user_id, item.session_id = context.context_of(readers, "user_id"), context.session_of(readers)
        item.started_at = timestamp(spans[0].start_ns) if spans else None
    return item


def _queued_items(database: Database, seen: set[str]) -> Iterator[Item]:
    """What waits in an outbox after its spans have gone. Such an item was masked when it was built."""
    for key, item_id in database.execute("SELECT max(key), item FROM parcels GROUP BY item"):
        for (packed,) in (
            () if item_id in seen else database.execute("SELECT trace FROM contents WHERE parcel = ?", key)
        ):
            try:
                queued = unpack_trace(packed)
            except DECODE_ERRORS:
                yield _outline(item_id)
                continue
            judged = {feedback.trace_id for feedback in queued.feedback}
            yield from map(_outline, judged - seen) if judged else [queued.item]
            seen |= judged
