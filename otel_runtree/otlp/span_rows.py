"""A span or a log record from a JSON object, however its keys are spelled.

This reads OTLP JSON that breaks the specification, the console exporter's output and flat span lists. A field that
cannot be read is left out and noted on the span; only a span without its ids is rejected.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias, TypeVar

from otel_runtree.model.jsontext import Row, describe, first, number
from otel_runtree.model.span import (
    NO_ORIGIN,
    SOURCE_SPAN_ID,
    SOURCE_TRACE_ID,
    Attributes,
    Event,
    Link,
    LogRecord,
    Origin,
    Span,
    Unreadable,
)
from otel_runtree.otlp import fields
from otel_runtree.otlp.decoded import MAX_NAME_IN_MESSAGE, Decoded, log_trace_id
from otel_runtree.otlp.fields import SPAN_DIGITS, TRACE_DIGITS, as_list, as_object, normalised, text

T = TypeVar("T")
IdReader: TypeAlias = Callable[[Any, int], str | None]

_KINDS = {"unspecified": 0, "internal": 1, "server": 2, "client": 3, "producer": 4, "consumer": 5}
_STATUSES = {"unset": 0, "ok": 1, "success": 1, "error": 2, "failed": 2, "failure": 2}
_UNITS = {"unixnano": 1, "nano": 1, "ns": 1, "us": 10**3, "ms": 10**6, "": None}
# The Collector's ClickHouse exporter writes these, with the duration in nanoseconds.
_CLICKHOUSE_COLUMNS = {"Timestamp", "Duration", "SpanName"}
# Tables of spans, such as Phoenix's, have a column for each attribute, and nest OpenInference's dotted keys.
_OPENINFERENCE_KIND = "openinference.span.kind"
_COLUMN = "attributes."
_NAMESPACES = frozenset(
    ("openinference", "llm", "input", "output", "tool", "agent", "retrieval", "embedding", "session", "user", "tag")
) | {"annotations", "evaluations", "trace"}
# These attributes hold the application's own JSON, whose keys are not attribute names, so they are not flattened.
_JSON_SUFFIXES = (".value", ".arguments", "document.metadata", "parameters", ".json_schema", ".variables")
_JSON_KEYS = re.compile(r"metadata$|gen_ai\.(input|output|tool|retrieval)\.(?!call$)|gen_ai\.system_instructions")


def _with_units(*names: str) -> dict[str, int | None]:
    """Each key that may hold a time, with the nanoseconds per unit that its ending names."""
    return {name + ending: unit for name in names for ending, unit in _UNITS.items()}


_STARTS = _with_units("starttime", "start", "startedat", "timestamp")
_ENDS = _with_units("endtime", "end", "endedat")
_DURATIONS = _with_units("duration")
_EVENT_TIMES = _with_units("time", "timestamp")
_OBSERVED = _with_units("observedtime", "observedtimestamp")


def add_span(raw: Any, origin: Origin | None, decoded: Decoded, read_id: IdReader, trace_id: Any = None) -> Span | None:
    """Add one span to `decoded`, as a record or a rejection.

    Without `origin`, the resource and scope are read from the row. `trace_id` is used if the span names no trace.
    """
    place, valid_trace_id = "a span", None
    try:
        row = normalised(raw)
        if isinstance(name := first(row, "name", "spanname", "operationname"), str):
            place = f"span {name[:MAX_NAME_IN_MESSAGE]!r}"
        trace_id, given_span_id = _id_field(row, "traceid") or trace_id, _id_field(row, "spanid") or row.get("id")
        valid_trace_id = _required(trace_id, "trace", TRACE_DIGITS, read_id)
        span_id = _required(given_span_id, "span", SPAN_DIGITS, read_id)
    except ValueError as error:
        decoded.rejected.append(Unreadable(place, str(error), valid_trace_id))
        return None
    problems: list[str] = []

    def read(what: str, default: T, reader: Callable[..., T], *arguments: Any) -> T:
        try:
            return reader(*arguments)
        except ValueError as error:
            problems.append(f"{what} could not be read: {error}")
            return default

    if origin is None and raw.keys() >= _CLICKHOUSE_COLUMNS:
        # A backend may add its own `startTime` and `duration` to these, in units that it does not name.
        row |= {"starttime": raw["Timestamp"], "durationns": raw["Duration"]}
    start = read("the start time", None, _time, row, _STARTS)
    if origin is None and row.keys().isdisjoint(_STARTS) and not row.keys().isdisjoint(_ENDS):
        # OTLP leaves out a start time of zero. In any other format, a missing start time is damage.
        problems.append("it has no start time")
        start = None
    end = read("the end time", start or 0, _end, row, start or 0)
    status, message = read("the status", (0, ""), _status, row)
    parent = first(row, "parentspanid", "parentid") or as_object(row.get("parentspancontext")).get("spanId")
    empty: list[Any] = []
    raw_events, raw_links = (read(f"the {key}", empty, as_list, row.get(key)) for key in ("events", "links"))
    events = [read("an event", None, _event, event, problems) for event in raw_events]
    links = [read("a link", None, _link, link, read_id, problems) for link in raw_links]
    attributes: Attributes = read("the attributes", {}, _span_attributes, raw, row, problems)
    if fields.is_replaced(trace_id, valid_trace_id) or fields.is_replaced(given_span_id, span_id):
        attributes |= {SOURCE_TRACE_ID: fields.id_text(trace_id), SOURCE_SPAN_ID: fields.id_text(given_span_id)}
    span = Span(
        trace_id=valid_trace_id,
        span_id=span_id,
        parent_id=read("the parent's id", None, read_id, parent, SPAN_DIGITS),
        name=read("the name", "", text, name),
        start_ns=read("the end time", 0, _time, row, _ENDS) if start is None else start,
        end_ns=end or None,
        attributes=attributes if origin else _flattened(attributes),
        events=[event for event in events if event] or (),
        status=status,
        status_message=message,
        kind=_kind(row),
        flags=read("the flags", 0, fields.count, row.get("flags")),
        origin=origin or read("the resource", NO_ORIGIN, _origin_in_row, row),
        links=[link for link in links if link] or (),
        trace_state=read("the trace state", "", text, row.get("tracestate")),
        dropped_attributes=read("a count", 0, fields.count, row.get("droppedattributescount")),
        dropped_events=read("a count", 0, fields.count, row.get("droppedeventscount")),
        dropped_links=read("a count", 0, fields.count, row.get("droppedlinkscount")),
        problems=problems or (),
    )
    decoded.records.append(span)
    return span


def add_log(raw: Any, origin: Origin | None, decoded: Decoded, read_id: IdReader) -> None:
    trace_id = None
    try:
        row = normalised(raw)
        given = trace_id = read_id(row.get("traceid"), TRACE_DIGITS)
        attributes = fields.attributes(row.get("attributes"), [])
        if (trace_id := log_trace_id(given, attributes)) is None:
            decoded.untraced += 1
            return
        record = LogRecord(
            trace_id,
            given and read_id(row.get("spanid"), SPAN_DIGITS),
            _time(row, _EVENT_TIMES) or _time(row, _OBSERVED),
            text(row.get("eventname")),
            fields.any_value(fields.none_if_unset(row.get("body"))),
            attributes,
            origin or _origin_in_row(row),
        )
    except ValueError as error:
        decoded.rejected.append(Unreadable("a log record", str(error), trace_id or None))
    else:
        decoded.add_log(record)


def origin_of(resource: Any, scope: Any, resource_url: Any = None, scope_url: Any = None) -> Origin:
    """Read what can be read of a resource and a scope. If either is damaged, their spans are still kept."""
    resource = resource if isinstance(resource, dict) else {}
    scope = normalised(scope) if isinstance(scope, dict) else {}
    if isinstance(pairs := resource.get("_rawAttributes"), list):
        # This is JavaScript's resource object. Of two values for one key, the first counts.
        resource = {"attributes": {str(pair[0]): pair[-1] for pair in pairs[::-1] if isinstance(pair, list) and pair}}
    # Flat lists give the resource's attributes without the object around them.
    is_bare = "attributes" not in resource and any("." in key for key in resource)
    name, version, resource_url, scope_url = (
        value if isinstance(value, str) else ""
        for value in (scope.get("name"), scope.get("version"), resource_url or resource.get("schema_url"), scope_url)
    )
    given = resource if is_bare else first(resource, "attributes", "_attributes")
    return Origin(_readable(given), name, version, _readable(scope.get("attributes")), resource_url, scope_url)


def _readable(attributes: Any) -> Attributes:
    return fields.attributes(attributes, []) if isinstance(attributes, dict | list) else {}


def _origin_in_row(row: Row) -> Origin:
    resource = row.get("resource") or {"attributes": row.get("resourceattributes")}
    scope = first(row, "instrumentationscope", "instrumentationlibrary", "scope")
    origin = origin_of(resource, scope or {"name": row.get("scopename"), "version": row.get("scopeversion")})
    if service := row.get("servicename"):
        origin.resource.setdefault("service.name", text(service))
    return origin


def _id_field(row: Row, key: str) -> Any:
    context = first(row, "context", "spancontext")
    return first(row, key, f"context.{key}") or (normalised(context).get(key) if isinstance(context, dict) else None)


def _required(value: Any, what: str, digits: int, read_id: IdReader) -> str:
    try:
        if valid_id := read_id(value, digits):
            return valid_id
    except ValueError as error:
        raise ValueError(f"it has no valid {what} id: {error}") from None
    raise ValueError(f"it has no valid {what} id")


def _time(row: Row, keys: dict[str, int | None]) -> int:
    return next((fields.time_ns(row[key], unit) for key, unit in keys.items() if key in row), 0)


def _end(row: Row, start: int) -> int:
    key = next((key for key in _DURATIONS if key in row), None)
    if (end := _time(row, _ENDS)) or key is None:
        return end
    if isinstance(row[key], list):
        return (duration := fields.time_ns(row[key])) and start + duration
    if (stated := fields.stated_duration_ns(row[key])) is not None:
        return start + stated
    if (unit := _DURATIONS[key]) is None:
        if (moment := number(first(row, *_STARTS))) is None:
            raise ValueError("`duration` names no unit; give `end_time` or `duration_ms`")
        unit = fields.unit_of(moment)
    return start + fields.time_ns(row[key], unit)


def _enum(value: Any, names: dict[str, int]) -> int | None:
    """A number, or a name such as `SPAN_KIND_SERVER`, `SpanKind.SERVER` or `Server`."""
    if (code := number(value)) is not None:
        return int(code) if code in names.values() else None
    return names.get(value.strip().lower().replace(".", "_").rpartition("_")[2]) if isinstance(value, str) else None


def _kind(row: Row) -> int:
    kind = first(row, "kind", "spankind")
    # JavaScript's SDK numbers the kinds from 0 where OTLP starts at 1. Only it writes times as [seconds, nanoseconds].
    is_javascript = type(kind) is int and isinstance(row.get("starttime"), list)
    return _enum(kind + 1 if is_javascript else kind, _KINDS) or 0


def _status(row: Row) -> tuple[int, str]:
    code, message = first(row, "status", "statuscode"), row.get("statusmessage")
    if isinstance(code, dict):
        status = normalised(code)
        code, message = first(status, "code", "statuscode"), first(status, "message", "description")
    if (known := _enum(code or 0, _STATUSES)) is None:
        raise ValueError(f"{describe(code)} is not a status")
    return known, text(message)


def _span_attributes(raw: Row, row: Row, problems: list[str]) -> Attributes:
    attributes = fields.attributes(first(row, "attributes", "spanattributes", "tags"), problems)
    attributes.update(fields.attributes(_attribute_columns(raw), problems))
    kind = row.get("spankind")
    if isinstance(kind, str) and kind not in ("", "UNKNOWN") and _enum(kind, _KINDS) is None:
        attributes.setdefault(_OPENINFERENCE_KIND, kind)
    return attributes


def _event(raw: Any, problems: list[str]) -> Event:
    row = normalised(raw)
    return Event(text(row.get("name")), _time(row, _EVENT_TIMES), fields.attributes(row.get("attributes"), problems))


def _link(raw: Any, read_id: IdReader, problems: list[str]) -> Link | None:
    row = normalised(raw)
    trace_id, span_id = read_id(_id_field(row, "traceid"), TRACE_DIGITS), read_id(_id_field(row, "spanid"), SPAN_DIGITS)
    if not trace_id or not span_id:
        return None
    attributes = fields.attributes(row.get("attributes"), problems)
    return Link(trace_id, span_id, attributes, text(row.get("tracestate")), fields.count(row.get("flags")))


def _attribute_columns(row: Row) -> Attributes:
    """The attributes that a table gives as columns, without empty cells, which are null or pandas' NaN."""
    cells = ((key, cell) for key, cell in row.items() if key.startswith(_COLUMN) and cell is not None and cell == cell)
    return dict(leaf for key, cell in cells for leaf in _leaves(key.removeprefix(_COLUMN), cell))


def _flattened(attributes: Attributes) -> Attributes:
    """Turn an OpenInference span's nested attributes back into dotted keys. Other spans' attributes are unchanged."""
    if _OPENINFERENCE_KIND not in attributes and "openinference" not in attributes:
        return attributes
    flat: Attributes = {}
    for key, value in attributes.items():
        flat.update(_leaves(key, value) if key.partition(".")[0] in _NAMESPACES else [(key, value)])
    return flat


def _leaves(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    is_objects = isinstance(value, list) and any(isinstance(element, dict) for element in value)
    if (is_objects or isinstance(value, dict)) and not (key.endswith(_JSON_SUFFIXES) or _JSON_KEYS.match(key)):
        for name, inner in enumerate(value) if is_objects else value.items():
            yield from _leaves(f"{key}.{name}", inner)
    else:
        yield key, value
