"""Records and items as the journal's blobs: MessagePack."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import msgspec

from otel_runtree.finished import FinishedTrace
from otel_runtree.jsontext import mend_surrogates
from otel_runtree.live.store import Entry

_encode = msgspec.msgpack.Encoder().encode
unpack_entries = msgspec.msgpack.Decoder(list[Entry]).decode
unpack_trace = msgspec.msgpack.Decoder(FinishedTrace).decode

_STORABLE_INTEGERS = range(-(1 << 63), 1 << 64)


def pack(value: Sequence[Entry] | FinishedTrace) -> bytes:
    try:
        return _encode(value)
    except (UnicodeEncodeError, OverflowError):
        return _encode(_storable(msgspec.to_builtins(value, builtin_types=(bytes,))))


def _storable(value: Any) -> Any:
    """Mend the two things that Python and JSON allow and MessagePack does not."""
    if isinstance(value, dict):
        return {_storable(key): _storable(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_storable(inner) for inner in value]
    if isinstance(value, str):
        return mend_surrogates(value)
    return str(value) if type(value) is int and value not in _STORABLE_INTEGERS else value
