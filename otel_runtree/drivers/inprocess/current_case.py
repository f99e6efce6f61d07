"""The case that the calling code is playing, and how it gets onto the spans that start meanwhile."""

from __future__ import annotations

import secrets
import threading
from asyncio import CancelledError, current_task
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple
from weakref import WeakSet

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import Span, SpanProcessor, TracerProvider

from otel_runtree.model.cases import ATTEMPT_ATTRIBUTE, CASE_ID_ATTRIBUTE


class _Attempt(NamedTuple):
    """It is kept in the context and not on the case, since several tasks may play one case at once."""

    attributes: dict[str, str]
    roots: list[Span]
    cleanup: ExitStack
    outer: _Attempt | None
    earlier_threads: frozenset[threading.Thread]


_attempt: ContextVar[_Attempt | None] = ContextVar("otel_runtree.case", default=None)
# A thread starts with an empty context, and Python does not record who started it. Only a block on the main thread,
# and outside asyncio, is sure to be the program's one piece of work, so only its new threads are taken to be its own.
_main_attempts: list[_Attempt] = []
_joined_providers: WeakSet[Any] = WeakSet()
_lock = threading.Lock()


def enter_case(case_id: str) -> None:
    _join_global_provider()
    cleanup = ExitStack()
    # Under a span around the whole loop or test session, all the cases would be one trace, and so one item.
    if trace.get_current_span().get_span_context().is_valid:
        cleanup.enter_context(trace.use_span(trace.INVALID_SPAN))
    attributes = {CASE_ID_ATTRIBUTE: case_id, ATTEMPT_ATTRIBUTE: secrets.token_hex(6)}
    _attempt.set(attempt := _Attempt(attributes, [], cleanup, _attempt.get(), frozenset(threading.enumerate())))
    if threading.current_thread() is threading.main_thread() and not _is_in_task():
        _main_attempts.append(attempt)
        cleanup.callback(_main_attempts.remove, attempt)


def _is_in_task() -> bool:
    try:
        return current_task() is not None
    except RuntimeError:  # No event loop is running.
        return False


def leave_case(error: BaseException | None) -> None:
    if not (attempt := _attempt.get()):
        return
    # A timeout arrives as a cancellation. Other interruptions, such as Ctrl-C or a skipped test, are no failure.
    if isinstance(error, Exception | CancelledError) and all(root.status.is_ok for root in attempt.roots):
        # The program must get its own exception, whatever its span processors do.
        with suppress(Exception):
            _record_failure(attempt, error)
    _attempt.set(attempt.outer)
    attempt.cleanup.close()


def _record_failure(attempt: _Attempt, error: BaseException) -> None:
    """An exception that no run has recorded, as from a tool between bare model calls, gets a run of its own."""
    provider = trace.get_tracer_provider()
    if attempt.roots:
        # The agent may have a provider of its own, and only its spans lead to that provider's processors.
        resource, processors = attempt.roots[-1].resource, attempt.roots[-1]._span_processor
        provider = TracerProvider(resource=resource, active_span_processor=processors, shutdown_on_exit=False)  # type: ignore[arg-type]
    # Only a trace with an agent or a model call becomes an item.
    attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "case", **attempt.attributes}
    span = provider.get_tracer("otel_runtree").start_span("case", Context(), attributes=attributes)
    span.record_exception(error)
    span.set_status(trace.StatusCode.ERROR, type(error).__name__)
    span.end()


def mark_with_case(span: Span) -> None:
    if attempt := _attempt.get() or (_main_attempts and _attempt_that_started_thread()):
        span.set_attributes(attempt.attributes)
        if span.parent is None:
            attempt.roots.append(span)


def _attempt_that_started_thread() -> _Attempt | None:
    thread = threading.current_thread()
    return next((attempt for attempt in reversed(_main_attempts) if thread not in attempt.earlier_threads), None)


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
