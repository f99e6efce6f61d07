"""The span exporter, for setups that take only an exporter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from otel_runtree.drivers.helper.config import resolve_config
from otel_runtree.drivers.inprocess.lifecycle import InProcessDriver, Lifecycle
from otel_runtree.sinks.targets import Target


class RunTreeSpanExporter(InProcessDriver, SpanExporter):
    """Writes one item for each agent run to the targets, shortly after the run's root span is exported.

    It takes the settings of `RunTreeSpanProcessor`, which also sees spans start and is the better choice.
    """

    def __init__(self, *targets: Target, **settings: Any) -> None:
        self._lifecycle = Lifecycle(resolve_config(targets, settings, sees_starts=False))

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        for span in spans:
            self._lifecycle.writer.end(span)
        return SpanExportResult.FAILURE if self._lifecycle.is_closed else SpanExportResult.SUCCESS

    def shutdown(self, timeout_millis: float | None = None) -> None:
        """Deliver every trace and stop. Only a timeout that is shorter than `shutdown_timeout` is a limit.

        The batch processor always offers 30 seconds, which a large backlog may need more than.
        """
        is_limit = timeout_millis is not None and timeout_millis < self._lifecycle.config.live.shutdown_timeout * 1000
        super().shutdown(timeout_millis if is_limit else None)
