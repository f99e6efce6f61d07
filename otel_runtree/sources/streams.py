"""A file's content, whatever its compression and text encoding."""

from __future__ import annotations

import codecs
import io
import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any

from otel_runtree.otlp.compression import decompress

# Reads are large, to make few system calls. The head is long enough to recognise a format by.
CHUNK_BYTES = 2**18
_HEAD_BYTES = 4096
# A piece is held in memory whole, so this bounds what one damaged or endless line can take.
MAX_PIECE_BYTES = 512 * 2**20
TOO_LARGE = f"one request, line or JSON document may have at most {MAX_PIECE_BYTES >> 20} MiB"
_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"


class Content:
    """Unpacked bytes, with text as UTF-8. A failure to read ends the stream and is left in `error`."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self.error: str | None = None
        self.head, rest = _peek(self._until_error(chunks))
        self.is_compressed = self.head.startswith((_GZIP, _ZSTD))
        if self.is_compressed:
            compression = "gzip" if self.head.startswith(_GZIP) else "zstd"
            self.head, rest = _peek(self._until_error(decompress(rest, compression)))
        encoding = json.detect_encoding(self.head)
        # The Collector writes a big-endian length before each request, which looks like big-endian UTF-16 or UTF-32.
        # So those two encodings are accepted only with a byte-order mark.
        self.is_recoded = encoding != "utf-8" and not encoding.endswith("-be")
        if self.is_recoded:
            texts = codecs.iterdecode(rest, encoding, "surrogateescape" if encoding == "utf-8-sig" else "replace")
            self.head, rest = _peek(text.encode(errors="surrogateescape") for text in texts)
        self.stream = io.BufferedReader(_Chunks(rest), CHUNK_BYTES)

    def read_whole(self) -> bytes:
        """Content that is one piece. Raises ValueError if it is too large or damaged."""
        body = bytearray()
        while len(body) <= MAX_PIECE_BYTES and (chunk := self.stream.read(CHUNK_BYTES)):
            body += chunk
        if self.error or len(body) > MAX_PIECE_BYTES:
            raise ValueError(self.error or TOO_LARGE)
        return bytes(body)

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
