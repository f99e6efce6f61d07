"""The span exporter, for setups that take only an exporter."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from otel_runtree.live.guest.guest import Guest, make_plan
from otel_runtree.live.guest.inbox import ENDED
from otel_runtree.sinks.base import Sink


class RunTreeSpanExporter(SpanExporter):
    """Writes one item for each agent run to the targets, shortly after the run's root span is exported.

    It takes the settings of `RunTreeSpanProcessor`, which also sees spans start and is the better choice.
    """

    def __init__(self, *targets: Sink | str | os.PathLike[str], **settings: Any) -> None:
        self._guest = Guest(make_plan(targets, settings, sees_starts=False))

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        for span in spans:
            self._guest.inbox.offer(ENDED, span)
        return SpanExportResult.FAILURE if self._guest.is_closed else SpanExportResult.SUCCESS

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Deliver every trace whose top span has been exported. False if the time ran out."""
        return self._guest.force_flush(timeout_millis)

    def shutdown(self, timeout_millis: float | None = None) -> None:
        """Deliver every trace, finished or not, and stop. The time defaults to the `shutdown_timeout` setting."""
        self._guest.shutdown(timeout_millis)

    def stats(self) -> dict[str, int]:
        """Counts for this process, such as `released.root` and `dropped.queue_full`."""
        return self._guest.stats()
