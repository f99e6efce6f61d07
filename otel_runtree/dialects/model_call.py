"""The details of a model call that only its node in the run tree needs. Each is read once, when that is made."""

from __future__ import annotations

from typing import Any

from otel_runtree.dialects.indexed import IndexedEntry
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.reader import FieldReader
from otel_runtree.dialects.values import reason

_REASON_KEYS = ("finish_reason", "stop_reason", "finishReason", "stopReason", "done_reason")
# The keys that lead from a whole response to its reason, in the providers' formats and in LangChain's and Haystack's.
_REASON_HOLDERS = (
    *("choices", "candidates", "incomplete_details", "generations", "generation_info", "generationInfo"),
    *("message", "kwargs", "response_metadata", "replies", "meta"),
)
_DEEPEST_REASON = 8
_FIRST_TOKEN_EVENTS = frozenset(
    {"First Token Stream Event", "new_token", "gen_ai.content.completion.chunk", "llm.content.completion.chunk"}
)


def parameters(fields: FieldReader) -> dict[str, Any]:
    """Each attribute may hold a different parameter, so all are read. The better one wins where two disagree."""
    found = dict(fields.requested_parameters or ())
    for _, take, parse in reversed(fields.sources.get("parameters", ())):
        try:
            found |= parse(take(fields.attributes)) or {}
        except (ValueError, TypeError):
            continue
    return found


def finish_reason(fields: FieldReader) -> str | None:
    """The provider's own word, from an attribute or else from the response."""
    if stated := fields.get("finish_reason"):
        return str(stated)
    if found := _reason_in(fields.response):
        return found
    for value in (fields.get("reply"), None if fields.response else fields.get("output")):
        may_have_one = type(value) is not str or "_reason" in value or "Reason" in value
        if value and may_have_one and (found := _reason_in(decoded(value))):
            return found
    return None


def _reason_in(value: Any, depth: int = 0) -> str | None:
    if type(value) is IndexedEntry:
        return next((reason(value.values[at]) for at, path in enumerate(value.paths) if path in _REASON_KEYS), None)
    if type(value) is list and value and depth < _DEEPEST_REASON:
        return _reason_in(value[0], depth + 1)
    if type(value) is not dict or depth >= _DEEPEST_REASON:
        return None
    for key in _REASON_KEYS:
        if key in value and (found := reason(value[key])):
            return found
    for key in _REASON_HOLDERS:
        if inner := value.get(key):
            is_cut = key == "incomplete_details" and type(inner) is dict
            if found := reason(inner.get("reason")) if is_cut else _reason_in(inner, depth + 1):
                return found
    return None


def first_token_ms(fields: FieldReader) -> float | None:
    """How long the first chunk of a streamed reply took. A time outside the call is a mistake, and is left out."""
    span = fields.span
    if not (span.events or "first_token_ms" in fields.sources or "first_token_at" in fields.sources):
        return None
    waited = fields.get("first_token_ms")
    if waited is None:
        events = (event.time_ns for event in span.events if event.name in _FIRST_TOKEN_EVENTS)
        at_ns = fields.get("first_token_at") or next(events, None)
        waited = at_ns and (at_ns - span.start_ns) / 1e6
    if not waited or waited < 0 or (span.end_ns and waited > (span.end_ns - span.start_ns) / 1e6 + 1):
        return None
    return round(float(waited), 1)
