"""What the reading of a file yields."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeAlias

from msgspec import Struct

from otel_runtree.otlp.decoded import Decoded
from otel_runtree.span import Unreadable


class Batch(Struct):
    """What one request, line or document held."""

    place: str
    size: int
    found: Decoded


class Transcript(Struct):
    """The file is a coding agent's, and is read later with the others of its kind. Here is its content."""

    lines: Iterator[bytes | bytearray]


class Foreign(Struct):
    """The file as a whole is not one that we read."""

    looks_like: str
    is_sound: bool
    """True for valid JSON of another kind, which a folder of traces may well hold."""


Finding: TypeAlias = Batch | Transcript | Foreign | Unreadable
