"""OTLP requests in JSON: as specified, as other tools write them, and as Tempo's downloads."""

from __future__ import annotations

import base64
import math
from collections.abc import Sequence
from typing import Any

import msgspec

from otel_runtree.model.jsontext import Row, first, mend_surrogates
from otel_runtree.model.span import Attributes, Link, Span, Unreadable
from otel_runtree.otlp import span_rows, strict_json
from otel_runtree.otlp.decoded import Decoded
from otel_runtree.otlp.fields import any_id, as_list, normalised, otlp_id
from otel_runtree.otlp.grouping import by_origin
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

    Protobuf's `json_format` is not used because it takes six times as long, and writes ids in base64.
    """
    resources = [
        _without_defaults(
            resource={"attributes": _pairs(scopes[0][0].origin.resource)},
            scopeSpans=[_scope(group) for group in scopes],
            schemaUrl=scopes[0][0].origin.resource_schema_url,
        )
        for scopes in by_origin(spans)
    ]
    return msgspec.json.encode({"resourceSpans": resources})


def _without_defaults(**fields: Any) -> Row:
    return {key: mend_surrogates(value) if isinstance(value, str) else value for key, value in fields.items() if value}


def _scope(spans: list[Span]) -> Row:
    origin = spans[0].origin
    attributes = _pairs(origin.scope_attributes)
    scope = _without_defaults(name=origin.scope_name, version=origin.scope_version, attributes=attributes)
    return _without_defaults(scope=scope, spans=[_span(span) for span in spans], schemaUrl=origin.scope_schema_url)


def _span(span: Span) -> Row:
    return _link(span) | _without_defaults(
        parentSpanId=span.parent_id,
        name=span.name,
        kind=span.kind,
        startTimeUnixNano=str(span.start_ns),
        endTimeUnixNano=span.end_ns and str(span.end_ns),
        status=_without_defaults(code=span.status, message=span.status_message),
        events=[
            _without_defaults(name=event.name, timeUnixNano=str(event.time_ns), attributes=_pairs(event.attributes))
            for event in span.events
        ],
        links=[_link(link) for link in span.links],
        droppedAttributesCount=span.dropped_attributes,
        droppedEventsCount=span.dropped_events,
        droppedLinksCount=span.dropped_links,
    )


def _link(link: Link | Span) -> Row:
    return _without_defaults(
        traceId=link.trace_id,
        spanId=link.span_id,
        traceState=link.trace_state,
        flags=link.flags,
        attributes=_pairs(link.attributes),
    )


def _pairs(attributes: Attributes) -> list[Row]:
    return [{"key": mend_surrogates(str(key)), "value": _value(value)} for key, value in attributes.items()]


def _value(value: Any) -> Row:
    match value:
        case str():
            return {"stringValue": mend_surrogates(value)}
        case bool():
            return {"boolValue": value}
        case int() if -(2**63) <= value < 2**63:
            return {"intValue": str(value)}
        case float():
            return {"doubleValue": value if math.isfinite(value) else _NOT_FINITE[str(value)]}
        case bytes():
            return {"bytesValue": base64.b64encode(value).decode()}
        case list() | tuple():
            return {"arrayValue": {"values": [_value(element) for element in value]}}
        case dict():
            return {"kvlistValue": {"values": _pairs(value)}}
    return {} if value is None else {"stringValue": str(value)}
