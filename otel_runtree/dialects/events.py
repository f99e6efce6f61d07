"""Span events and log records in one form, and spans for the work that only an event records."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from otel_runtree.dialects.copies import fuller_attributes
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.values import amount, text_or_none
from otel_runtree.model.jsontext import first
from otel_runtree.model.span import STATUS_ERROR, STATUS_UNSET, Attributes, Event, LogRecord, Span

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


def span_of_event(event: LogRecord, name: str, attributes: Attributes, error: object = None) -> Span:
    """A span that ends at the event, and has failed unless `error` is None.

    Its id comes from the event alone, so it is the same in every revision.
    """
    start_ns = event.time_ns
    with suppress(ValueError):
        start_ns = max(start_ns - int((amount(event.attributes.get("duration_ms")) or 0) * 1e6), 0)
    span_id = made_up_id(name, event.time_ns, sorted((key, str(value)) for key, value in event.attributes.items()))
    span = Span(event.trace_id, span_id, event.span_id, name, start_ns, event.time_ns, attributes, origin=event.origin)
    span.status, span.status_message = STATUS_UNSET if error is None else STATUS_ERROR, text_or_none(error) or ""
    return span


def with_event(span: Span, of_event: Span) -> Span:
    """A span, with what an event about the same call adds to it: the fuller content, and any failure."""
    span = replace(span, attributes=fuller_attributes(span.attributes, of_event.attributes))
    if of_event.status == STATUS_ERROR:
        span.status, span.status_message = STATUS_ERROR, of_event.status_message or span.status_message
    return span


def agent_around(members: Sequence[Span], name: str, key: object, parent_id: str | None, about: Attributes) -> Span:
    """An agent's span that becomes the parent of `members`, which must be spans made here."""
    first, span_id = members[0], made_up_id(name, key)
    for member in members:
        member.parent_id = span_id
    start_ns, end_ns = min(span.start_ns for span in members), max(span.end_ns or 0 for span in members)
    attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name, **about}
    return Span(first.trace_id, span_id, parent_id, name, start_ns, end_ns, attributes, origin=first.origin)


def made_up_id(*seed: object) -> str:
    return hashlib.blake2b(ascii(seed).encode(), digest_size=8).hexdigest()


def says_false(value: object) -> bool:
    return value is False or value == "false"
