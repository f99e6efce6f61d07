"""A transcript's lines, as typed rows."""

from __future__ import annotations

import codecs
import gzip
import io
import zlib
from collections.abc import Generator
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

import msgspec

from otel_runtree.jsontext import loads

T = TypeVar("T")

_BUFFER_BYTES = 1 << 16
_YEAR_2200 = 7_258_118_400


def is_compressed(path: Path) -> bool:
    return path.suffix in (".zst", ".gz")


def read_lines(path: Path, offset: int = 0) -> Generator[bytes, None, None]:
    """The lines from `offset` on, with their ends. Raises OSError, also for damaged compression."""
    with path.open("rb", buffering=_BUFFER_BYTES) as file:
        file.seek(offset)
        if not is_compressed(path):
            yield from file
            return
        import zstandard

        unpack = zstandard.ZstdDecompressor().stream_reader
        try:
            yield from gzip.open(file) if path.suffix == ".gz" else io.BufferedReader(unpack(file))  # noqa: SIM115
        except (EOFError, zlib.error, zstandard.ZstdError) as error:
            raise OSError(str(error)) from None


def decode(line: bytes, decoder: msgspec.json.Decoder[T]) -> T:
    """Parse a line, or raise ValueError."""
    try:
        return decoder.decode(line)
    except (ValueError, RecursionError):
        # Claude Code cuts long output in the middle of a surrogate pair, which the fast parser refuses.
        row: T = msgspec.convert(loads(line.removeprefix(codecs.BOM_UTF8).decode(errors="replace")), decoder.type)
        return row


def is_whole(line: bytes) -> bool:
    """Whether a last line that lacks its end is all there."""
    try:
        return isinstance(decode(line, msgspec.json.Decoder()), dict)
    except ValueError:
        return False


def time_ns(timestamp: object) -> int:
    """An ISO time in nanoseconds; 0 for anything else."""
    if not isinstance(timestamp, str):
        return 0
    try:
        moment = datetime.fromisoformat(timestamp)
    except ValueError:
        return 0
    seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    return 0 if not 0 < seconds < _YEAR_2200 else int(seconds * 1000 + 0.5) * 10**6
