"""MessagePack for records, in the spool and in the journal."""

from __future__ import annotations

from typing import Any

import msgspec

from otel_runtree.model.jsontext import mend_surrogates
from otel_runtree.sources.sdk import plain_value

_encode = msgspec.msgpack.Encoder(enc_hook=plain_value).encode
_STORABLE_INTEGERS = range(-(1 << 63), 1 << 64)


def encoded(value: object) -> bytes:
    try:
        return _encode(value)
    except (UnicodeEncodeError, OverflowError):
        return _encode(
            _storable(msgspec.to_builtins(value, builtin_types=(bytes, msgspec.msgpack.Ext), enc_hook=plain_value))
        )


def _storable(value: Any) -> Any:
    """Replace the two things that Python and JSON allow and MessagePack does not: lone surrogates and huge integers."""
    if isinstance(value, dict):
        return {_storable(key): _storable(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_storable(inner) for inner in value]
    if isinstance(value, str):
        return mend_surrogates(value)
    return str(value) if type(value) is int and value not in _STORABLE_INTEGERS else value
