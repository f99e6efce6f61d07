"""Cuts one OTLP request into small ones, and refuses one that holds too much, before any of it is decoded.

Decoded records take more memory than their request: five times as much for text that has one emoji in it, and a hundred
times for empty spans. The sidecar decodes one small piece at a time, so that its memory does not grow with the request.

Each piece is a valid request, which repeats the resource and the scope of its records. For example, one resource with
5,000 small spans becomes a request of 4,096 spans and another of 904.
"""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import IO, TypeAlias, TypeVar

import msgspec
from msgspec import Raw, Struct

T = TypeVar("T")
# Where a protobuf field starts and ends, with its tag.
_Extent: TypeAlias = tuple[int, int]

# A piece ends at this many bytes or records. One record is never cut. The sidecar stores a piece whole, so an item can
# exceed `max_spans` or `max_trace_mb` by one piece.
_PIECE_BYTES, _PIECE_RECORDS = 512 << 10, 4096
# Cutting JSON takes another pass over it, which pays only for a large request.
_WHOLE_JSON_BYTES = 2 << 20
# A decoded value takes up to 200 bytes, however short it was. An attribute counts as about four values.
_MAX_VALUES_IN_PIECE, _MAX_VALUES_IN_JSON = 600_000, 3_000_000
# Every record is stored with a copy of its resource and scope, and these copies may add up to this many bytes.
_MAX_REPEATED_BYTES = 1 << 30
# This bounds the work on a request that is all empty groups. A record with its own resource and scope has 7 fields.
_FIELDS_PER_RECORD = 8

# These are from protobuf's wire format, in which a tag is a field's number times eight plus its wire type.
_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_LONGEST_TAG_AND_LENGTH = 20
_RESOURCES_TAG, _CHILDREN_TAG = 0x0A, 0x12
_TEXT_ATTRIBUTE_TAGS = 0x0A, 0x12, 0x0A
NOT_PROTOBUF = "not a whole OTLP protobuf request"
# For each message, its fields that are messages themselves.
_NESTING = {
    "spans": {1: "resource_spans"},
    "resource_spans": {1: "resource", 2: "scope_spans"},
    "scope_spans": {1: "scope", 2: "span"},
    "span": {9: "pair", 11: "event", 13: "link"},
    "logs": {1: "resource_logs"},
    "resource_logs": {1: "resource", 2: "scope_logs"},
    "scope_logs": {1: "scope", 2: "log"},
    "log": {5: "value", 6: "pair"},
    "resource": {1: "pair"},
    "scope": {3: "pair"},
    "event": {3: "pair"},
    "link": {4: "pair"},
    "pair": {2: "value"},
    "value": {5: "array", 6: "map"},
    "array": {1: "value"},
    "map": {1: "pair"},
}


class RequestTooLarge(ValueError):
    """The request is past a limit, which the message names."""


def too_many_records(limit: int) -> RequestTooLarge:
    return RequestTooLarge(f"a request may hold {limit:,} spans or log records (max_request_spans)")


class _Group(Struct):
    """The records of one scope, and the other fields of that scope and of its resource."""

    resource: list[_Extent]
    scope: list[_Extent]
    records: list[_Extent]


def protobuf_pieces(body: IO[bytes], signal: str, max_records: int) -> Iterator[bytes]:
    """Requests that together hold the records of `body`. `signal` is `spans` or `logs`. Raises ValueError."""
    size = body.seek(0, io.SEEK_END)
    groups = _groups(body, size, max_records)
    sizes = [sum(end - start for start, end in chain(group.resource, group.scope)) for group in groups]
    _check_repeats(sum(header * len(group.records) for group, header in zip(groups, sizes, strict=True)))
    sized_records = (
        ((group, record), header + record[1] - record[0])
        for group, header in zip(groups, sizes, strict=True)
        for record in group.records
    )
    for batch in _batches(sized_records):
        piece_groups: list[_Group] = []
        for group, record in batch:
            if not piece_groups or piece_groups[-1].scope is not group.scope:
                piece_groups.append(_Group(group.resource, group.scope, []))
            piece_groups[-1].records.append(record)
        # The piece is not kept in a variable, so that its memory is freed as soon as the decoder has parsed it.
        yield _check_protobuf_values(
            b"".join([part for group in piece_groups for part in _resource_field(body, group)]), signal
        )


