"""The JSON that Jaeger's UI downloads."""

from __future__ import annotations

from typing import Any

from otel_runtree.model.jsontext import Row, first
from otel_runtree.otlp import span_rows
from otel_runtree.otlp.decoded import Decoded
from otel_runtree.otlp.fields import any_id, as_list, objects_in

# What OpenTelemetry's mapping to Jaeger keeps in tags.
_FIELD_TAGS = {
    "span.kind": "kind",
    "otel.status_code": "status_code",
    "otel.status_description": "status_message",
    "otel.scope.name": "scope_name",
    "otel.scope.version": "scope_version",
    "otel.library.name": "scope_name",
    "otel.library.version": "scope_version",
    "otel.dropped_attributes_count": "dropped_attributes_count",
    "otel.dropped_events_count": "dropped_events_count",
    "otel.dropped_links_count": "dropped_links_count",
    "w3c.tracestate": "trace_state",
}


def read_trace(trace: Row, decoded: Decoded) -> None:
    """Read one element of `data`, whose keys have been normalised."""
    processes = trace["processes"] if isinstance(trace.get("processes"), dict) else {}
    for span in as_list(trace.get("spans")):
        row = _flat(span, processes) if isinstance(span, dict) else span
        span_rows.add_span(row, None, decoded, any_id, trace.get("traceid"))


def _flat(span: Row, processes: Row) -> Row:
    """The span as a row of a flat list."""
    tags = _tags(span.get("tags"))
    row = {field: tags.pop(tag) for tag, field in _FIELD_TAGS.items() if tag in tags}
    if tags.get("error") in (True, "true"):
        row["status_code"] = "error"
        del tags["error"]
    references = objects_in(span.get("references"))
    in_trace = [reference for reference in references if reference.get("traceID") in (span.get("traceID"), None)]
    parent = min(in_trace, key=lambda reference: reference.get("refType") != "CHILD_OF", default={})
    process = span.get("process") or processes.get(str(span.get("processID")))
    process = process if isinstance(process, dict) else {}
    return row | {
        **{key: span.get(key) for key in ("traceID", "spanID", "operationName")},
        "parent_id": parent.get("spanID") or span.get("parentSpanID"),
        "start_time_us": span.get("startTime"),
        "duration_us": span.get("duration"),
        "attributes": tags,
        "events": [_event(log) for log in objects_in(span.get("logs"))],
        "links": [reference for reference in references if reference is not parent],
        "service_name": process.get("serviceName"),
        "resource_attributes": _tags(process.get("tags")),
    }


def _event(log: Row) -> Row:
    attributes = _tags(log.get("fields"))
    name = attributes.pop("event", None) or first(attributes, "message")
    return {"name": name, "time_us": log.get("timestamp"), "attributes": attributes}


def _tags(tags: Any) -> Row:
    return {tag["key"]: tag.get("value") for tag in objects_in(tags) if isinstance(tag.get("key"), str)}
