"""Holds a large trace in little memory while it is converted.

Such a trace is nearly all replayed history, which comes in one of two shapes. As an attribute or a log record for each
message, it is many equal strings, and those are shared. As one JSON text for each call, it is long strings, and Python
spends four bytes on every character of a string that has one emoji. Those stay compressed until they are read.
"""

from __future__ import annotations

from collections import UserDict
from typing import Any, cast

import zstandard
from msgspec import Struct
from msgspec.structs import replace

from otel_runtree.model.span import Attributes, LogRecord, Span, TraceEntry

# A shorter text is shared if it repeats. A longer one is compressed.
_LONG_TEXT = 32 << 10
# A span that comes straight from the SDK may hold half of a surrogate pair.
_SURROGATES = "surrogatepass"


class _CompressedText(Struct, frozen=True, gc=False):
    frame: bytes


class _CompressedAttributes(UserDict[str, Any]):
    def __getitem__(self, key: str) -> Any:
        value = self.data[key]
        return zstandard.decompress(value.frame).decode(errors=_SURROGATES) if type(value) is _CompressedText else value


class Compactor:
    """Use one for each trace, and on one thread only."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}
        self._compress = zstandard.ZstdCompressor(level=1).compress

    def compact(self, entry: TraceEntry) -> TraceEntry:
        if type(entry) is LogRecord:
            return replace(entry, body=self._shared(entry.body), attributes=self._shared(entry.attributes))
        if type(entry) is not Span:
            return entry
        events = [replace(event, attributes=self._shared(event.attributes)) for event in entry.events]
        return replace(entry, attributes=self._compacted(entry.attributes), events=events or ())

    def _compacted(self, attributes: Attributes) -> Attributes:
        long = {key for key, value in attributes.items() if type(value) is str and len(value) >= _LONG_TEXT}
        if not long:
            return cast("Attributes", self._shared(attributes))
        values = {
            key: self._compressed_text(value) if key in long else self._shared(value)
            for key, value in attributes.items()
        }
        return cast("Attributes", _CompressedAttributes(values))

    def _compressed_text(self, text: str) -> _CompressedText:
        # The compressor's result keeps a buffer as large as its input, so it is copied.
        return _CompressedText(bytes(memoryview(self._compress(text.encode(errors=_SURROGATES)))))

    def _shared(self, value: Any) -> Any:
        if type(value) is str:
            return self._texts.setdefault(value, value)
        if type(value) is dict:
            return {self._shared(key): self._shared(inner) for key, inner in value.items()}
        return list(map(self._shared, value)) if type(value) is list else value
