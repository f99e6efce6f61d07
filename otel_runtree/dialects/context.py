"""What a trace says about itself as a whole, and about its instrumentation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, get_args

from otel_runtree.dialects.conventions import DIALECTS, genai
from otel_runtree.dialects.conventions.plain import RESOURCE_KEYS
from otel_runtree.dialects.dialect import CountField, Field, Key
from otel_runtree.dialects.plan import plan_for
from otel_runtree.dialects.reading import Reading
from otel_runtree.dialects.values import first, text_or_none

_USAGE_FIELDS: tuple[Field, ...] = (*get_args(CountField), "usage", "cost")
_SESSION_KEYS = {key for dialect in DIALECTS for key in dialect.fields.get("session_id", ()) if isinstance(key, str)}


def context_of(readings: Sequence[Reading], field: Field) -> Any:
    """A field from the first span that has it, else from the resource."""
    for reading in readings:
        if field in reading.plan.sources and (value := reading.get(field)) is not None:
            return value
    return from_resource(readings, field)


def session_of(readings: Sequence[Reading]) -> str | None:
    """Some emitters name the conversation only on their events."""
    if (session := context_of(readings, "session_id")) is None:
        events = ((reading.span, event.attributes) for reading in readings for event in reading.span.events)
        named = ((span, found) for span, found in events if not _SESSION_KEYS.isdisjoint(found))
        session = context_of([Reading(span, found, plan_for(found, "")) for span, found in named], "session_id")
    return text_or_none(session)


def from_resource(readings: Sequence[Reading], name: str) -> str | None:
    if not readings or name not in RESOURCE_KEYS:
        return None
    value = text_or_none(first(readings[0].span.origin.resource, *RESOURCE_KEYS[name]))
    return None if value is None or value.startswith("unknown_service") else value


def content_switch(reading: Reading) -> str:
    """How to turn content on in the instrumentation that recorded a span."""
    switches = {prefix: switch for dialect in DIALECTS for prefix, switch in dialect.content_switches.items()}
    for dialect in (genai.DIALECT, *reading.plan.dialects):
        switches |= dialect.content_switches
    scope = reading.span.origin.scope_name
    while scope not in switches:
        scope = scope.rpartition(".")[0]
    return switches[scope]


def is_usage_key(key: str) -> bool:
    names, prefixes = _usage_keys()
    return key in names or key.startswith(prefixes)


@cache
def _usage_keys() -> tuple[frozenset[str], tuple[str, ...]]:
    return frozenset(_declared_usage_keys()), tuple(key for dialect in DIALECTS for key in dialect.usage_prefixes)


def _declared_usage_keys() -> Iterator[str]:
    for dialect in DIALECTS:
        content = set(dialect.fields.get("output", ()))
        for field in _USAGE_FIELDS:
            names = (key.name if isinstance(key, Key) else key for key in dialect.fields.get(field, ()))
            yield from (name for name in names if name not in content)
