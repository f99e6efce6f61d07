"""Span events and log records in one form."""

from __future__ import annotations

from typing import Any

from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.values import first, text_or_none
from otel_runtree.span import Event, LogRecord

BODY = "runtree.log.body"


def event_name(log: LogRecord) -> str:
    """Older SDKs have no field for the name, and put it in an attribute."""
    return log.event_name or text_or_none(log.attributes.get("event.name")) or "log"


def as_event(log: LogRecord) -> Event:
    return Event(
        event_name(log), log.time_ns, log.attributes if log.body is None else log.attributes | {BODY: log.body}
    )


def body_of(event: Event) -> dict[str, Any]:
    """A message event's fields, which sit in a log record's body, in one JSON attribute, or in plain attributes."""
    body = decoded(first(event.attributes, BODY, "gen_ai.event.content"))
    return body if type(body) is dict else event.attributes if body is None else {"content": body}
