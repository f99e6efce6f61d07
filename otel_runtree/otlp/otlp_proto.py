"""OTLP requests in protobuf."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from google.protobuf.message import DecodeError

from otel_runtree.model.jsontext import mend_surrogates
from otel_runtree.model.span import EVALUATION_NAME, Attributes, Event, Link, LogRecord, Origin, Span, Unreadable
from otel_runtree.otlp.decoded import MAX_VALUE_DEPTH, TOO_DEEP, Decoded, derived_trace_id
from otel_runtree.otlp.grouping import by_origin
from otel_runtree.otlp.pieces import text_attribute
from otel_runtree.otlp.proto_schema import parser

_trace_request, _log_request = parser("TraceRequest"), parser("LogRequest")
_resource, _scope, _status_message = parser("Resource"), parser("Scope"), parser("Status")
_key_value, _any_value = parser("KeyValue"), parser("AnyValue")

_NOT_A_REQUEST = "not a whole OTLP protobuf request"
_NO_TRACE, _NO_SPAN = bytes(16), bytes(8)
# The encodings of UNSET and OK, which nearly every span has, need no parsing.
_USUAL_STATUSES = {b"": (0, ""), b"\x18\x01": (1, "")}
# Limits on what is cached by its encoding. They keep each cache's keys to about 2 MB, whatever a sender sends.
_MAX_CACHED_PAIR_BYTES, _MAX_CACHED_PAIRS, _MAX_CACHED_ORIGIN_BYTES = 256, 8192, 16384
# From this size on, copies of an attribute matter more than the time to find its text without the parser.
_HUGE_PAIR_BYTES = 1 << 20


def decode_traces(body: bytes) -> Decoded:
    """Read an ExportTraceServiceRequest, or raise ValueError."""
    request = _parsed(_trace_request, body)
    del body  # The parser has made its own copy.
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
        raise ValueError(_NOT_A_REQUEST) from None


def _decode(request: Any, add: Callable[[Any, Origin, Decoded], None]) -> Decoded:
    decoded = Decoded()
    try:
        # A slice is copied in one call, where iterating a repeated field makes a call for each element.
        for resource in request.resources[:]:
            resource_bytes, resource_url = resource.resource, resource.schema_url
            for scope in resource.scopes[:]:
                scope_bytes = scope.scope
                read = _cached_origin if len(resource_bytes) + len(scope_bytes) < _MAX_CACHED_ORIGIN_BYTES else _origin
                origin = read(resource_bytes, resource_url, scope_bytes, scope.schema_url)
                for record in scope.records[:]:
                    add(record, origin, decoded)
    except DecodeError:
        raise ValueError(_NOT_A_REQUEST) from None
    return decoded


def _origin(resource_bytes: bytes, resource_url: bytes, scope_bytes: bytes, scope_url: bytes) -> Origin:
    resource, scope = _attributes(_resource(resource_bytes), []), _scope(scope_bytes)
    name, version, *urls = map(_text, (scope.name, scope.version, resource_url, scope_url))
    return Origin(resource, name, version, _attributes(scope, []), *urls)


_cached_origin = lru_cache(maxsize=128)(_origin)


def _add_span(span: Any, origin: Origin, decoded: Decoded) -> None:
    trace_id, span_id, parent_id = span.trace_id, span.span_id, span.parent_span_id
    has_trace = len(trace_id) == 16 and trace_id != _NO_TRACE
    if not has_trace or len(span_id) != 8 or span_id == _NO_SPAN:
        place, cause = f"span {_text(span.name)[:80]!r}", f"it has no valid {'span' if has_trace else 'trace'} id"
        decoded.rejected.append(Unreadable(place, cause, trace_id.hex() if has_trace else None))
        return
    problems: list[str] = []
    if parent_id and len(parent_id) != 8:
        problems.append("the parent's id could not be read")
        parent_id = None
    status, events, links, state = span.status, span.events, span.links, span.trace_state
    code, message = _USUAL_STATUSES.get(status) or _status(status)
    decoded.records.append(
        Span(
            trace_id.hex(),
            span_id.hex(),
            parent_id.hex() if parent_id and parent_id != _NO_SPAN else None,
            span.name.decode("utf-8", "replace"),
            span.start,
            span.end or None,
            _attributes(span, problems),
            [Event(_text(event.name), event.time, _attributes(event, problems)) for event in events] if events else (),
            code,
            message,
            span.kind,
            span.flags,
            origin,
            _links(links, problems) if links else (),
            _text(state) if state else "",
            span.dropped_attributes,
            span.dropped_events,
            span.dropped_links,
            problems or (),
        )
    )


def _status(raw: bytes) -> tuple[int, str]:
    status = _status_message(raw)
    return status.code, _text(status.message)


def _links(links: Any, problems: list[str]) -> list[Link]:
    return [
        Link(link.trace_id.hex(), link.span_id.hex(), _attributes(link, problems), _text(link.trace_state), link.flags)
        for link in links
        if len(link.trace_id) == 16 and len(link.span_id) == 8
    ]


def _add_log(log: Any, origin: Origin, decoded: Decoded) -> None:
    given, span_id, attributes = log.trace_id, log.span_id, _attributes(log, [])
    if given and len(given) != 16:
        decoded.rejected.append(Unreadable("a log record", "it has no valid trace id"))
        return
    is_traced = given and given != _NO_TRACE
    if (
        not (trace_id := given.hex() if is_traced else derived_trace_id(attributes))
        and EVALUATION_NAME not in attributes
    ):
        decoded.untraced += 1
        return
    try:
        body = _value(_any_value(log.body), 0)
    except (DecodeError, ValueError):
        decoded.rejected.append(Unreadable("a log record", "its body could not be read", trace_id))
        return
    span = span_id.hex() if is_traced and len(span_id) == 8 and span_id != _NO_SPAN else None
    time_ns = log.time or log.observed_time
    decoded.add_log(LogRecord(trace_id or "", span, time_ns, _text(log.event_name), body, attributes, origin))


class _PairCache(dict[bytes, tuple[str, Any]]):
    """Key and value by their encoding, since most attributes are short and repeat from span to span.

    With `lru_cache` in its place, decoding the corpus takes 30% longer.
    """

    def __missing__(self, raw: bytes) -> tuple[str, Any]:
        if len(self) >= _MAX_CACHED_PAIRS:
            self.clear()
        pair = self[raw] = _pair(raw)
        return pair


_pair_cache = _PairCache()


def _attributes(owner: Any, problems: list[str]) -> Attributes:
    attributes = {}
    for raw in owner.attributes[:]:
        try:
            key, value = _pair_cache[raw] if len(raw) < _MAX_CACHED_PAIR_BYTES else _pair(raw)
        except (DecodeError, ValueError) as error:
            cause = error if isinstance(error, ValueError) else f"it is damaged, or {TOO_DEEP}"
            problems.append(f"an attribute could not be read: {cause}")
        else:
            attributes[key] = value
    return attributes


def _pair(raw: bytes) -> tuple[str, Any]:
    if len(raw) > _HUGE_PAIR_BYTES and (text := text_attribute(raw)):
        return text
    pair = _key_value(raw)
    value = pair.value
    return pair.key.decode("utf-8", "replace"), value.text.decode("utf-8", "replace") or _value(value, 0)


def _value(value: Any, depth: int) -> Any:
    kind = value.WhichOneof("kind")
    if kind == "text":
        return _text(value.text)
    if kind != "array" and kind != "map":
        return kind and getattr(value, kind)
    if depth >= MAX_VALUE_DEPTH:
        raise ValueError(TOO_DEEP)
    if kind == "array":
        return [_value(element, depth + 1) for element in value.array.values[:]]
    return {_text(pair.key): _value(pair.value, depth + 1) for pair in value.map.values[:]}


def _text(raw: bytes) -> str:
    return raw.decode("utf-8", "replace")


def encode_traces(spans: Sequence[Span]) -> bytes:
    """Write an ExportTraceServiceRequest."""
    # Imported here because the generated classes are slow to load. TracesData has the same encoding as the request.
    from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

    request = TracesData()
    for scopes in by_origin(spans):
        first = scopes[0][0].origin
        resource = request.resource_spans.add(schema_url=mend_surrogates(first.resource_schema_url))
        _put_attributes(resource.resource.attributes, first.resource)
        for group in scopes:
            origin = group[0].origin
            scope = resource.scope_spans.add(schema_url=mend_surrogates(origin.scope_schema_url))
            scope.scope.name = mend_surrogates(origin.scope_name)
            scope.scope.version = mend_surrogates(origin.scope_version)
            _put_attributes(scope.scope.attributes, origin.scope_attributes)
            for span in group:
                _put_span(scope.spans, span)
    return request.SerializeToString()


def _put_span(spans: Any, span: Span) -> None:
    message = spans.add(
        trace_id=bytes.fromhex(span.trace_id),
        span_id=bytes.fromhex(span.span_id),
        parent_span_id=bytes.fromhex(span.parent_id or ""),
        trace_state=mend_surrogates(span.trace_state),
        flags=span.flags,
        name=mend_surrogates(span.name),
        kind=span.kind,
        start_time_unix_nano=span.start_ns,
        end_time_unix_nano=span.end_ns or 0,
        dropped_attributes_count=span.dropped_attributes,
        dropped_events_count=span.dropped_events,
        dropped_links_count=span.dropped_links,
    )
    message.status.code = span.status
    message.status.message = mend_surrogates(span.status_message)
    _put_attributes(message.attributes, span.attributes)
    for event in span.events:
        added = message.events.add(name=mend_surrogates(event.name), time_unix_nano=event.time_ns)
        _put_attributes(added.attributes, event.attributes)
    for link in span.links:
        added = message.links.add(trace_id=bytes.fromhex(link.trace_id), span_id=bytes.fromhex(link.span_id))
        added.trace_state, added.flags = mend_surrogates(link.trace_state), link.flags
        _put_attributes(added.attributes, link.attributes)


def _put_attributes(pairs: Any, attributes: Attributes) -> None:
    for key, value in attributes.items():
        pair = pairs.add()
        pair.key = mend_surrogates(str(key))
        _put_value(pair.value, value)


def _put_value(message: Any, value: Any) -> None:
    match value:
        case str():
            message.string_value = mend_surrogates(value)
        case bool():
            message.bool_value = value
        case int() if -(2**63) <= value < 2**63:
            message.int_value = value
        case float():
            message.double_value = value
        case bytes():
            message.bytes_value = value
        case list() | tuple():
            message.array_value.SetInParent()
            for element in value:
                _put_value(message.array_value.values.add(), element)
        case dict():
            message.kvlist_value.SetInParent()
            _put_attributes(message.kvlist_value.values, value)
        case None:
            message.SetInParent()
        case _:
            message.string_value = str(value)
