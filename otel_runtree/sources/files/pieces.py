"""Cuts a stream of JSON into pieces that can be parsed one at a time."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import IO

import msgspec
from msgspec import Raw

from otel_runtree.otlp.fields import normalise_key
from otel_runtree.otlp.otlp_json import REQUEST_KEYS, SCOPE_KEYS
from otel_runtree.sources.streams import MAX_PIECE_BYTES

_OPENS_OBJECTS = re.compile(rb"\s*\[\s*\{")
# A long line is read in parts of this size, so that an endless one is noticed before it fills the memory.
_READ_BYTES = 2**20
# Only this much of each end of a line is stripped of white space, which spares copying a long one.
_EDGE_BYTES = 80
# White space, and the bytes of a byte-order mark.
_LINE_START = b" \t\r\xef\xbb\xbf"
# Parsing takes several times a request's size in memory, so a larger request than this is cut into parts.
PART_BYTES = 8 * 2**20
_LIST_KEYS = (*REQUEST_KEYS, *SCOPE_KEYS, "spans", "logrecords", "data")
_MAX_REPEATED_SHARE = 1 / 8
# An OTLP request nests three lists: resources, scopes and records.
_MAX_LEVELS = 3


def split(stream: IO[bytes]) -> Iterator[tuple[int, bytes | bytearray | None]]:
    """Cut a stream between values without parsing it. Yields each piece, or None for one too large, with its line.

    Inside a value an opening bracket always follows `[`, `,` or `:`. So a line that opens one after anything else
    starts a new value, whatever the layout. Of these three lines, the first two are one piece and the third another:

        {"spans": [
          {"name": "chat"}]}
        {"spans": []}
    """
    piece: bytes | bytearray | None = b""
    line = first_line = 1
    at_line_start, continues = True, False
    for part in iter(partial(stream.readline, _READ_BYTES), b""):
        if at_line_start and not continues and part[:_EDGE_BYTES].lstrip(_LINE_START)[:1] in (b"{", b"["):
            if piece:
                yield first_line, piece
            piece, first_line = part, line
        elif piece is not None and len(piece) + len(part) > MAX_PIECE_BYTES:
            piece = None
            yield first_line, None
        elif piece is not None:
            piece = piece if isinstance(piece, bytearray) else bytearray(piece)
            piece += part
        if last := part[-_EDGE_BYTES:].rstrip()[-1:]:
            continues = last in b"[,:"
        at_line_start = part.endswith(b"\n")
        line += at_line_start
    if piece:
        yield first_line, piece


def elements(piece: bytes | bytearray) -> list[Raw] | None:
    """The unparsed elements of a piece that is one valid array of objects."""
    try:
        return msgspec.json.decode(piece, type=list[Raw]) if _OPENS_OBJECTS.match(piece) else None
    except (ValueError, RecursionError):
        return None


def request_parts(request: bytes | bytearray | Raw, levels: int = _MAX_LEVELS) -> Iterator[bytes] | None:
    """Requests that together hold the same records, or None if this one is small or cannot be cut."""
    opened = _largest_list(request) if len(request) > PART_BYTES and levels else None
    return _parts(*opened, levels) if opened else None


def _parts(members: dict[str, Raw], key: str, elements: list[Raw], levels: int) -> Iterator[bytes]:
    group: list[Raw] = []
    size = 0
    for element in elements:
        for part in request_parts(element, levels - 1) or [element]:
            group.append(Raw(part))
            size += len(part)
            if size >= PART_BYTES:
                yield msgspec.json.encode(members | {key: group})
                group, size = [], 0
    if group:
        yield msgspec.json.encode(members | {key: group})


def _largest_list(request: bytes | bytearray | Raw) -> tuple[dict[str, Raw], str, list[Raw]] | None:
    """An object's members, and the key and elements of the list of records or groups that makes up most of it."""
    with suppress(ValueError, RecursionError):
        members = msgspec.json.decode(request, type=dict[str, Raw])
        key = max(members, key=lambda key: len(members[key]))
        # Every part repeats the other members, so they must be small.
        is_bulk = len(members[key]) > len(request) - PART_BYTES * _MAX_REPEATED_SHARE
        # An object with `conversation` is an item, which must stay whole.
        if is_bulk and "conversation" not in members and normalise_key(key) in _LIST_KEYS:
            return members, key, msgspec.json.decode(members[key], type=list[Raw])
    return None
