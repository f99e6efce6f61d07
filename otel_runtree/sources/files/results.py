"""The results that `read_file` yields."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeAlias

from msgspec import Struct

from otel_runtree.model.finished import KeptHeader
from otel_runtree.model.span import Unreadable
from otel_runtree.otlp.decoded import Decoded


class Batch(Struct):
    """What one request, line or document held."""

    place: str
    size: int
    decoded: Decoded


class TranscriptLines(Struct):
    """The lines of a coding agent's transcript. It is read later, together with the other transcripts."""

    lines: Iterator[bytes | bytearray]


class ReplacedTraces(Struct):
    """Traces that another file may give, but that are only parts of one in this file, and so must be left out."""

    trace_ids: set[str]


class UnsupportedFile(Struct):
    """The file as a whole is not one that we read."""

    looks_like: str
    is_valid_json: bool
    """True for valid JSON of another kind, which a folder of traces may well hold."""


FileResult: TypeAlias = Batch | KeptHeader | ReplacedTraces | TranscriptLines | UnsupportedFile | Unreadable
