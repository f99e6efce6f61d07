"""Hands each finished trace to every sink's outbox."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from otel_runtree.finished import FinishedTrace
from otel_runtree.live.counts import Counts
from otel_runtree.live.courier import Courier
from otel_runtree.live.outbox import Backlog, MemoryOutbox
from otel_runtree.live.settings import MB, LiveSettings
from otel_runtree.sinks.base import Sink
from otel_runtree.sinks.settings import SinkSettings
from otel_runtree.sinks.targets import open_sink, target_name

if TYPE_CHECKING:
    from otel_runtree.live.journal.journal import Journal


class Delivery:
    """With `sheds`, a full outbox loses new items. Without it the driver must heed `is_full` and stop its intake."""

    def __init__(
        self, settings: LiveSettings, sinks: SinkSettings, journal: Journal | None, counts: Counts, *, sheds: bool
    ) -> None:
        self._max_backlog = settings.max_backlog_mb * MB
        self._durable = journal is not None
        self._counts = counts
        self._sheds = sheds
        self.couriers = [
            Courier(name, open_sink(target, sinks, journal.notes(name)), journal.outbox(name), counts)
            if journal
            else Courier(name, open_sink(target, sinks), MemoryOutbox(), counts)
            for name, target in name_targets(settings.targets).items()
        ]

    @property
    def needs_spans(self) -> bool:
        return any(_needs_spans(courier) for courier in self.couriers)

    def backlogs(self) -> dict[str, Backlog]:
        return {courier.name: courier.outbox.backlog() for courier in self.couriers}

    def is_full(self) -> bool:
        return any(backlog.size >= self._max_backlog for backlog in self.backlogs().values())

    def start(self) -> None:
        for courier in self.couriers:
            courier.start()

    def post(self, traces: Sequence[FinishedTrace], now: float) -> None:
        if not traces:
            return
        for courier in self.couriers:
            if self._sheds and courier.outbox.backlog().size >= self._max_backlog:
                message = f"The backlog of {courier.name} has reached max_backlog_mb, so new items for it are dropped"
                self._counts.warn("undelivered", courier.name, message, len(traces))
                continue
            wanted = traces if _needs_spans(courier) else [FinishedTrace(trace.item) for trace in traces]
            courier.outbox.put(wanted, now + courier.settle_seconds)

    def wake(self) -> None:
        for courier in self.couriers:
            courier.wake()
            courier.let_catch_up()

    def flush(self, deadline: float, *, through_failures: bool = True) -> bool:
        for courier in self.couriers:
            courier.hurry(deadline)
        emptied = [courier.wait_until_empty(deadline, through_failures=through_failures) for courier in self.couriers]
        return all(emptied)

    def close(self, deadline: float) -> bool:
        """Deliver what can be, and stop. False if a sink is stuck in a write."""
        # What a journal holds can wait for the next start, so a failing sink need not delay the exit.
        self.flush(deadline, through_failures=not self._durable)
        stopped = [courier.stop(deadline) for courier in self.couriers]
        for name, backlog in self.backlogs().items():
            if backlog.items and not self._durable:
                message = f"{backlog.items} items had not reached {name} at shutdown; set state to keep such items"
                self._counts.warn("undelivered", name, message, backlog.items)
        return all(stopped)


def name_targets(targets: Sequence[Sink | str]) -> dict[str, Sink | str]:
    """A target given twice counts once. Two sinks of one name are told apart by their order."""
    named: dict[str, Sink | str] = {}
    for target in targets:
        name = target_name(target)
        if name not in named:
            named[name] = target
        elif not isinstance(target, str) and named[name] is not target:
            named[f"{name}#{len(named) + 1}"] = target
    return named


def _needs_spans(courier: Courier) -> bool:
    return getattr(courier.sink, "needs_spans", False)
