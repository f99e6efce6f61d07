"""The case that the calling code is playing, and how it gets onto the spans that start meanwhile."""

from __future__ import annotations

import secrets
import threading
from contextvars import ContextVar
from typing import Any, NamedTuple
from weakref import WeakSet

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import Span, SpanProcessor

from otel_runtree.model.cases import ATTEMPT_ATTRIBUTE, CASE_ID_ATTRIBUTE


class _Playing(NamedTuple):
    attributes: dict[str, str]
    outer: _Playing | None
    """It is kept here and not on the case, since several tasks may play one case at once."""


_playing: ContextVar[_Playing | None] = ContextVar("otel_runtree.case", default=None)
_joined_providers: WeakSet[Any] = WeakSet()
_lock = threading.Lock()


def enter_case(case_id: str) -> None:
    _join_global_provider()
    _playing.set(_Playing({CASE_ID_ATTRIBUTE: case_id, ATTEMPT_ATTRIBUTE: secrets.token_hex(6)}, _playing.get()))


def leave_case() -> None:
    playing = _playing.get()
    _playing.set(playing and playing.outer)


def mark_with_case(span: Span) -> None:
    if playing := _playing.get():
        span.set_attributes(playing.attributes)


class CaseMarker(SpanProcessor):
    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        mark_with_case(span)

    def force_flush(self, timeout_millis: int = 0) -> bool:
        return True


def _join_global_provider() -> None:
    """A program that only exports its spans, as to the sidecar, has no processor of ours that would mark them."""
    provider: Any = trace.get_tracer_provider()
    with _lock:
        if hasattr(provider, "add_span_processor") and provider not in _joined_providers:
            provider.add_span_processor(CaseMarker())
            _joined_providers.add(provider)
