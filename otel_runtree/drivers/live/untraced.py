"""Keeps our own work from being traced, since its spans would come back to us and make more work."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from opentelemetry import context, trace

OWN_TRACE_ID = int.from_bytes(b"otel_runtree/own")
"""The trace of any span that a sink, predicate or redactor starts in spite of the suppression."""

_OWN_PARENT = trace.NonRecordingSpan(trace.SpanContext(OWN_TRACE_ID, 1, is_remote=False))


@contextmanager
def untraced() -> Iterator[None]:
    suppressed = context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True, context.Context())
    token = context.attach(trace.set_span_in_context(_OWN_PARENT, suppressed))
    try:
        yield
    finally:
        context.detach(token)


def start_thread(work: Callable[[], None], name: str) -> threading.Thread:
    thread = threading.Thread(target=untraced()(work), name=name, daemon=True)
    thread.start()
    return thread
