"""Holds a large trace in little memory while it is converted.

Equal strings, such as the keys of attributes, are shared. Long texts stay compressed until they are read, since Python
spends four bytes on every character of a string that has one emoji.
"""

from __future__ import annotations

from typing import Any, cast

import zstandard
from msgspec.structs import replace

from otel_runtree.model.long_texts import LazyAttributes, LazyText
from otel_runtree.model.span import Attributes, LogRecord, Span, TraceEntry

# A shorter text is shared if it repeats. A longer one is compressed.
_LONG_TEXT = 32 << 10


class _CompressedText(LazyText, frozen=True, gc=False):
    frame: bytes

    def read(self) -> str:
        return zstandard.decompress(self.frame).decode()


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
        stored = attributes.data if isinstance(attributes, LazyAttributes) else attributes
        long = {key for key, value in stored.items() if type(value) is str and len(value) >= _LONG_TEXT}
        if not long and stored is attributes:
            return cast("Attributes", self._shared(attributes))
        values = {
            self._shared(key): self._compressed_text(value) if key in long else self._shared(value)
            for key, value in stored.items()
        }
        return cast("Attributes", LazyAttributes(values))

    def _compressed_text(self, text: str) -> _CompressedText:
        # The compressor's result keeps a buffer as large as its input, so it is copied.
        return _CompressedText(bytes(memoryview(self._compress(text.encode()))))

    def _shared(self, value: Any) -> Any:
        if type(value) is str:
            return self._texts.setdefault(value, value)
        if type(value) is dict:
            return {self._shared(key): self._shared(inner) for key, inner in value.items()}
        return list(map(self._shared, value)) if type(value) is list else value
