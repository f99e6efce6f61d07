"""Records and items as the journal's blobs: MessagePack, in a Zstandard frame.

Model calls repeat their history, so a trace shrinks about tenfold, and that saves SQLite more than it costs.

Structs are stored as maps without their defaults. So a field may be added or moved, but its name, its default and a
struct's tag are part of the format: `tests/formats` holds a journal that must stay readable.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import msgspec
import zstandard

from otel_runtree.finished import FinishedTrace
from otel_runtree.jsontext import mend_surrogates
from otel_runtree.live.store import TraceEntry

_encode = msgspec.msgpack.Encoder().encode
_decode_entries = msgspec.msgpack.Decoder(list[TraceEntry]).decode
_decode_trace = msgspec.msgpack.Decoder(FinishedTrace).decode

_STORABLE_INTEGERS = range(-(1 << 63), 1 << 64)

DECODE_ERRORS = msgspec.MsgspecError, zstandard.ZstdError
unpacked_size = zstandard.frame_content_size


class _Zstandard(threading.local):
    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=1, write_checksum=True).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_zstandard = _Zstandard()


def pack(value: Sequence[TraceEntry] | FinishedTrace) -> bytes:
    try:
        encoded = _encode(value)
    except (UnicodeEncodeError, OverflowError, TypeError):
        encoded = _encode(_storable(msgspec.to_builtins(value, builtin_types=(bytes,), enc_hook=str)))
    return _zstandard.compress(encoded)


def unpack_entries(packed: bytes) -> list[TraceEntry]:
    return _decode_entries(_zstandard.decompress(packed))


def unpack_trace(packed: bytes) -> FinishedTrace:
    return _decode_trace(_zstandard.decompress(packed))


def _storable(value: Any) -> Any:
    """Replace the two things that Python and JSON allow and MessagePack does not: lone surrogates and huge integers."""
    if isinstance(value, dict):
        return {_storable(key): _storable(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_storable(inner) for inner in value]
    if isinstance(value, str):
        return mend_surrogates(value)
    return str(value) if type(value) is int and value not in _STORABLE_INTEGERS else value
