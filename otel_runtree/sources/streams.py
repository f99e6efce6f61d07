"""A file's content, whatever its compression and text encoding."""

from __future__ import annotations

import codecs
import io
import itertools
import json
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

# Reads are large, to make few system calls. The head is long enough to recognise a format by.
CHUNK_BYTES = 2**18
_HEAD_BYTES = 4096
# Compressed input is fed in steps this small, so that even the best-compressed step cannot fill the memory.
_COMPRESSED_STEP_BYTES = 2048
_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"


class Content:
    """Unpacked bytes, with text as UTF-8. A failure to read ends the stream and is left in `error`."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self.error: str | None = None
        self.head, rest = _peek(self._until_error(chunks))
        self.is_compressed = self.head.startswith((_GZIP, _ZSTD))
        if self.is_compressed:
            self.head, rest = _peek(self._until_error(_inflated(rest, self.head.startswith(_GZIP))))
        encoding = json.detect_encoding(self.head)
        # The Collector writes a big-endian length before each request, which looks like big-endian UTF-16 or UTF-32.
        # So those two encodings are accepted only with a byte-order mark.
        self.is_recoded = encoding != "utf-8" and not encoding.endswith("-be")
        if self.is_recoded:
            texts = codecs.iterdecode(rest, encoding, "surrogateescape" if encoding == "utf-8-sig" else "replace")
            self.head, rest = _peek(text.encode(errors="surrogateescape") for text in texts)
        self.stream = io.BufferedReader(_Chunks(rest), CHUNK_BYTES)

    def _until_error(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        try:
            yield from chunks
        except (OSError, ValueError) as error:
            self.error = self.error or getattr(error, "strerror", None) or str(error)


def _peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    start = b""
    while len(start) < _HEAD_BYTES and (chunk := next(chunks, None)) is not None:
        start += chunk
    return start[:_HEAD_BYTES], itertools.chain([start], chunks)


def _inflated(chunks: Iterator[bytes], is_gzip: bool) -> Iterator[bytes]:
    """Decompress every gzip member or zstd frame, and raise if the last is cut off, as zstandard's reader does not."""
    import zstandard

    # Adding 16 to the window size is zlib's way to ask for the gzip format.
    start: Callable[[], Any] = (
        (lambda: zlib.decompressobj(16 + zlib.MAX_WBITS)) if is_gzip else zstandard.ZstdDecompressor().decompressobj
    )
    member = None
    for chunk in chunks:
        for offset in range(0, len(chunk), _COMPRESSED_STEP_BYTES):
            compressed = chunk[offset : offset + _COMPRESSED_STEP_BYTES]
            while compressed:
                member = member or start()
                try:
                    yield member.decompress(compressed)
                except (zlib.error, zstandard.ZstdError):
                    raise ValueError("the compressed data is damaged") from None
                member, compressed = (None, member.unused_data) if member.eof else (member, b"")
    if member:
        raise ValueError("the compressed data is cut short")


class _Chunks(io.RawIOBase):
    """An iterator of bytes as a file."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size
