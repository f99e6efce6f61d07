"""OTLP requests in JSON: as specified, as other tools write them, and as Tempo's downloads."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import msgspec

from otel_runtree.model.jsontext import Row, first
from otel_runtree.model.span import LogRecord, Span, Unreadable
from otel_runtree.otlp import span_rows, strict_json
from otel_runtree.otlp.decoded import Decoded
from otel_runtree.otlp.encoding import logs_request, traces_request
from otel_runtree.otlp.fields import any_id, as_list, normalised, otlp_id
from otel_runtree.otlp.json_values import parse

REQUEST_KEYS = ("resourcespans", "resourcelogs", "batches")
SCOPE_KEYS = ("scopespans", "instrumentationlibraryspans", "scopelogs", "instrumentationlibrarylogs")
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def decode_traces(body: bytes) -> Decoded:
    """Read a request, or raise ValueError."""
    return strict_json.decode(body) or read_request(normalised(parse(body)), Decoded())


# A JSON request's own keys say whether it holds spans or logs, so one decoder serves both.
decode_logs = decode_traces


def read_request(request: Row, decoded: Decoded) -> Decoded:
    """Add a parsed request, whose keys have been normalised, to `decoded`."""
    for key in REQUEST_KEYS:
        # Only Tempo writes `batches`, and it drops an id's leading zeros, which `otlp_id` would refuse.
        read_id = any_id if key == "batches" else otlp_id
        for resource in _objects(as_list(request.get(key)), decoded):
            for scope in _objects(first(resource, *SCOPE_KEYS), decoded):
                instrumentation = first(scope, "scope", "instrumentationlibrary")
                urls = resource.get("schemaurl"), scope.get("schemaurl")
                origin = span_rows.origin_of(resource.get("resource"), instrumentation, *urls)
                for span in _elements(scope.get("spans"), decoded):
                    span_rows.add_span(span, origin, decoded, read_id)
                for log in _elements(scope.get("logrecords"), decoded):
                    span_rows.add_log(log, origin, decoded, read_id)
    return decoded


def _elements(value: Any, decoded: Decoded) -> list[Any]:
    try:
        return as_list(value)
    except ValueError as error:
        decoded.rejected.append(Unreadable("a group of records", str(error)))
        return []


def _objects(value: Any, decoded: Decoded) -> list[Row]:
    elements = _elements(value, decoded)
    objects = [normalised(element) for element in elements if isinstance(element, dict)]
    decoded.rejected += [Unreadable("a group of records", "it is not an object")] * (len(elements) - len(objects))
    return objects


def encode_traces(spans: Sequence[Span]) -> bytes:
    """Write an ExportTraceServiceRequest, with hex ids and numeric enums as the specification asks.

    Protobuf's `json_format` is not used because it writes ids in base64, and is much slower.
    """
    return msgspec.json.encode(_as_json(traces_request(spans)))


def encode_logs(logs: Sequence[LogRecord]) -> bytes:
    """Write an ExportLogsServiceRequest."""
    return msgspec.json.encode(_as_json(logs_request(logs)))


def _as_json(message: Row) -> Row:
    row: Row = {}
    for field, value in message.items():
        if isinstance(value, dict):
            value = _as_json(value)
        elif isinstance(value, list):
            value = [_as_json(element) for element in value]
        elif field.endswith("_id"):
            value = value.hex()
        elif field.endswith(("_unix_nano", "int_value")):
            value = str(value)  # OTLP writes 64-bit integers as text, since JavaScript would round them.
        elif isinstance(value, float):
            value = _NOT_FINITE.get(str(value), value)
        row[_camel_case(field)] = value
    return row


@cache
def _camel_case(field: str) -> str:
    head, *words = field.split("_")
    return head + "".join(map(str.title, words))
