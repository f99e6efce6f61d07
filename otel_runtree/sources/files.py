"""Everything in one file, in whichever of our formats it is."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import Any, TypeAlias

from msgspec import Struct

from otel_runtree.sources import items, json_values, large_requests, lookalikes, otlp_exact, proto_files, transcripts
from otel_runtree.sources.decoded import Decoded
from otel_runtree.sources.documents import Documents, Found
from otel_runtree.sources.json_values import MAX_PIECE_BYTES, TOO_LARGE, Fault
from otel_runtree.sources.streams import Content
from otel_runtree.span import Unreadable

_TRANSCRIPT_LINES = 20
_MAX_DOUBTS = 10_000
_CONSOLE_SPAN = re.compile(rb'\{\r?\n {4}"name": .*\n {4}"context": ')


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


def read_file(name: str, content: Content) -> Iterator[Finding]:
    if kind := lookalikes.of_signature(content.head):
        yield Foreign(kind, is_sound=False)
    elif proto_files.is_framed(content.head):
        yield from _read_binary(name, proto_files.frames(content.stream), is_framed=True)
    elif proto_files.is_bare(content.head):
        yield from _read_binary(name, proto_files.bare_requests(content.stream), is_framed=False)
    else:
        yield from _JsonFile(name, content).read()
    if content.fault:
        yield Unreadable(name, content.fault)


def _read_binary(name: str, requests: Iterator[bytes], *, is_framed: bool) -> Iterator[Finding]:
    offset = 0
    try:
        for request in requests:
            place = f"{name}, byte {offset}"
            offset += len(request) + 4 * is_framed
            try:
                body = request if request.startswith(b"\n") else _unpacked(request)
                yield Batch(place, len(body), _request(body))
            except ValueError as error:
                yield Unreadable(place, str(error))
    except ValueError as error:
        yield Unreadable(f"{name}, byte {offset}", str(error))


def _unpacked(frame: bytes) -> bytes:
    content = Content([frame])
    body = bytearray()
    while len(body) <= MAX_PIECE_BYTES and (chunk := content.stream.read(2**20)):
        body += chunk
    if content.fault or len(body) > MAX_PIECE_BYTES:
        raise ValueError(content.fault or TOO_LARGE)
    return bytes(body)


def _request(body: bytes) -> Decoded:
    if not body.startswith(b"{"):
        return proto_files.decode(body) or Found(other_signals=1)
    if decoded := otlp_exact.decode(body):
        return decoded
    if not Documents().read(json_values.parse(body), found := Found()):
        raise ValueError("this is not an OTLP request")
    return found


class _JsonFile:
    """Holds its complaints back until the file proves to be ours, so that one of another kind gets a single message."""

    def __init__(self, name: str, content: Content) -> None:
        self._name, self._head = name, content.head
        self._pieces = json_values.pieces(content.stream)
        self._documents = Documents()
        self._is_ours = self._is_console_output = False
        self._doubts: list[tuple[str, Any]] = []

    def read(self) -> Iterator[Finding]:
        opening: list[bytes | bytearray] = []
        for line, piece in self._pieces:
            place = f"{self._name}:{line}"
            if piece is None:
                yield Unreadable(place, TOO_LARGE)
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
            self._documents.finish(found := Found())
            yield Batch(self._name, 0, found)
        elif self._doubts:
            yield from self._verdict()

    def _is_hopeless(self) -> bool:
        return not self._is_ours and len(self._doubts) > _MAX_DOUBTS

    def _read_piece(self, piece: bytes | bytearray, line: int, place: str, may_cut: bool = True) -> Iterator[Finding]:
        if may_cut and (parts := large_requests.parts(piece)):
            for part in parts:
                yield from self._read_piece(part, line, place, may_cut=False)
        elif (decoded := otlp_exact.decode(piece)) and (decoded.records or decoded.untraced):
            self._is_ours = True
            yield Batch(place, len(piece), decoded)
        elif item := items.read_own_line(piece):
            self._is_ours = True
            yield Batch(place, len(piece), Found(items=[item]))
        elif elements := json_values.elements(piece):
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
            if not self._documents.read(value, found := Found()):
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
