"""The SDK's span and log objects as records, with the values that their OTLP encoding would give."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from otel_runtree.model.span import (
    FLAG_PARENT_IS_REMOTE,
    FLAG_REMOTENESS_KNOWN,
    Attributes,
    Event,
    Link,
    LogRecord,
    Origin,
    Span,
)

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan

_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
# The SDK lets subclasses through, such as a StrEnum member or a numpy float.
_BASES: dict[type, Callable[[Any], Any]] = {str: str.__str__, int: int, float: float, bytes: bytes}
_REMOTE = FLAG_REMOTENESS_KNOWN | FLAG_PARENT_IS_REMOTE
# An attribute may contain itself, so its conversion has to stop at some depth.
_MAX_DEPTH = 64
# A process has few tracers. The limit is for one that makes a new provider for each request.
_MAX_ORIGINS = 256

# Keyed by identity, since hashing a resource serialises it. Each value keeps both objects alive, so that
# their ids are not reused.
_origins: dict[tuple[int, int], tuple[Origin, object, object]] = {}


def read_span(span: ReadableSpan, *, converts: bool = True) -> Span:
    """A snapshot of the span, which may still be running. An id that does not fit OTLP raises OverflowError.

    Without `converts` its attributes keep the types that the SDK holds. That is for an encoder which looks at each
    value anyway, and calls `plain_value` for those that it does not know.
    """
    record, status, trace_state = read_start(span), span.status, span.context.trace_state
    if converts:
        record.attributes = _attributes(record.attributes)
    record.end_ns = None if span.end_time is None else int(span.end_time)
    events = [Event(_text(event.name), int(event.timestamp), _attributes(event.attributes)) for event in span.events]
    record.events, record.links = events or (), [_link(link) for link in span.links] or ()
    record.status, record.status_message = status.status_code.value, status.description or ""
    record.trace_state = trace_state.to_header() if trace_state else ""
    record.dropped_attributes = span.dropped_attributes
    record.dropped_events, record.dropped_links = span.dropped_events, span.dropped_links
    return record


def read_start(span: ReadableSpan) -> Span:
    """What a span has from its start. Its attributes are not converted."""
    context, parent = span.context, span.parent
    return Span(
        context.trace_id.to_bytes(16).hex(),
        context.span_id.to_bytes(8).hex(),
        parent.span_id.to_bytes(8).hex() if parent and parent.span_id else None,
        _text(span.name),
        int(span.start_time or 0),
        None,
        _copied(span.attributes),
        kind=span.kind.value + 1,  # OTLP keeps 0 for "unspecified".
        flags=_REMOTE if parent and parent.is_remote else FLAG_REMOTENESS_KNOWN,
        origin=_origin(span.resource, span.instrumentation_scope),
    )


def read_log(emitted: Any) -> LogRecord:
    """Read what a log processor is handed: a `ReadWriteLogRecord`, or before SDK 1.39 a `LogData`."""
    record = emitted.log_record
    resource = getattr(emitted, "resource", None) or getattr(record, "resource", None)
    return LogRecord(
        f"{record.trace_id:032x}" if record.trace_id else "",
        f"{record.span_id:016x}" if record.span_id else None,
        int(record.timestamp or record.observed_timestamp or 0),
        _text(getattr(record, "event_name", None) or ""),
        plain_value(record.body),
        _attributes(record.attributes),
        _origin(resource, emitted.instrumentation_scope),
    )


def _link(link: Any) -> Link:
    context = link.context
    flags = _REMOTE if context.is_remote else FLAG_REMOTENESS_KNOWN
    return Link(f"{context.trace_id:032x}", f"{context.span_id:016x}", _attributes(link.attributes), flags=flags)


def _origin(resource: Any, scope: Any) -> Origin:
    key = id(resource), id(scope)
    if (known := _origins.get(key)) is None:
        if len(_origins) >= _MAX_ORIGINS:
            _origins.clear()
        origin = Origin(
            resource=_attributes(resource and resource.attributes),
            scope_name=_text(getattr(scope, "name", None) or ""),
            scope_version=_text(getattr(scope, "version", None) or ""),
            scope_attributes=_attributes(getattr(scope, "attributes", None)),
            resource_schema_url=getattr(resource, "schema_url", None) or "",
            scope_schema_url=getattr(scope, "schema_url", None) or "",
        )
        known = _origins[key] = origin, resource, scope
    return known[0]


def _copied(given: Any) -> Attributes:
    # `copy` is one C call, where `dict(given)` would run the SDK's Python code for every key.
    return {} if given is None else given.copy()


def _attributes(given: Any) -> Attributes:
    attributes = _copied(given)
    for key, value in attributes.items():
        if type(value) not in _SCALARS:
            attributes[key] = plain_value(value)
    return attributes


def plain_value(value: Any, depth: int = 0) -> Any:
    if type(value) in _SCALARS:
        return value
    for base, convert in _BASES.items():
        if isinstance(value, base):
            return convert(value)
    if depth >= _MAX_DEPTH:
        return "[nested too deeply]"
    if isinstance(value, Mapping):
        return {_text(key): plain_value(inner, depth + 1) for key, inner in value.items()}
    if isinstance(value, Sequence):
        return [plain_value(inner, depth + 1) for inner in value]
    return str(value)


def _text(value: object) -> str:
    return str.__str__(value) if isinstance(value, str) else str(value)
