"""OTLP requests in protobuf."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from google.protobuf.message import DecodeError

from otel_runtree.model.span import Attributes, Event, Link, LogRecord, Origin, Span, Unreadable
from otel_runtree.otlp.decoded import MAX_NAME_IN_MESSAGE, MAX_VALUE_DEPTH, TOO_DEEP, Decoded, log_trace_id
from otel_runtree.otlp.encoding import traces_request
from otel_runtree.otlp.proto_schema import parser
from otel_runtree.otlp.splitting import NOT_PROTOBUF, text_attribute

_trace_request, _log_request = parser("TraceRequest"), parser("LogRequest")
_resource, _scope = parser("Resource"), parser("Scope")
_key_value, _any_value = parser("KeyValue"), parser("AnyValue")

_TRACE_ID_BYTES, _SPAN_ID_BYTES = 16, 8
# Most attributes and resources repeat from span to span, so the short ones are cached by their bytes. That makes
# decoding several times faster. These limits keep each cache's keys to about 2 MB, whatever a client sends.
_MAX_CACHED_PAIR_BYTES, _MAX_CACHED_PAIRS = 256, 8192
_MAX_CACHED_ORIGIN_BYTES, _MAX_CACHED_ORIGINS = 16384, 128
# Parsing copies an attribute twice, so above this size its text is read in place to bound the sidecar's memory.
_HUGE_PAIR_BYTES = 1 << 20

# This is emptied when it is full. An `lru_cache` would take twice as long for each attribute of each span.
_cached_pairs: dict[bytes, tuple[str, Any]] = {}


def decode_traces(body: bytes) -> Decoded:
    """Read an ExportTraceServiceRequest, or raise ValueError."""
    request = _parsed(_trace_request, body)
    del body  # The parser has its own copy, so this frees a request that may be very large.
    return _decode(request, _add_span)


def decode_logs(body: bytes) -> Decoded:
    """Read an ExportLogsServiceRequest, or raise ValueError."""
    request = _parsed(_log_request, body)
    del body
    return _decode(request, _add_log)


def _parsed(parse: Any, body: bytes) -> Any:
    try:
        return parse(body)
    except DecodeError:
        raise ValueError(NOT_PROTOBUF) from None


def _decode(request: Any, add: Callable[[Any, Origin, Decoded], None]) -> Decoded:
    decoded = Decoded()
    try:
        for resource in request.resources:
            resource_bytes, resource_url = resource.resource, resource.schema_url
            for scope in resource.scopes:
                scope_bytes = scope.scope
                read = _cached_origin if len(resource_bytes) + len(scope_bytes) < _MAX_CACHED_ORIGIN_BYTES else _origin
                origin = read(resource_bytes, resource_url, scope_bytes, scope.schema_url)
                for record in scope.records:
                    add(record, origin, decoded)
    except DecodeError:
        raise ValueError(NOT_PROTOBUF) from None
    return decoded


def _origin(resource_bytes: bytes, resource_url: bytes, scope_bytes: bytes, scope_url: bytes) -> Origin:
    resource, scope = _attributes(_resource(resource_bytes), []), _scope(scope_bytes)
    name, version, *urls = map(_text, (scope.name, scope.version, resource_url, scope_url))
    return Origin(resource, name, version, _attributes(scope, []), *urls)


_cached_origin = lru_cache(maxsize=_MAX_CACHED_ORIGINS)(_origin)


def _id(raw: bytes, size: int) -> str | None:
    """An id in hex, or None if it has the wrong size or is all zeros."""
    return raw.hex() if len(raw) == size and raw.strip(b"\0") else None


def _add_span(span: Any, origin: Origin, decoded: Decoded) -> None:
    trace_id, span_id = _id(span.trace_id, _TRACE_ID_BYTES), _id(span.span_id, _SPAN_ID_BYTES)
    if not trace_id or not span_id:
        cause = f"it has no valid {'span' if trace_id else 'trace'} id"
        decoded.rejected.append(Unreadable(f"span {_text(span.name)[:MAX_NAME_IN_MESSAGE]!r}", cause, trace_id))
        return
    # Protobuf makes a new object each time that a field is read, so none is read twice.
    parent_id, events, links, status = span.parent_span_id, span.events, span.links, span.status
    problems = [] if len(parent_id) in (0, _SPAN_ID_BYTES) else ["the parent's id could not be read"]
    decoded.records.append(
        Span(
            trace_id,
            span_id,
            _id(parent_id, _SPAN_ID_BYTES),
            _text(span.name),
            span.start,
            span.end or None,
            _attributes(span, problems),
            _events(events, problems) if events else (),
            status.code,
            _text(status.message),
            span.kind,
            span.flags,
            origin,
            (links and _links(links, problems)) or (),
            _text(span.trace_state),
            span.dropped_attributes,
            span.dropped_events,
            span.dropped_links,
            problems or (),
        )
    )


def _events(events: Any, problems: list[str]) -> list[Event]:
    return [Event(_text(event.name), event.time, _attributes(event, problems)) for event in events]


def _links(links: Any, problems: list[str]) -> list[Link]:
    return [
        Link(link.trace_id.hex(), link.span_id.hex(), _attributes(link, problems), _text(link.trace_state), link.flags)
        for link in links
        if len(link.trace_id) == _TRACE_ID_BYTES and len(link.span_id) == _SPAN_ID_BYTES
    ]


def _add_log(log: Any, origin: Origin, decoded: Decoded) -> None:
    if len(log.trace_id) not in (0, _TRACE_ID_BYTES):
        decoded.rejected.append(Unreadable("a log record", "it has no valid trace id"))
        return
    given, attributes = _id(log.trace_id, _TRACE_ID_BYTES), _attributes(log, [])
    if (trace_id := log_trace_id(given, attributes)) is None:
        decoded.untraced += 1
        return
    try:
        body = _value(_any_value(log.body), 0)
    except (DecodeError, ValueError):
        decoded.rejected.append(Unreadable("a log record", "its body could not be read", trace_id or None))
        return
    span_id = _id(log.span_id, _SPAN_ID_BYTES) if given else None
    time_ns = log.time or log.observed_time
    decoded.add_log(LogRecord(trace_id, span_id, time_ns, _text(log.event_name), body, attributes, origin))


def _attributes(owner: Any, problems: list[str]) -> Attributes:
    attributes = {}
    for raw in owner.attributes:
        try:
            key, value = (len(raw) < _MAX_CACHED_PAIR_BYTES and _cached_pairs.get(raw)) or _pair(raw)
        except (DecodeError, ValueError) as error:
            cause = error if isinstance(error, ValueError) else f"it is damaged, or {TOO_DEEP}"
            problems.append(f"an attribute could not be read: {cause}")
        else:
            attributes[key] = value
    return attributes


def _pair(raw: bytes) -> tuple[str, Any]:
    if len(raw) > _HUGE_PAIR_BYTES and (text := text_attribute(raw)):
        return text
    parsed = _key_value(raw)
    pair = _text(parsed.key), _value(parsed.value, 0)
    if len(raw) < _MAX_CACHED_PAIR_BYTES:
        if len(_cached_pairs) >= _MAX_CACHED_PAIRS:
            _cached_pairs.clear()
        _cached_pairs[raw] = pair
    return pair


def _value(value: Any, depth: int) -> Any:
    # Most values are text, and asking for it costs less than asking for the kind.
    if text := value.text:
        return _text(text)
    kind = value.WhichOneof("kind")
    if kind == "text":
        return ""
    if kind != "array" and kind != "map":
        return kind and getattr(value, kind)
    if depth >= MAX_VALUE_DEPTH:
        raise ValueError(TOO_DEEP)
    # Protobuf makes a slice in one step, which is quicker than iterating over the field.
    if kind == "array":
        return [_value(element, depth + 1) for element in value.array.values[:]]
    return {_text(pair.key): _value(pair.value, depth + 1) for pair in value.map.values[:]}


def _text(raw: bytes) -> str:
    try:
        return raw.decode()  # Without arguments this takes half the time, and nearly all text is valid.
    except UnicodeDecodeError:
        return raw.decode(errors="replace")


def encode_traces(spans: Sequence[Span]) -> bytes:
    """Write an ExportTraceServiceRequest."""
    # Imported here because the generated classes are slow to load. TracesData has the same encoding as the request.
    from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

    return TracesData(**traces_request(spans)).SerializeToString()
