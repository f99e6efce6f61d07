"""A file of text: one JSON document, JSON Lines, or indented documents one after another."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import Any

from otel_runtree.otlp import json_values, strict_json
from otel_runtree.otlp.decoded import Decoded
from otel_runtree.otlp.json_values import Fault
from otel_runtree.sources import items, transcripts
from otel_runtree.sources.files import lookalikes, pieces
from otel_runtree.sources.files.documents import Documents
from otel_runtree.sources.files.results import Batch, Finding, Foreign, Transcript
from otel_runtree.sources.streams import Content
from otel_runtree.span import Unreadable

_TRANSCRIPT_LINES = 20
_MAX_DOUBTS = 10_000
_CONSOLE_SPAN = re.compile(rb'\{\r?\n {4}"name": .*\n {4}"context": ')


class JsonFile:
    """Holds its complaints back until the file proves to be ours, so that one of another kind gets a single message."""

    def __init__(self, name: str, content: Content) -> None:
        self._name, self._head = name, content.head
        self._pieces = pieces.split(content.stream)
        self._documents = Documents()
        self._is_ours = self._is_console_output = False
        self._doubts: list[tuple[str, Any]] = []

    def read(self) -> Iterator[Finding]:
        opening: list[bytes | bytearray] = []
        for line, piece in self._pieces:
            place = f"{self._name}:{line}"
            if piece is None:
                yield Unreadable(place, pieces.TOO_LARGE)
                if not self._is_ours and lookalikes.of_bytes(self._head):
                    break
                continue
            yield from self._read_piece(piece, line, place)
            if self._is_ours:
                yield from self._complaints()
            elif len(opening) < _TRANSCRIPT_LINES:
                opening.append(piece)
                if transcripts.recognises([value for _, value in self._doubts[:_TRANSCRIPT_LINES]]):
                    yield Transcript(itertools.chain(opening, (rest for _, rest in self._pieces if rest)))
                    return
            if self._is_hopeless():
                break
        if self._is_ours:
            self._documents.finish(found := Decoded())
            yield Batch(self._name, 0, found)
        elif self._doubts:
            yield from self._verdict()

    def _is_hopeless(self) -> bool:
        return not self._is_ours and len(self._doubts) > _MAX_DOUBTS

    def _read_piece(self, piece: bytes | bytearray, line: int, place: str, may_cut: bool = True) -> Iterator[Finding]:
        if may_cut and (parts := pieces.request_parts(piece)):
            for part in parts:
                yield from self._read_piece(part, line, place, may_cut=False)
        elif (decoded := strict_json.decode(piece)) and (decoded.records or decoded.untraced):
            self._is_ours = True
            yield Batch(place, len(piece), decoded)
        elif item := items.read_own_line(piece):
            self._is_ours = True
            yield Batch(place, len(piece), Decoded(items=[item]))
        elif elements := pieces.elements(piece):
            # One at a time, a large array takes little more memory than its text.
            for position, element in enumerate(elements, 1):
                yield from self._read_piece(bytes(element), line, f"{place}, element {position}")
                if self._is_hopeless():
                    return
        else:
            self._is_console_output = self._is_console_output or bool(_CONSOLE_SPAN.search(piece, 0, 2**16))
            size = len(piece)
            for own_line, value in json_values.values(piece, line):
                yield from self._read_value(value, place if own_line == line else f"{self._name}:{own_line}", size)
                size = 0
                if self._is_hopeless():
                    return

    def _read_value(self, value: Any, place: str, size: int) -> Iterator[Finding]:
        if value in ({}, []):  # An empty request, but also what any text may hold by chance.
            return
        try:
            if not self._documents.read(value, found := Decoded()):
                self._doubts.append((place, value))
                return
            yield Batch(place, size, found)
        except ValueError as error:
            yield Unreadable(place, str(error))
        except RecursionError:
            yield Unreadable(place, json_values.TOO_DEEP)
        self._is_ours = True

    def _complaints(self) -> Iterator[Unreadable]:
        for place, value in self._doubts:
            # The console exporter shares its stream with whatever else the program prints.
            if isinstance(value, Fault):
                if not (value.is_stray and self._is_console_output):
                    yield Unreadable(place, value.cause)
            elif not self._is_console_output:
                yield Unreadable(place, f"this looks like {lookalikes.of_json(value)}, not a span, a run or an item")
        self._doubts.clear()

    def _verdict(self) -> Iterator[Finding]:
        faults = [(place, value) for place, value in self._doubts if isinstance(value, Fault)]
        opens_with_fault = isinstance(self._doubts[0][1], Fault)
        if not opens_with_fault:
            yield Foreign(lookalikes.of_json(self._doubts[0][1]), is_sound=not faults)
        elif (kind := lookalikes.of_bytes(self._head)) or any(fault.is_stray for _, fault in faults[:2]):
            yield Foreign(kind or "plain text", is_sound=False)
        else:
            yield from (Unreadable(place, fault.cause) for place, fault in faults)
