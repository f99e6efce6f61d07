"""What a trace says about itself as a whole, and about its instrumentation. `readers` lists the topmost span first."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import chain
from typing import Any

from otel_runtree.dialects.conventions import DIALECTS, genai
from otel_runtree.dialects.conventions.plain import RESOURCE_KEYS
from otel_runtree.dialects.fields import Field
from otel_runtree.dialects.index import index_for
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.read import fields_of
from otel_runtree.dialects.reader import FieldReader
from otel_runtree.dialects.values import as_json, text_or_none
from otel_runtree.model.jsontext import first, loads, mend_surrogates
from otel_runtree.model.prompt_versions import joined_prompts, prompt_label
from otel_runtree.model.span import Span

_SESSION_KEYS = {key for dialect in DIALECTS for key in dialect.fields.get("session_id", ()) if isinstance(key, str)}


def context_of(readers: Sequence[FieldReader], field: Field) -> Any:
    """A field from the first span that has it, else from the resource."""
    for reader in readers:
        if field in reader.sources and (value := reader.get(field)) is not None:
            return value
    return from_resource(readers, field)


def session_of(readers: Sequence[FieldReader]) -> str | None:
    """Some emitters name the conversation only on their events."""
    if (session := context_of(readers, "session_id")) is None:
        of_events = [
            FieldReader(reader.span, event.attributes, index_for(event.attributes, "").sources)
            for reader in readers
            for event in reader.span.events
            if not _SESSION_KEYS.isdisjoint(event.attributes)
        ]
        session = context_of(of_events, "session_id")
    return text_or_none(session)


def prompts_of(readers: Sequence[FieldReader]) -> str | None:
    """All the prompts that the spans name, else the one that the resource does."""
    if prompts := joined_prompts(chain.from_iterable(map(FieldReader.prompts, readers))):
        return prompts
    version = from_resource(readers, "prompt_version")
    return version and prompt_label(from_resource(readers, "prompt_name"), version)


def from_resource(readers: Sequence[FieldReader], name: str) -> str | None:
    if not readers or name not in RESOURCE_KEYS:
        return None
    value = text_or_none(first(readers[0].span.origin.resource, *RESOURCE_KEYS[name]))
    return None if value is None or value.startswith("unknown_service") else value


def content_switch(span: Span) -> str:
    """How to turn content on in the instrumentation that recorded a span."""
    switches = {prefix: switch for dialect in DIALECTS for prefix, switch in dialect.content_switches.items()}
    for dialect in (genai.DIALECT, *fields_of(span)[1].dialects):
        switches |= dialect.content_switches
    scope = span.origin.scope_name
    while scope not in switches:
        scope = scope.rpartition(".")[0]
    return switches[scope]


def kept_attributes(readers: Sequence[FieldReader], patterns: Sequence[str]) -> dict[str, Any]:
    """The attributes that match a glob. The topmost span's value wins, and a span's wins over a resource's.

    What a source put in `runtree.attributes`, such as the other keys of a chat log's line, is always kept.
    """
    given = decoded(readers[0].span.attributes.get("runtree.attributes")) if readers else None
    if not patterns and not given:
        return {}
    found: dict[str, Any] = {}
    for reader in reversed(readers):
        found |= reader.span.origin.resource
    for reader in reversed(readers):
        found |= reader.span.attributes
    keys = sorted(key for key in found if any(fnmatchcase(key, pattern) for pattern in patterns))
    kept = {key: found[key] for key in keys if not key.startswith("runtree.")} | (given if type(given) is dict else {})
    return loads(mend_surrogates(as_json(kept)))  # type: ignore[no-any-return]
