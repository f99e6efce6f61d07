"""The public methods that the processor and the exporter share."""

from __future__ import annotations

from otel_runtree.inprocess.lifecycle import Lifecycle


class Driver:
    _lifecycle: Lifecycle

    def force_flush(self, timeout_millis: float | None = None) -> bool:
        """Deliver every trace whose top span has ended. False if the time, by default 30 seconds, ran out."""
        return self._lifecycle.force_flush(30_000 if timeout_millis is None else timeout_millis)

    def shutdown(self, timeout_millis: float | None = None) -> None:
        """Deliver every trace, finished or not, and stop. The time defaults to the `shutdown_timeout` setting."""
        self._lifecycle.shutdown(timeout_millis)

    def stats(self) -> dict[str, int]:
        """Counts for this process, such as `skipped.no_agent_work` and `dropped.queue_full`."""
        return self._lifecycle.stats()
