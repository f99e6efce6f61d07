"""The span processor."""

from __future__ import annotations

import os
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor

from otel_runtree.live.driver import Driver
from otel_runtree.live.guest.guest import Guest, make_plan
from otel_runtree.live.guest.inbox import ENDED, STARTED
from otel_runtree.live.logs import LogProcessor
from otel_runtree.sinks.base import Sink


class RunTreeSpanProcessor(Driver, SpanProcessor):
    """Writes one item for each agent run to the targets, as soon as the run ends.

    `docs/attaching.md` lists the settings. One that cannot be used raises ValueError here; nothing raises later.
    """

    def __init__(self, *targets: Sink | str | os.PathLike[str], **settings: Any) -> None:
        self._guest = Guest(make_plan(targets, settings, sees_starts=True))
        self._inbox = self._guest.inbox
        self.log_processor: Any = LogProcessor(self._inbox)
        """Add this to a LoggerProvider, and messages that are recorded as log records reach the items."""

    # These two run on the agent's thread, so `Inbox.offer` is written out in them to save a call.

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        inbox = self._inbox
        inbox.append((STARTED, span))
        if len(inbox) > inbox.alarm:
            inbox.attend()

    def on_end(self, span: ReadableSpan) -> None:
        inbox = self._inbox
        inbox.append((ENDED, span))
        if len(inbox) > inbox.alarm:
            inbox.attend()
