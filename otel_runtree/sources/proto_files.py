"""Binary OTLP files: requests one after another, or each after its length, as the Collector writes them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from google.protobuf.message import DecodeError

from otel_runtree.sources import otlp_proto
from otel_runtree.sources.decoded import Decoded
from otel_runtree.sources.json_values import MAX_PIECE_BYTES, TOO_LARGE
from otel_runtree.sources.otlp_wire import parser

_times = parser("AnyRequest")

_RESOURCE_TAG = b"\n"
_BARE = re.compile(rb"\n[\x80-\xff]{0,4}[\x00-\x7f][\n\x12]")
_NOT_IN_TEXT = re.compile(rb"[\x00-\x08\x0e-\x19]")
_FRAMED = re.compile(rb"[\x00-\x08].{3}(?:\n|\{\"|\x28\xb5\x2f\xfd)", re.DOTALL)
_CUT_SHORT = "the request that starts here is cut short"


def is_bare(head: bytes) -> bool:
    """A request begins with the byte that is also a line end, so the rest must tell it from text."""
    return bool(_BARE.match(head) and _NOT_IN_TEXT.search(head))


def is_framed(head: bytes) -> bool:
    return bool(_FRAMED.match(head))


def bare_requests(stream: IO[bytes]) -> Iterator[bytes]:
    """One request for each resource, so that a large file is never read whole. Raises ValueError at damage."""
    while header := stream.read(1):
        if header != _RESOURCE_TAG:
            raise ValueError("this is not the start of an OTLP protobuf request")
        size = 0
        for shift in range(0, 42, 7):
            if not (byte := stream.read(1)):
                raise ValueError(_CUT_SHORT)
            header += byte
            size |= (byte[0] & 0x7F) << shift
            if byte[0] < 0x80:
                break
        yield header + _exactly(stream, size)


def frames(stream: IO[bytes]) -> Iterator[bytes]:
    """Each frame's content: protobuf or JSON, perhaps compressed. Raises ValueError at damage."""
    while header := stream.read(4):
        if len(header) < 4:
            raise ValueError(_CUT_SHORT)
        yield _exactly(stream, int.from_bytes(header))


def _exactly(stream: IO[bytes], size: int) -> bytes:
    if size > MAX_PIECE_BYTES:
        raise ValueError(TOO_LARGE)
    if len(body := stream.read(size)) < size:
        raise ValueError(_CUT_SHORT)
    return body


def decode(request: bytes) -> Decoded | None:
    """Spans or log records, or None for another signal. Raises ValueError for a damaged request.

    Nothing in a request names its signal, but each keeps its ids and times in other fields.
    """
    with suppress(ValueError):
        if (spans := otlp_proto.decode_traces(request)).records:
            return spans
    try:
        records = [record for group in _times(request).resources for scope in group.scopes for record in scope.records]
    except DecodeError:
        raise ValueError("this protobuf request is damaged") from None
    if not records or any(record.span_start for record in records):
        return otlp_proto.decode_traces(request)
    logs = otlp_proto.decode_logs(request)
    return logs if logs.records or any(record.log_time or record.log_observed for record in records) else None
