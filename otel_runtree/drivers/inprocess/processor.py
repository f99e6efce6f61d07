"""The span processor."""

from __future__ import annotations

from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor

from otel_runtree.drivers.helper.config import resolve_config
from otel_runtree.drivers.inprocess.current_case import mark_with_case
from otel_runtree.drivers.inprocess.lifecycle import InProcessDriver, Lifecycle
from otel_runtree.drivers.inprocess.logs import LogProcessor
from otel_runtree.drivers.inprocess.span_limits import lift_caps_through_span
from otel_runtree.sinks.targets import Target


class RunTreeSpanProcessor(InProcessDriver, SpanProcessor):
    """Writes one item for each agent run to the targets, as soon as the run ends.

    `docs/attaching.md` lists the settings. One that cannot be used raises ValueError here; nothing raises later.
    """

    def __init__(self, *targets: Target, **settings: Any) -> None:
        self._lifecycle = Lifecycle(resolve_config(targets, settings, sees_starts=True))
        self._limits_seen: object = None
        self.log_processor: Any = LogProcessor(lambda emitted: self._lifecycle.writer.log(emitted))
        """Add this to a LoggerProvider, and messages that are recorded as log records reach the items."""

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if (limits := getattr(span, "_limits", None)) is not self._limits_seen:
            self._limits_seen = limits
            lift_caps_through_span(span)
        mark_with_case(span)
        self._lifecycle.writer.start(span)

    def on_end(self, span: ReadableSpan) -> None:
        self._lifecycle.writer.end(span)
