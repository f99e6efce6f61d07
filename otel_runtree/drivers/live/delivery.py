"""Hands each finished trace to every sink's outbox."""

from __future__ import annotations

from collections.abc import Sequence

from otel_runtree.drivers.live.conversion import Outcome
from otel_runtree.drivers.live.counts import log
from otel_runtree.drivers.live.journal.journal import Journal
from otel_runtree.drivers.live.journal.outbox import Backlog
from otel_runtree.drivers.live.settings import MB, LiveSettings
from otel_runtree.drivers.live.sink_worker import SinkWorker
from otel_runtree.model.finished import Feedback, feedback_only
from otel_runtree.sinks.base import Sink, StoresFeedback
from otel_runtree.sinks.settings import SinkSettings
from otel_runtree.sinks.targets import NOWHERE_TO_KEEP_SPANS, open_sink, target_name

CLOSE_SECONDS = 1.0
"""A target's thread gets this many seconds to end its write and close the target."""


class Delivery:
    """The driver must stop taking spans while `is_full` returns True.

    With `drops_when_full`, a target that takes nothing does not count for that. It loses new items instead, so that it
    holds up no other.
    """

    def __init__(self, settings: LiveSettings, sinks: SinkSettings, journal: Journal, *, drops_when_full: bool) -> None:
        self._max_backlog = settings.max_backlog_mb * MB
        self._counts = journal.counts
        self._drops_when_full = drops_when_full
        self.workers = []
        for name, target in name_targets(settings.targets).items():
            sink = open_sink(target, sinks, journal.notes(name), keep_spans=settings.keep_spans)
            self.workers.append(SinkWorker(name, sink, journal))
        self.needs_spans = any(worker.needs_spans for worker in self.workers)
        self.keeps_spans = any(worker.keeps_spans for worker in self.workers)
        if settings.keep_spans and not self.keeps_spans:
            log.warning(NOWHERE_TO_KEEP_SPANS)

    def backlogs(self) -> dict[str, Backlog]:
        return {worker.name: worker.outbox.backlog() for worker in self.workers}

    def is_full(self) -> bool:
        return any(self._has_no_room(worker) for worker in self.workers if not self._may_lose_items(worker))

    def _has_no_room(self, worker: SinkWorker) -> bool:
        return worker.outbox.backlog().size >= self._max_backlog

    def _may_lose_items(self, worker: SinkWorker) -> bool:
        return self._drops_when_full and worker.takes_nothing()

    def start(self) -> None:
        for worker in self.workers:
            worker.start()

    def post(self, outcome: Outcome, now: float) -> None:
        for worker in self.workers:
            if self._may_lose_items(worker) and self._has_no_room(worker):
                message = f"The backlog of {worker.name} has reached max_backlog_mb, so new items for it are dropped"
                self._counts.warn("undelivered", worker.name, message)
                continue
            with_more = outcome.item_with_kept if worker.keeps_spans else worker.needs_spans and outcome.item_with_spans
            worker.outbox.put_packed(outcome.item_id, with_more or outcome.item, now + worker.settle_seconds)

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

    def hurry(self, deadline: float) -> None:
        """Until the deadline, ignore `settle_seconds` and shorten the back-off."""
        for worker in self.workers:
            worker.hurry(deadline)

    def flush(self, deadline: float) -> None:
        """Wait for the outboxes to be empty. A sink that fails is not waited for, since the journal keeps its items."""
        self.hurry(deadline)
        for worker in self.workers:
            worker.wait_until_empty(deadline)

    def stop(self, deadline: float) -> bool:
        """Return False if a sink is still inside a write at the deadline."""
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
