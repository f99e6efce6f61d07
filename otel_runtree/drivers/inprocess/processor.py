"""The span processor."""

from __future__ import annotations

import os
from time import monotonic
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor

from otel_runtree.drivers.inprocess.event_queue import ENDED, STARTED
from otel_runtree.drivers.inprocess.lifecycle import InProcessDriver, Lifecycle, resolve_config
from otel_runtree.drivers.inprocess.logs import LogProcessor
from otel_runtree.sinks.base import Sink


class RunTreeSpanProcessor(InProcessDriver, SpanProcessor):
    """Writes one item for each agent run to the targets, as soon as the run ends.

    `docs/attaching.md` lists the settings. One that cannot be used raises ValueError here; nothing raises later.
    """

    def __init__(self, *targets: Sink | str | os.PathLike[str], **settings: Any) -> None:
        self._lifecycle = Lifecycle(resolve_config(targets, settings, sees_starts=True))
        self._events = self._lifecycle.events
        self.log_processor: Any = LogProcessor(self._events)
        """Add this to a LoggerProvider, and messages that are recorded as log records reach the items."""

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        # A start counts as zero bytes, since the agent keeps the span alive anyway until it ends.
        events = self._events
        if events.shed and events.refuses(STARTED, span):
            return
        events.append([STARTED, span, 0])
        if len(events) > events.notify_above:
            events.notify()

    def on_end(self, span: ReadableSpan) -> None:
        events = self._events
        if monotonic() >= events.unmeasured_until:
            events.offer(ENDED, span)
        elif not (events.shed and events.refuses(ENDED, span)):
            events.append([ENDED, span, 0])
            if len(events) > events.notify_above:
                events.notify()
