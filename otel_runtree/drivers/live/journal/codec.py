"""Records and items as the journal's blobs: MessagePack, in a Zstandard frame.

Model calls repeat their history, so a trace shrinks about tenfold, which saves SQLite more time than it costs.

Structs are stored as maps without their defaults. So a field may be added or moved, but its name, its default and a
struct's tag are part of the format: `tests/formats` holds a journal that must stay readable.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from zlib import crc32

import msgspec
import zstandard
from msgspec.structs import replace

from otel_runtree.dialects.keys import usage_attributes
from otel_runtree.drivers.live.journal.history import HistoryReader, HistoryWriter
from otel_runtree.drivers.live.packing import encoded
from otel_runtree.drivers.live.stored import TopSpan, TraceTotals
from otel_runtree.model.finished import FinishedTrace
from otel_runtree.model.long_texts import LazyAttributes
from otel_runtree.model.span import LogRecord, Span, TraceEntry

_decode_entries = msgspec.msgpack.Decoder(list[TraceEntry]).decode
# msgspec analyses a type at its first use, and can crash if two threads do that at once. So whatever the threads of the
# targets decode gets a decoder at import.
msgspec.msgpack.Decoder(FinishedTrace)

DECODE_ERRORS = msgspec.MsgspecError, zstandard.ZstdError
DIGEST_SIZE = 4
unpacked_size = zstandard.frame_content_size


def pack(value: Sequence[TraceEntry] | FinishedTrace) -> bytes:
    if isinstance(value, FinishedTrace):
        spans = [placed.span for placed in value.spans]
        if any(isinstance(span.attributes, LazyAttributes) for span in spans):
            # An item's blob stands alone, so every piece of text counts as new in it.
            pairs = zip(value.spans, HistoryWriter(add_digests=set).shared(spans), strict=True)
            value = replace(value, spans=[replace(placed, span=span) for placed, span in pairs])
    # Level 1 is the quickest. The checksum is how damage inside a blob is noticed, since SQLite has none.
    return zstandard.ZstdCompressor(level=1, write_checksum=True).compress(encoded(value))


def unpack_entries(packed: bytes) -> list[TraceEntry]:
    """Unpack a chunk that stands alone. One from the journal may refer to earlier ones: see `HistoryReader`."""
    return _decode_entries(zstandard.decompress(packed))


class Chunk(msgspec.Struct, gc=False):
    """Some entries of one trace, ready to store."""

    trace_id: str
    content: bytes | Sequence[TraceEntry]
    """The entries, either packed or as they are."""
    digests: bytes
    top: TopSpan
    spans: int

    def entries(self) -> Sequence[TraceEntry]:
        return unpack_entries(self.content) if isinstance(self.content, bytes) else self.content

    def packed(self) -> bytes:
        return self.content if isinstance(self.content, bytes) else pack(self.content)


def chunk_of(trace_id: str, entries: Sequence[TraceEntry], *, is_packed: bool = False) -> Chunk:
    totals = TraceTotals(trace_id)
    totals.count(entries, 0)
    digests = struct.pack(f"<{len(entries)}I", *map(_digest, entries))
    return Chunk(trace_id, pack(entries) if is_packed else entries, digests, totals.top, totals.spans)


def split_digests(digests: bytes) -> tuple[int, ...]:
    return struct.unpack(f"<{len(digests) // DIGEST_SIZE}I", digests)


def _digest(entry: TraceEntry) -> int:
    """Equal for a record and a resent copy of it. Zero for an entry that is never taken for a copy.

    Digests are compared only within a trace, so 32 bits are enough: among 100 earlier records, a new one has one chance
    in 40 million of being taken for a copy.
    """
    if type(entry) is Span:
        return crc32(f"{entry.span_id}{entry.end_ns}".encode()) if entry.end_ns is not None else 0
    if type(entry) is LogRecord:
        return crc32(encoded((entry.span_id, entry.time_ns, entry.event_name, entry.body, entry.attributes)))
    return 0


def unpack_trace(packed: bytes) -> FinishedTrace:
    history = HistoryReader()
    trace = msgspec.msgpack.decode(zstandard.decompress(packed), type=FinishedTrace, ext_hook=history.text)
    history.make_readable(placed.span for placed in trace.spans)
    for placed in trace.spans:
        if placed.usage_attributes is None:  # Earlier releases did not store this field.
            placed.usage_attributes = usage_attributes(placed.span.attributes)
    return trace
