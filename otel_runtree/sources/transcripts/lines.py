"""A transcript's lines, as typed rows."""

from __future__ import annotations

import codecs
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

import msgspec

from otel_runtree.model.jsontext import loads
from otel_runtree.sources.streams import CHUNK_BYTES, Content

T = TypeVar("T")

# This is in seconds since 1970. A later time is damage, and would soon overflow 64 bits of nanoseconds.
_YEAR_2200 = 7_258_118_400


def is_compressed(path: Path) -> bool:
    return path.suffix in (".zst", ".gz")


def read_lines(path: Path) -> Generator[bytes, None, None]:
    """The lines, with their ends. Raises OSError, also for damaged compression."""
    with path.open("rb", buffering=CHUNK_BYTES) as file:
        if is_compressed(path):
            content = Content(iter(partial(file.read, CHUNK_BYTES), b""))
            yield from content.stream
            if content.error:
                raise OSError(content.error)
        else:
            yield from file


def decode(line: bytes, decoder: msgspec.json.Decoder[T]) -> T:
    """Parse a line, or raise ValueError."""
    try:
        return decoder.decode(line)
    except (ValueError, RecursionError):
        # Claude Code cuts long output in the middle of a surrogate pair, which the fast parser refuses.
        row: T = msgspec.convert(loads(line.removeprefix(codecs.BOM_UTF8).decode(errors="replace")), decoder.type)
        return row


def decode_or_none(line: bytes, decoder: msgspec.json.Decoder[T]) -> T | None:
    try:
        return decode(line, decoder)
    except ValueError:
        return None


def first_rows(path: Path, decoder: msgspec.json.Decoder[T], limit: int) -> Iterator[T]:
    """The rows that can be parsed among the first `limit` lines. A file that cannot be read has none."""
    with suppress(OSError), closing(read_lines(path)) as lines:
        yield from filter(None, (decode_or_none(line, decoder) for line in islice(lines, limit)))


def time_ns(timestamp: object) -> int:
    """An ISO time in nanoseconds, rounded to the millisecond as the agents write it. Anything else gives 0."""
    if not isinstance(timestamp, str):
        return 0
    try:
        moment = datetime.fromisoformat(timestamp)
    except ValueError:
        return 0
    seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    return 0 if not 0 < seconds < _YEAR_2200 else int(seconds * 1000 + 0.5) * 10**6
