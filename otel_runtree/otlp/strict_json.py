"""The fast decoder for OTLP JSON, for requests that follow the specification exactly.

The types refuse unknown keys, so that another spelling is never taken for an absent field. A refused request goes to
the lenient reader in `otlp_json`. For a request that both accept, the two give the same records. This decoder is about
five times as fast, and without it converting a file of OTLP JSON takes about a third longer.
"""

from __future__ import annotations

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from otel_runtree.model.span import Attributes, Event, Link, LogRecord, Origin, Span
from otel_runtree.otlp.decoded import MAX_VALUE_DEPTH, TOO_DEEP, Decoded, log_trace_id

_TraceId = Annotated[str, Meta(pattern=r"\A(?!0{32})[0-9a-f]{32}\Z")]
_SpanId = Annotated[str, Meta(pattern=r"\A(?!0{16})[0-9a-f]{16}\Z")]
_TraceIdOrEmpty = Annotated[str, Meta(pattern=r"\A(?!0{32})(?:[0-9a-f]{32})?\Z")]
_SpanIdOrEmpty = Annotated[str, Meta(pattern=r"\A(?!0{16})(?:[0-9a-f]{16})?\Z")]
_Time = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_Count = Annotated[int, Meta(ge=0, lt=2**32)]


class _Message(Struct, rename="camel", forbid_unknown_fields=True, frozen=True, gc=False):
    pass


class _Value(_Message, frozen=True):
    string_value: str | None = None
    int_value: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None
    bool_value: bool | None = None
    double_value: float | None = None
    array_value: _Array | None = None
    kvlist_value: _Map | None = None
    bytes_value: bytes | None = None


class _Pair(_Message, frozen=True):
    key: str
    value: _Value = _Value()


class _Array(_Message, frozen=True):
    values: tuple[_Value, ...] = ()


class _Map(_Message, frozen=True):
    values: tuple[_Pair, ...] = ()


class _Attributed(_Message, frozen=True, kw_only=True):
    attributes: tuple[_Pair, ...] = ()
    dropped_attributes_count: _Count = 0


class _Scope(_Attributed, frozen=True):
    name: str = ""
    version: str = ""


class _Event(_Attributed, frozen=True):
    name: str = ""
    time_unix_nano: _Time = 0


class _Link(_Attributed, frozen=True):
    trace_id: _TraceId
    span_id: _SpanId
    trace_state: str = ""
    flags: _Count = 0


class _Status(_Message, frozen=True):
    code: Annotated[int, Meta(ge=0, le=2)] = 0
    message: str = ""


class _Span(_Link, frozen=True):
    parent_span_id: _SpanIdOrEmpty = ""
    name: str = ""
    kind: Annotated[int, Meta(ge=0, le=5)] = 0
    start_time_unix_nano: _Time = 0
    end_time_unix_nano: _Time = 0
    events: tuple[_Event, ...] = ()
    dropped_events_count: _Count = 0
    links: tuple[_Link, ...] = ()
    dropped_links_count: _Count = 0
    status: _Status = _Status()


class _Log(_Attributed, frozen=True):
    time_unix_nano: _Time = 0
    observed_time_unix_nano: _Time = 0
    severity_number: Any = None
    severity_text: Any = None
    body: _Value = _Value()
    flags: Any = None
    trace_id: _TraceIdOrEmpty = ""
    span_id: _SpanIdOrEmpty = ""
    event_name: str = ""


class _ScopeGroup(_Message, frozen=True):
    scope: _Scope = _Scope()
    spans: tuple[_Span, ...] = ()
    log_records: tuple[_Log, ...] = ()
    schema_url: str = ""


class _ResourceGroup(_Message, frozen=True):
    resource: _Attributed = _Attributed()
    scope_spans: tuple[_ScopeGroup, ...] = ()
    scope_logs: tuple[_ScopeGroup, ...] = ()
    schema_url: str = ""


class _Request(_Message, frozen=True):
    resource_spans: tuple[_ResourceGroup, ...] = ()
    resource_logs: tuple[_ResourceGroup, ...] = ()


# Not strict, since OTLP writes 64-bit integers as text.
_parse = msgspec.json.Decoder(_Request, strict=False).decode


def decode(body: bytes | bytearray | msgspec.Raw) -> Decoded | None:
    """The spans and log records of one request, or None if it needs the lenient reader."""
    decoded = Decoded()
    try:
        request = _parse(body)
        for group in request.resource_spans + request.resource_logs:
            resource = _attributes(group.resource.attributes)
            for scope_group in group.scope_spans + group.scope_logs:
                scope = scope_group.scope
                scope_attributes = _attributes(scope.attributes)
                origin = Origin(
                    resource, scope.name, scope.version, scope_attributes, group.schema_url, scope_group.schema_url
                )
                decoded.records += [_span(span, origin) for span in scope_group.spans]
                for log in scope_group.log_records:
                    _add_log(log, origin, decoded)
    except (ValueError, RecursionError):
        return None
    return decoded


def _span(span: _Span, origin: Origin) -> Span:
    return Span(
        span.trace_id,
        span.span_id,
        span.parent_span_id or None,
        span.name,
        span.start_time_unix_nano,
        span.end_time_unix_nano or None,
        _attributes(span.attributes),
        [Event(event.name, event.time_unix_nano, _attributes(event.attributes)) for event in span.events] or (),
        span.status.code,
        span.status.message,
        span.kind,
        span.flags,
        origin,
        [_link(link) for link in span.links] or (),
        span.trace_state,
        span.dropped_attributes_count,
        span.dropped_events_count,
        span.dropped_links_count,
    )


def _link(link: _Link) -> Link:
    return Link(link.trace_id, link.span_id, _attributes(link.attributes), link.trace_state, link.flags)


def _add_log(log: _Log, origin: Origin, decoded: Decoded) -> None:
    attributes = _attributes(log.attributes)
    if (trace_id := log_trace_id(log.trace_id, attributes)) is None:
        decoded.untraced += 1
        return
    span_id = log.span_id if log.trace_id and log.span_id else None
    time_ns = log.time_unix_nano or log.observed_time_unix_nano
    decoded.add_log(LogRecord(trace_id, span_id, time_ns, log.event_name, _plain(log.body, 0), attributes, origin))


def _attributes(pairs: tuple[_Pair, ...], depth: int = 0) -> Attributes:
    return {pair.key: pair.value.string_value or pair.value.int_value or _plain(pair.value, depth) for pair in pairs}


def _plain(value: _Value, depth: int) -> Any:
    if depth >= MAX_VALUE_DEPTH and (value.array_value or value.kvlist_value):
        raise ValueError(TOO_DEEP)
    if value.array_value:
        return [element.string_value or _plain(element, depth + 1) for element in value.array_value.values]
    if value.kvlist_value:
        return _attributes(value.kvlist_value.values, depth + 1)
    for scalar in (value.string_value, value.int_value, value.bool_value, value.double_value):
        if scalar is not None:
            return scalar
    return value.bytes_value
