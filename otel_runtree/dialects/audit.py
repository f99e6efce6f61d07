"""Which dialects a span is in, and which of its attributes and events nobody read. Only `explain` asks."""

from __future__ import annotations

from itertools import starmap
from typing import Any

from otel_runtree.dialects.dialect import Key
from otel_runtree.dialects.discovery import is_read
from otel_runtree.dialects.events import BODY
from otel_runtree.dialects.fields import DEFAULT_PARSERS, Field
from otel_runtree.dialects.index import current_dialects
from otel_runtree.dialects.read import fields_of
from otel_runtree.dialects.reader import FieldReader
from otel_runtree.model.span import Attributes, Span


class WatchedAttributes(dict[str, Any]):
    """Attributes that note which keys are looked up, in themselves or in a union made from them."""

    def __init__(self, attributes: Attributes, read: set[str] | None = None) -> None:
        super().__init__(attributes)
        self._read = set() if read is None else read

    def __getitem__(self, key: str) -> Any:
        self._read.add(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self._read.add(key)
        return super().get(key, default)

    def __or__(self, other: Any) -> Any:
        return WatchedAttributes({**self, **other}, self._read)

    def __ror__(self, other: Any) -> Any:
        return WatchedAttributes({**other, **self}, self._read)

    @staticmethod
    def unread(span: Span) -> list[str]:
        assert isinstance(span.attributes, WatchedAttributes)
        return sorted(span.attributes.keys() - span.attributes._read)


def dialect_names(span: Span) -> list[str]:
    """The dialects that find a field in the span, or that correct the spans of its instrumentation scope."""
    fields = fields_of(span)[0]
    getters = {key: take for sources in fields.sources.values() for key, take, _ in sources}

    def finds(field: Field, key: Key) -> bool:
        if key.name not in getters or (key.beside and key.beside not in fields.attributes):
            return False
        source = key.name, getters[key.name], key.parse or DEFAULT_PARSERS[field]
        return FieldReader(span, fields.attributes, {field: [source]}).get(field) is not None

    return [
        dialect.name
        for dialect in current_dialects.get().dialects
        if any(starmap(finds, dialect.declared_keys()))
        or (span.origin.scope_name.startswith(dialect.scopes) and (dialect.refine or dialect.rewrite))
    ]


def unread_events(fields: FieldReader) -> list[str]:
    """The names of the events and log records that give the span no field."""
    is_discovered = any(key.startswith(BODY) for sources in fields.sources.values() for key, _, _ in sources)
    unread = (
        event
        for event in fields.span.events
        if not (is_read(fields.span, event) or (is_discovered and BODY in event.attributes))
    )
    return list(dict.fromkeys(event.name for event in unread))
