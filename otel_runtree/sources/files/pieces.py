"""Cuts a stream of JSON into pieces that can be parsed one at a time."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from typing import IO

import msgspec

MAX_PIECE_BYTES = 512 * 2**20
TOO_LARGE = f"one request, line or JSON document may have at most {MAX_PIECE_BYTES >> 20} MiB"

_OPENS_OBJECTS = re.compile(rb"\s*\[\s*\{")
_LINE_START = b" \t\r\xef\xbb\xbf"


def split(stream: IO[bytes]) -> Iterator[tuple[int, bytes | bytearray | None]]:
    """Cut a stream between values without parsing it. Yields each piece, or None for one too large, with its line.

    Inside a value an opening bracket always follows `[`, `,` or `:`. So a line that opens one after anything else
    starts a new value, whatever the layout.
    """
    piece: bytes | bytearray | None = b""
    line = first_line = 1
    at_line_start, continues = True, False
    for part in iter(partial(stream.readline, 2**20), b""):
        if at_line_start and not continues and part[:80].lstrip(_LINE_START)[:1] in (b"{", b"["):
            if piece:
                yield first_line, piece
            piece, first_line = part, line
        elif piece is not None and len(piece) + len(part) > MAX_PIECE_BYTES:
            piece = None
            yield first_line, None
        elif piece is not None:
            piece = piece if isinstance(piece, bytearray) else bytearray(piece)
            piece += part
        if last := part[-80:].rstrip()[-1:]:
            continues = last in b"[,:"
        at_line_start = part.endswith(b"\n")
        line += at_line_start
    if piece:
        yield first_line, piece


def elements(piece: bytes | bytearray) -> list[msgspec.Raw] | None:
    """The unparsed elements of a piece that is one valid array of objects."""
    try:
        return msgspec.json.decode(piece, type=list[msgspec.Raw]) if _OPENS_OBJECTS.match(piece) else None
    except (ValueError, RecursionError):
        return None
