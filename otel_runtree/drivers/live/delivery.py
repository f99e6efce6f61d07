"""Hands each finished trace to every sink's outbox."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from otel_runtree.drivers.live.counts import Counts, log
from otel_runtree.drivers.live.outbox import Backlog, MemoryOutbox
from otel_runtree.drivers.live.settings import MB, LiveSettings
from otel_runtree.drivers.live.sink_worker import SinkWorker
from otel_runtree.model.finished import Feedback, FinishedTrace, feedback_only, narrowed
from otel_runtree.sinks.base import Sink, StoresFeedback
from otel_runtree.sinks.settings import SinkSettings
from otel_runtree.sinks.targets import NOWHERE_TO_KEEP_SPANS, open_sink, target_name

if TYPE_CHECKING:
    from otel_runtree.drivers.live.journal.journal import Journal


class Delivery:
    """With `drops_when_full`, a full outbox loses new items.

    Without it nothing is dropped, and the driver must stop accepting spans while `is_full` returns True.
    """

    def __init__(
        self,
        settings: LiveSettings,
        sinks: SinkSettings,
        journal: Journal | None,
        counts: Counts,
        *,
        drops_when_full: bool,
    ) -> None:
        self._max_backlog = settings.max_backlog_mb * MB
        self._durable = journal is not None
        self._counts = counts
        self._drops_when_full = drops_when_full
        open_target = partial(open_sink, settings=sinks, keep_spans=settings.keep_spans)
        self.workers = [
            SinkWorker(name, open_target(target, notes=journal.notes(name)), journal.outbox(name), counts)
            if journal
            else SinkWorker(name, open_target(target), MemoryOutbox(), counts)
            for name, target in name_targets(settings.targets).items()
        ]
        self.needs_spans = any(worker.needs_spans for worker in self.workers)
        self.keeps_spans = any(worker.keeps_spans for worker in self.workers)
        if settings.keep_spans and not self.keeps_spans:
            log.warning(NOWHERE_TO_KEEP_SPANS)

    def backlogs(self) -> dict[str, Backlog]:
        return {worker.name: worker.outbox.backlog() for worker in self.workers}

    def is_full(self) -> bool:
        return any(backlog.size >= self._max_backlog for backlog in self.backlogs().values())

    def start(self) -> None:
        for worker in self.workers:
            worker.start()

    def post(self, traces: Sequence[FinishedTrace], now: float) -> None:
        if not traces:
            return
        for worker in self.workers:
            if self._drops_when_full and worker.outbox.backlog().size >= self._max_backlog:
                message = f"The backlog of {worker.name} has reached max_backlog_mb, so new items for it are dropped"
                self._counts.warn("undelivered", worker.name, message, len(traces))
                continue
            wanted = [narrowed(trace, spans=worker.needs_spans, kept=worker.keeps_spans) for trace in traces]
            worker.outbox.put(wanted, now + worker.settle_seconds)

    def post_feedback(self, feedback: Sequence[Feedback], now: float) -> None:
        """Queue late scores for the sinks that can keep them beside their items."""
        for worker in self.workers if feedback else ():
            if isinstance(worker.sink, StoresFeedback):
                worker.outbox.put([feedback_only(feedback)], now)
            else:
                message = f"{worker.name} cannot take a score that came after its item; a folder or a file can"
                self._counts.warn("dropped", "late_score", message, len(feedback))

    def wake(self) -> None:
        for worker in self.workers:
            worker.wake()
            worker.let_catch_up()

    def flush(self, deadline: float, *, wait_for_retries: bool = True) -> bool:
        """Wait for all outboxes to be empty. Without `wait_for_retries`, a sink that fails is not waited for."""
        for worker in self.workers:
            worker.begin_flush(deadline)
        emptied = [worker.wait_until_empty(deadline, wait_for_retries=wait_for_retries) for worker in self.workers]
        return all(emptied)

    def flush_before_exit(self, deadline: float) -> None:
        # What a journal holds can wait for the next start, so a failing sink need not delay the exit.
        self.flush(deadline, wait_for_retries=not self._durable)
        for name, backlog in self.backlogs().items():
            if backlog.items and not self._durable:
                message = f"{backlog.items} items had not reached {name} at shutdown; set state to keep such items"
                self._counts.warn("undelivered", name, message, backlog.items)

    def close(self, deadline: float) -> bool:
        """Deliver until the deadline, and stop the workers. Return False if a sink is still inside a write."""
        self.flush_before_exit(deadline)
        stopped = [worker.stop(deadline) for worker in self.workers]
        return all(stopped)


def name_targets(targets: Sequence[Sink | str]) -> dict[str, Sink | str]:
    """The targets by name. One that is given twice counts once, and a second sink with the same name gets a number."""
    named: dict[str, Sink | str] = {}
    for target in targets:
        name = target_name(target)
        if name not in named:
            named[name] = target
        elif not isinstance(target, str) and named[name] is not target:
            named[f"{name}#{len(named) + 1}"] = target
    return named
