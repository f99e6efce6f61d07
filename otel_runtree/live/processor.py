"""The span processor."""

from __future__ import annotations

import os
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor

from otel_runtree.live.guest.guest import Guest, make_plan
from otel_runtree.live.guest.inbox import ENDED, STARTED
from otel_runtree.live.logs import LogProcessor
from otel_runtree.sinks.base import Sink


class RunTreeSpanProcessor(SpanProcessor):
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

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Deliver every trace whose top span has ended. False if the time ran out."""
        return self._guest.force_flush(timeout_millis)

    def shutdown(self, timeout_millis: float | None = None) -> None:
        """Deliver every trace, finished or not, and stop. The time defaults to the `shutdown_timeout` setting."""
        self._guest.shutdown(timeout_millis)

    def stats(self) -> dict[str, int]:
        """Counts for this process, such as `released.ended` and `dropped.queue_full`."""
        return self._guest.stats()
