"""Binary OTLP files: requests one after another, or each after its length, as the Collector writes them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from google.protobuf.message import DecodeError

from otel_runtree.model.span import Unreadable
from otel_runtree.otlp import json_values, otlp_proto, strict_json
from otel_runtree.otlp.decoded import Decoded
from otel_runtree.otlp.proto_schema import parser
from otel_runtree.sources.files.documents import DocumentReader
from otel_runtree.sources.files.results import Batch, FileResult
from otel_runtree.sources.streams import MAX_PIECE_BYTES, TOO_LARGE, Content

# This reads only the times of a request's records, which tell spans from logs.
_parse_times = parser("AnyRequest")

_RESOURCE_TAG = b"\n"
_LENGTH_BYTES = 4
# A resource's tag and its length, and then the tag of its first field.
_UNFRAMED = re.compile(rb"\n[\x80-\xff]{0,4}[\x00-\x7f][\n\x12]")
_NOT_IN_TEXT = re.compile(rb"[\x00-\x08\x0e-\x19]")
# A length of four bytes, and then the start of protobuf, JSON or zstd.
_FRAMED = re.compile(rb"[\x00-\x08].{3}(?:\n|\{\"|\x28\xb5\x2f\xfd)", re.DOTALL)
_CUT_SHORT = "the request that starts here is cut short"


def recognises(head: bytes) -> bool:
    """True for binary OTLP. An unframed request begins with a newline byte, so it must also have a control byte."""
    return bool(_FRAMED.match(head) or (_UNFRAMED.match(head) and _NOT_IN_TEXT.search(head)))


def read(name: str, content: Content, documents: DocumentReader) -> Iterator[FileResult]:
    is_framed = bool(_FRAMED.match(content.head))
    offset = 0
    try:
        for request in (_frames if is_framed else _unframed_requests)(content.stream):
            place = f"{name}, byte {offset}"
            offset += len(request) + _LENGTH_BYTES * is_framed
            try:
                body = request if request.startswith(_RESOURCE_TAG) else Content([request]).read_whole()
                yield Batch(place, len(body), _json(body, documents) if body.startswith(b"{") else _protobuf(body))
            except ValueError as error:
                yield Unreadable(place, str(error))
    except ValueError as error:
        yield Unreadable(f"{name}, byte {offset}", str(error))


def _unframed_requests(stream: IO[bytes]) -> Iterator[bytes]:
    """One request for each resource, so that a large file is never read whole. Raises ValueError at damage."""
    while header := stream.read(1):
        if header != _RESOURCE_TAG:
            raise ValueError("this is not the start of an OTLP protobuf request")
        size = 0
        # The length is a protobuf varint of seven bits a byte. Six bytes are more than any allowed size needs.
        for shift in range(0, 42, 7):
            if not (byte := stream.read(1)):
                raise ValueError(_CUT_SHORT)
            header += byte
            size |= (byte[0] & 0x7F) << shift
            if byte[0] < 0x80:
                break
        yield header + _read_exactly(stream, size)


def _frames(stream: IO[bytes]) -> Iterator[bytes]:
    """Each frame's content: protobuf or JSON, perhaps compressed. Raises ValueError at damage."""
    while header := stream.read(_LENGTH_BYTES):
        if len(header) < _LENGTH_BYTES:
            raise ValueError(_CUT_SHORT)
        yield _read_exactly(stream, int.from_bytes(header))


def _read_exactly(stream: IO[bytes], size: int) -> bytes:
    if size > MAX_PIECE_BYTES:
        raise ValueError(TOO_LARGE)
    if len(body := stream.read(size)) < size:
        raise ValueError(_CUT_SHORT)
    return body


def _json(request: bytes, documents: DocumentReader) -> Decoded:
    if decoded := strict_json.decode(request):
        return decoded
    if not documents.read(json_values.parse(request), decoded := Decoded()):
        raise ValueError("this is not an OTLP request")
    return decoded


def _protobuf(request: bytes) -> Decoded:
    """Decode spans or logs. A request does not name its signal, but each keeps its ids and times in other fields."""
    with suppress(ValueError):
        if (spans := otlp_proto.decode_traces(request)).records:
            return spans
    try:
        records = [
            record for group in _parse_times(request).resources for scope in group.scopes for record in scope.records
        ]
    except DecodeError:
        raise ValueError("this protobuf request is damaged") from None
    if not records or any(record.span_start for record in records):
        return otlp_proto.decode_traces(request)
    logs = otlp_proto.decode_logs(request)
    is_logs = logs.records or any(record.log_time or record.log_observed for record in records)
    return logs if is_logs else Decoded(other_signals=1)
