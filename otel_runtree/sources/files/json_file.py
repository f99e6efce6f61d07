"""A file of text: one JSON document, JSON Lines, or indented documents one after another."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw

from otel_runtree.model.item import read_own_line
from otel_runtree.model.span import Unreadable
from otel_runtree.otlp import json_values, kept_header, strict_json
from otel_runtree.otlp.decoded import Decoded
from otel_runtree.otlp.json_values import BadJson
from otel_runtree.sources import chats, transcripts
from otel_runtree.sources.files import lookalikes, pieces
from otel_runtree.sources.files.documents import DocumentReader
from otel_runtree.sources.files.results import Batch, FileResult, TranscriptLines, UnsupportedFile
from otel_runtree.sources.streams import TOO_LARGE, Content

# A transcript may open with bookkeeping lines that do not identify it, so this many are looked at.
_TRANSCRIPT_LINES = 20
# After this many values with none recognised, we stop reading: the file is of another kind.
_MAX_UNRECOGNISED = 10_000
# The console exporter's first span begins within this much of a piece, unless the program printed far more before it.
_CONSOLE_BYTES = 2**16
_CONSOLE_SPAN = re.compile(rb'\{\r?\n {4}"name": .*\n {4}"context": ')


class JsonFile:
    """Reads one file of JSON text.

    Errors are held back until some value proves to be in a format that we read. That way a file of another kind gets
    a single message, and not one for each line.
    """

    def __init__(self, name: str, content: Content, documents: DocumentReader) -> None:
        self._name, self._head = name, content.head
        self._pieces = pieces.split(content.stream)
        self._documents = documents
        self._is_supported = self._is_console_output = False
        self._unrecognised: list[tuple[str, Any]] = []

    def read(self) -> Iterator[FileResult]:
        opening: list[bytes | bytearray] = []
        for line, piece in self._pieces:
            place = f"{self._name}:{line}"
            if piece is None:
                yield Unreadable(place, TOO_LARGE)
                if not self._is_supported and lookalikes.of_bytes(self._head):
                    break
                continue
            if piece.startswith(kept_header.START):
                try:
                    yield kept_header.decode(piece)
                except ValueError as error:
                    yield Unreadable(place, str(error))
                    return
                self._is_supported = True
                continue
            yield from self._read_piece(piece, line, place)
            if self._is_supported:
                yield from self._deferred_errors()
            elif len(opening) < _TRANSCRIPT_LINES:
                opening.append(piece)
                if transcripts.recognises([value for _, value in self._unrecognised[:_TRANSCRIPT_LINES]]):
                    yield TranscriptLines(itertools.chain(opening, (rest for _, rest in self._pieces if rest)))
                    return
            if self._should_give_up():
                break
        if self._unrecognised:
            yield from self._report_unsupported()

    def _should_give_up(self) -> bool:
        return not self._is_supported and len(self._unrecognised) > _MAX_UNRECOGNISED

    def _read_piece(
        self, piece: bytes | bytearray, line: int, place: str, may_split: bool = True
    ) -> Iterator[FileResult]:
        if may_split and (parts := pieces.request_parts(piece)):
            for part in parts:
                yield from self._read_piece(part, line, place, may_split=False)
        elif (decoded := strict_json.decode(piece)) and (decoded.records or decoded.untraced):
            self._is_supported = True
            yield Batch(place, len(piece), decoded)
        elif item := read_own_line(piece):
            self._is_supported = True
            yield Batch(place, len(piece), Decoded(items=[item]))
        elif (elements := pieces.elements(piece)) and not _is_message(elements[0]):
            # Parsing one element at a time keeps the memory for a large array close to the size of its text.
            for position, element in enumerate(elements, 1):
                yield from self._read_piece(bytes(element), line, f"{place}, element {position}")
                if self._should_give_up():
                    return
        else:
            self._is_console_output = self._is_console_output or bool(_CONSOLE_SPAN.search(piece, 0, _CONSOLE_BYTES))
            size = len(piece)
            for value_line, value in json_values.values(piece, line):
                yield from self._read_value(value, place if value_line == line else f"{self._name}:{value_line}", size)
                size = 0
                if self._should_give_up():
                    return

    def _read_value(self, value: Any, place: str, size: int) -> Iterator[FileResult]:
        if value in ({}, []):  # This may be an empty request, but it proves nothing about the file's format.
            return
        try:
            if not self._documents.read(value, decoded := Decoded()):
                self._unrecognised.append((place, value))
                return
            yield Batch(place, size, decoded)
        except ValueError as error:
            yield Unreadable(place, str(error))
        except RecursionError:
            yield Unreadable(place, json_values.TOO_DEEP)
        self._is_supported = True

    def _deferred_errors(self) -> Iterator[Unreadable]:
        for place, value in self._unrecognised:
            # The console exporter shares its stream with whatever else the program prints.
            if isinstance(value, BadJson):
                if not (value.is_not_json and self._is_console_output):
                    yield Unreadable(place, value.cause)
            elif not self._is_console_output:
                yield Unreadable(place, f"this looks like {lookalikes.of_json(value)}, not a span, a run or an item")
        self._unrecognised.clear()

    def _report_unsupported(self) -> Iterator[FileResult]:
        """Nothing was recognised: say what the file looks like, or list its errors if it is merely damaged JSON."""
        errors = [(place, value) for place, value in self._unrecognised if isinstance(value, BadJson)]
        opens_with_error = isinstance(self._unrecognised[0][1], BadJson)
        if not opens_with_error:
            yield UnsupportedFile(lookalikes.of_json(self._unrecognised[0][1]), is_valid_json=not errors)
        elif (kind := lookalikes.of_bytes(self._head)) or any(error.is_not_json for _, error in errors[:2]):
            yield UnsupportedFile(kind or "plain text", is_valid_json=False)
        else:
            yield from (Unreadable(place, error.cause) for place, error in errors)


def _is_message(element: Raw) -> bool:
    """A list of messages is one chat, and so is not read element by element."""
    try:
        return chats.is_message(msgspec.json.decode(element))
    except (ValueError, RecursionError):
        return False
