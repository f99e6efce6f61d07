"""Records as an OTLP request in plain dicts, from which both the protobuf and the JSON encoder write.

The keys are protobuf's field names, and fields that have their default value are left out.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from otel_runtree.model.jsontext import Row, mend_surrogates
from otel_runtree.model.span import Attributes, Link, LogRecord, Span

_Record = TypeVar("_Record", Span, LogRecord)


def traces_request(spans: Sequence[Span]) -> Row:
    return {"resource_spans": _resources(spans, "scope_spans", "spans", _span)}


def logs_request(logs: Sequence[LogRecord]) -> Row:
    return {"resource_logs": _resources(logs, "scope_logs", "log_records", _log)}


def _resources(
    records: Sequence[_Record], scopes_key: str, records_key: str, encode: Callable[[_Record], Row]
) -> list[Row]:
    return [
        _without_defaults(
            resource={"attributes": _pairs(scopes[0][0].origin.resource)},
            **{scopes_key: [_scope(group, records_key, encode) for group in scopes]},
            schema_url=scopes[0][0].origin.resource_schema_url,
        )
        for scopes in _by_origin(records)
    ]


def _by_origin(records: Sequence[_Record]) -> list[list[list[_Record]]]:
    """Records by resource and then by scope, each group in the order of its first record."""
    resources: dict[str, dict[str, list[_Record]]] = {}
    groups: dict[int, list[_Record]] = {}
    for record in records:
        origin = record.origin
        if id(origin) not in groups:
            # Equal origins are separate objects once they have been through a journal, and their dicts have no hash.
            scopes = resources.setdefault(repr((origin.resource, origin.resource_schema_url)), {})
            groups[id(origin)] = scopes.setdefault(repr(origin), [])
        groups[id(origin)].append(record)
    return [list(scopes.values()) for scopes in resources.values()]


def _without_defaults(**fields: Any) -> Row:
    return {key: mend_surrogates(value) if isinstance(value, str) else value for key, value in fields.items() if value}


def _scope(records: list[_Record], records_key: str, encode: Callable[[_Record], Row]) -> Row:
    origin = records[0].origin
    attributes = _pairs(origin.scope_attributes)
    scope = _without_defaults(name=origin.scope_name, version=origin.scope_version, attributes=attributes)
    return {"scope": scope} | _without_defaults(
        **{records_key: list(map(encode, records))}, schema_url=origin.scope_schema_url
    )


def _span(span: Span) -> Row:
    # An unset status is written too, as the SDKs and the Collector do.
    status = {"status": _without_defaults(code=span.status, message=span.status_message)}
    details = _without_defaults(
        parent_span_id=bytes.fromhex(span.parent_id or ""),
        name=span.name,
        kind=span.kind,
        start_time_unix_nano=span.start_ns,
        end_time_unix_nano=span.end_ns,
        events=[
            _without_defaults(name=event.name, time_unix_nano=event.time_ns, attributes=_pairs(event.attributes))
            for event in span.events
        ],
        links=[_link(link) for link in span.links],
        dropped_attributes_count=span.dropped_attributes,
        dropped_events_count=span.dropped_events,
        dropped_links_count=span.dropped_links,
    )
    return _link(span) | details | status


def _log(log: LogRecord) -> Row:
    return _without_defaults(
        trace_id=bytes.fromhex(log.trace_id),
        span_id=bytes.fromhex(log.span_id or ""),
        time_unix_nano=log.time_ns,
        event_name=log.event_name,
        body=_value(log.body),
        attributes=_pairs(log.attributes),
    )


def _link(link: Link | Span) -> Row:
    return _without_defaults(
        trace_id=bytes.fromhex(link.trace_id),
        span_id=bytes.fromhex(link.span_id),
        trace_state=link.trace_state,
        flags=link.flags,
        attributes=_pairs(link.attributes),
    )


def _pairs(attributes: Attributes) -> list[Row]:
    return [{"key": mend_surrogates(str(key)), "value": _value(value)} for key, value in attributes.items()]


def _value(value: Any) -> Row:
    match value:
        case str():
            return {"string_value": mend_surrogates(value)}
        case bool():
            return {"bool_value": value}
        case int() if -(2**63) <= value < 2**63:
            return {"int_value": value}
        case float():
            return {"double_value": value}
        case bytes():
            return {"bytes_value": value}
        case list() | tuple():
            return {"array_value": {"values": [_value(element) for element in value]}}
        case dict():
            return {"kvlist_value": {"values": _pairs(value)}}
    return {} if value is None else {"string_value": str(value)}
