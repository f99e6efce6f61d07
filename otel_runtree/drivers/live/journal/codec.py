"""Records and items as the journal's blobs: MessagePack, in a Zstandard frame.

Model calls repeat their history, so a trace shrinks about tenfold, which saves SQLite more time than it costs.

Structs are stored as maps without their defaults. So a field may be added or moved, but its name, its default and a
struct's tag are part of the format: `tests/formats` holds a journal that must stay readable.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any
from zlib import crc32

import msgspec
import zstandard

from otel_runtree.dialects.keys import usage_attributes
from otel_runtree.drivers.live.store import TopSpan, TraceTotals
from otel_runtree.model.finished import FinishedTrace
from otel_runtree.model.jsontext import mend_surrogates
from otel_runtree.model.span import LogRecord, Span, TraceEntry

_encode = msgspec.msgpack.Encoder().encode
_decode_entries = msgspec.msgpack.Decoder(list[TraceEntry]).decode
_decode_trace = msgspec.msgpack.Decoder(FinishedTrace).decode

_STORABLE_INTEGERS = range(-(1 << 63), 1 << 64)

DECODE_ERRORS = msgspec.MsgspecError, zstandard.ZstdError
DIGEST_SIZE = 4
unpacked_size = zstandard.frame_content_size


def pack(value: Sequence[TraceEntry] | FinishedTrace) -> bytes:
    # Level 1 is the quickest. The checksum is how damage inside a blob is noticed, since SQLite has none.
    return zstandard.ZstdCompressor(level=1, write_checksum=True).compress(_encoded(value))


def _encoded(value: object) -> bytes:
    try:
        return _encode(value)
    except (UnicodeEncodeError, OverflowError, TypeError):
        return _encode(_storable(msgspec.to_builtins(value, builtin_types=(bytes,), enc_hook=str)))


def unpack_entries(packed: bytes) -> list[TraceEntry]:
    return _decode_entries(zstandard.decompress(packed))


class Chunk(msgspec.Struct, gc=False):
    """Some entries of one trace, ready to store."""

    trace_id: str
    packed: bytes
    digests: bytes
    top: TopSpan


def chunk_of(trace_id: str, entries: Sequence[TraceEntry]) -> Chunk:
    totals = TraceTotals(trace_id)
    totals.count(entries, 0)
    return Chunk(trace_id, pack(entries), struct.pack(f"<{len(entries)}I", *map(_digest, entries)), totals.top)


def split_digests(digests: bytes) -> tuple[int, ...]:
    return struct.unpack(f"<{len(digests) // DIGEST_SIZE}I", digests)


def _digest(entry: TraceEntry) -> int:
    """Equal for a record and a resent copy of it. Zero for an entry that is never taken for a copy.

    Digests are compared only within a trace, so a new record of a trace of 100 has one chance in 40 million to match.
    """
    if type(entry) is Span:
        return crc32(f"{entry.span_id}{entry.end_ns}".encode()) if entry.end_ns is not None else 0
    if type(entry) is LogRecord:
        return crc32(_encoded((entry.span_id, entry.time_ns, entry.event_name, entry.body, entry.attributes)))
    return 0


def unpack_trace(packed: bytes) -> FinishedTrace:
    trace = _decode_trace(zstandard.decompress(packed))
    for placed in trace.spans:
        if placed.usage_attributes is None:  # Earlier releases did not store this field.
            placed.usage_attributes = usage_attributes(placed.span.attributes)
    return trace


def _storable(value: Any) -> Any:
    """Replace the two things that Python and JSON allow and MessagePack does not: lone surrogates and huge integers."""
    if isinstance(value, dict):
        return {_storable(key): _storable(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_storable(inner) for inner in value]
    if isinstance(value, str):
        return mend_surrogates(value)
    return str(value) if type(value) is int and value not in _STORABLE_INTEGERS else value