def _groups(body: IO[bytes], size: int, max_records: int) -> list[_Group]:
    fields_left, records_left = max_records * _FIELDS_PER_RECORD, max_records

    def children(start: int, end: int, wanted: int, others: list[_Extent]) -> Iterator[tuple[int, int, int]]:
        nonlocal fields_left
        for tag, field_start, payload, field_end in _fields(body, start, end):
            if (fields_left := fields_left - 1) < 0:
                raise too_many_records(max_records)
            if tag == wanted:
                yield field_start, payload, field_end
            else:
                others.append((field_start, field_end))

    groups = []
    for _, resource_start, resource_end in children(0, size, _RESOURCES_TAG, []):
        resource: list[_Extent] = []
        for _, scope_start, scope_end in children(resource_start, resource_end, _CHILDREN_TAG, resource):
            group = _Group(resource, [], [])
            for start, _, end in children(scope_start, scope_end, _CHILDREN_TAG, group.scope):
                if (records_left := records_left - 1) < 0:
                    raise too_many_records(max_records)
                group.records.append((start, end))
            if group.records:
                groups.append(group)
    return groups


def _fields(body: IO[bytes], start: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """The tag of each field of a message, where the field starts, where its payload starts, and where it ends."""
    while start < end:
        body.seek(start)
        head = body.read(_LONGEST_TAG_AND_LENGTH)
        tag, used = _varint(head, 0)
        wire_type, length = tag & 7, 0
        if wire_type == _LENGTH_DELIMITED:
            length, used = _varint(head, used)
        elif wire_type == _VARINT:
            used = _varint(head, used)[1]
        else:
            length = _FIXED_SIZES.get(wire_type, end)
        if tag < 8 or (field_end := start + used + length) > end:
            raise ValueError(NOT_PROTOBUF)
        yield tag, start, start + used, field_end
        start = field_end


def text_attribute(pair: bytes) -> tuple[str, str] | None:
    """The key and value of an encoded attribute that is plain text, read without the two copies that parsing makes."""
    body, view = io.BytesIO(pair), memoryview(pair)
    with suppress(ValueError):
        (key_tag, _, key_start, key_end), (value_tag, _, start, end) = islice(_fields(body, 0, len(pair)), 3)
        ((text_tag, _, start, end),) = islice(_fields(body, start, end), 2)
        if (key_tag, value_tag, text_tag) == _TEXT_ATTRIBUTE_TAGS:
            return str(view[key_start:key_end], "utf-8", "replace"), str(view[start:end], "utf-8", "replace")
    return None


def _varint(head: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    for byte in head[at:]:
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
        shift += 7
    raise ValueError(NOT_PROTOBUF)


def _resource_field(body: IO[bytes], group: _Group) -> list[bytes]:
    scope = _field(_CHILDREN_TAG, _read(body, group.scope + group.records))
    return _field(_RESOURCES_TAG, _read(body, group.resource) + scope)


def _read(body: IO[bytes], extents: list[_Extent]) -> list[bytes]:
    parts = []
    for start, end in extents:
        body.seek(start)
        parts.append(body.read(end - start))
    return parts


def _field(tag: int, parts: list[bytes]) -> list[bytes]:
    head, length = bytearray([tag]), sum(map(len, parts))
    while length >= 0x80:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    head.append(length)
    return [bytes(head), *parts]


def _check_protobuf_values(piece: bytes, signal: str) -> bytes:
    """Return the piece, or raise if it has too many values. A value takes two bytes or more, so small pieces pass."""
    messages = [(signal, 0, len(piece))] if len(piece) > 2 * _MAX_VALUES_IN_PIECE else []
    body, values = io.BytesIO(piece), 0
    while messages and values <= _MAX_VALUES_IN_PIECE:
        name, start, end = messages.pop()
        with suppress(ValueError):  # The decoder deals with a damaged attribute.
            for tag, _, payload, field_end in _fields(body, start, end):
                if (values := values + 1) > _MAX_VALUES_IN_PIECE:
                    break
                if tag & 7 == _LENGTH_DELIMITED and (inner := _NESTING[name].get(tag >> 3)):
                    messages.append((inner, payload, field_end))
    if values > _MAX_VALUES_IN_PIECE:
        raise RequestTooLarge(f"one span or log record may hold {_MAX_VALUES_IN_PIECE:,} values")
    return piece


class _JsonMessage(Struct, rename="camel", forbid_unknown_fields=True, omit_defaults=True):
    pass


class _JsonScope(_JsonMessage):
    scope: Raw = Raw(b"{}")
    spans: list[Raw] = []
    log_records: list[Raw] = []
    schema_url: str = ""


class _JsonResource(_JsonMessage):
    resource: Raw = Raw(b"{}")
    scope_spans: list[_JsonScope] = []
    scope_logs: list[_JsonScope] = []
    schema_url: str = ""


class _JsonRequest(_JsonMessage):
    resource_spans: list[_JsonResource] = []
    resource_logs: list[_JsonResource] = []


def json_pieces(body: IO[bytes], signal: str, max_records: int) -> Iterator[bytes]:
    """Like `protobuf_pieces`. A request whose outer keys are not those of the specification stays whole."""
    body.seek(0)
    text, request = body.read(), None
    if len(text) > _WHOLE_JSON_BYTES:
        _check_json_values(text, _MAX_VALUES_IN_JSON, "a JSON request")
        with suppress(ValueError, RecursionError):
            request = msgspec.json.decode(text, type=_JsonRequest)
    if request is None:
        yield _check_json_values(text, _MAX_VALUES_IN_PIECE, "a JSON request of this shape")
        return
    groups = [
        (resource, scope, len(resource.resource) + len(scope.scope))
        for resource in request.resource_spans + request.resource_logs
        for scope in resource.scope_spans + resource.scope_logs
    ]
    if sum(len(scope.spans) + len(scope.log_records) for _, scope, _ in groups) > max_records:
        raise too_many_records(max_records)
    _check_repeats(sum(header * (len(scope.spans) + len(scope.log_records)) for _, scope, header in groups))
    for resource, scope, header in groups:
        for field, records in (("spans", scope.spans), ("log_records", scope.log_records)):
            for batch in _batches((record, header + len(record)) for record in records):
                scope_with_batch = msgspec.structs.replace(scope, **{"spans": [], "log_records": [], field: batch})
                # The decoders take log records under the keys of spans too.
                piece = _JsonRequest([_JsonResource(resource.resource, [scope_with_batch], [], resource.schema_url)])
                yield _check_json_values(msgspec.json.encode(piece), _MAX_VALUES_IN_PIECE, "one span or log record")


def _check_json_values(text: bytes, limit: int, what: str) -> bytes:
    """Return the text, or raise if it has too many values, counting the commas and brackets outside its strings."""
    if len(text) <= 2 * limit or _separators(text) <= limit:
        return text
    values, is_in_string, left_over = 0, False, b""
    for start in range(0, len(text), _PIECE_BYTES):
        window = (left_over + text[start : start + _PIECE_BYTES]).replace(b"\\\\", b"").replace(b'\\"', b"")
        left_over = b"\\" if window.endswith(b"\\") else b""
        parts = window.split(b'"')
        values += _separators(b"".join(parts[is_in_string::2]))
        is_in_string ^= len(parts) % 2 == 0
        if values > limit:
            raise RequestTooLarge(f"{what} may hold {limit:,} values")
    return text


def _separators(text: bytes) -> int:
    return text.count(b",") + text.count(b"{") + text.count(b"[")


def _check_repeats(size: int) -> None:
    if size > _MAX_REPEATED_BYTES:
        raise RequestTooLarge(
            f"a request's resources, counted once for each record, may hold {_MAX_REPEATED_BYTES >> 20} MiB"
        )


def _batches(sized_records: Iterator[tuple[T, int]]) -> Iterator[list[T]]:
    batch: list[T] = []
    total = 0
    for record, size in sized_records:
        if batch and (total + size > _PIECE_BYTES or len(batch) >= _PIECE_RECORDS):
            yield batch
            batch, total = [], 0
        batch.append(record)
        total += size
    if batch:
        yield batch
