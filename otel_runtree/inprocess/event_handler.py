"""Turns queued events into stored entries, and owns this process's pipeline, journal and delivery."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from math import inf
from typing import TYPE_CHECKING, Any

from opentelemetry.trace import TraceFlags

from otel_runtree.build import ItemBuilder, ItemSettings
from otel_runtree.inprocess.event_queue import LOGGED, STARTED, trace_id_of
from otel_runtree.inprocess.running import RunningSpans, snapshots
from otel_runtree.live import clock
from otel_runtree.live.counts import Counts, describe
from otel_runtree.live.delivery import Delivery
from otel_runtree.live.pipeline import Pipeline
from otel_runtree.live.settings import Count, LiveSettings
from otel_runtree.live.store import Loss, MemoryStore, TraceEntry
from otel_runtree.live.untraced import OWN_TRACE_ID
from otel_runtree.settings import setting
from otel_runtree.sinks.settings import SinkSettings
from otel_runtree.sources.sdk import read_log, read_span

if TYPE_CHECKING:
    from otel_runtree.live.journal.journal import Journal

# Looking for dead processes' slots takes a lock on each, so it is not done at every step.
_ADOPT_EVERY = 5.0
_DROPPED = "Spans of this trace were dropped, since they came faster than they could be converted (see max_queue)."


@dataclass(frozen=True)
class InProcessSettings(LiveSettings):
    max_queue: int = setting(65_536, "Span starts, span ends and log records that may wait for our thread.", Count)
    exit_hooks: bool = setting(True, "Deliver the last items on SIGTERM and before os._exit too.", bool)


@dataclass(frozen=True)
class DriverConfig:
    """All that is needed to make an `EventHandler`, which is done again after a fork."""

    live: InProcessSettings
    items: ItemSettings
    sinks: SinkSettings
    sees_starts: bool


class EventHandler:
    """Only one thread may use it at a time. `inherited` has the ids of the traces that were running at a fork."""

    def __init__(self, config: DriverConfig, counts: Counts, inherited: Iterable[str] | None = None) -> None:
        self._config = config
        self._counts = counts
        self.running = RunningSpans(sees_starts=config.sees_starts, forked=inherited is not None)
        self.journal: Journal | None = None
        if config.live.state:
            from otel_runtree.live.journal.journal import take_slot

            self.journal = take_slot(config.live.state, fsync=config.live.fsync, counts=counts)
        try:
            self.delivery = Delivery(config.live, config.sinks, self.journal, counts, drops_when_full=True)
            builder = ItemBuilder(config.items, with_spans=self.delivery.needs_spans)
        except Exception:
            if self.journal:
                self.journal.close()
            raise
        store = self.journal.spans if self.journal else MemoryStore()
        self.pipeline = Pipeline(config.live, store, builder, self.delivery, counts, self.running)
        self.unstored: list[TraceEntry] = []
        """Entries that the journal failed to take. While there are any, further events should stay in the queue."""
        self._inherited = inherited or ()
        self._maintained_at: float | None = None
        self.delivery.start()

    def handle(self, events: Iterable[tuple[int, Any]], lost: Iterable[int] = ()) -> None:
        """Store the events. `lost` has the ids of the traces of which a full queue dropped something."""
        entries = self.unstored
        entries += [Loss(f"{trace_id:032x}", "dropped_spans", _DROPPED) for trace_id in lost]
        started: list[Any] = []
        for kind, payload in events:
            try:
                self._read(kind, payload, entries, started)
            except Exception as error:
                message = f"A span or log record is unreadable: {describe(error)}"
                self._counts.warn("dropped", "unreadable", message)
                with suppress(AttributeError):
                    entries.append(Loss(f"{trace_id_of(kind, payload):032x}", "unreadable_span", message))
        if self.journal:
            # Running spans are stored too, so that the item of a killed process still has its root and agents.
            entries += snapshots(span for span in started if span.end_time is None)
        if entries:
            self.pipeline.add(entries)
            self.unstored = []
        now = clock.now()
        for trace_id, count, top_running in self.running.changes():
            self.pipeline.assembler.set_running(trace_id, count, top_running, now)
        while self.running.count > self._config.live.max_queue:
            oldest = next(iter(self.running.traces))
            self.pipeline.release([(f"{oldest:032x}", "capacity")], now)
            self.running.abandon(oldest)

    def _read(self, kind: int, payload: Any, entries: list[TraceEntry], started: list[Any]) -> None:
        if kind == LOGGED:
            entries.append(read_log(payload))
            self.running.touch(payload.log_record.trace_id)
            return
        # A SpanContext is a tuple, and unpacking it saves three property calls.
        trace_id, span_id, _, flags = payload.context[:4]
        if not flags & TraceFlags.SAMPLED or trace_id == OWN_TRACE_ID:
            return
        if kind == STARTED:
            self.running.start(payload, trace_id, span_id, self.pipeline.store.holds)
            started.append(payload)
            return
        if self._config.sees_starts:
            self.running.end(trace_id, span_id)
        entries.append(read_span(payload))

    def maintain(self) -> None:
        """Finish what dead processes left in the state folder, and take up retried traces. Call it before each step."""
        if self._maintained_at is None:
            # The slot's last owner may have been a sibling process with spans of the traces that we inherited, so
            # those are written before the traces are marked as forgotten.
            if self.journal:
                self._release_traces_of(self.journal)
            for trace_id in self._inherited:
                self.pipeline.store.forget(trace_id, clock.now())
        elif clock.now() < self._maintained_at + _ADOPT_EVERY:
            return
        self._maintained_at = clock.now()
        if self.journal:
            self.pipeline.resume(self.journal.spans.reopen_retried())
            self._adopt(self.journal)

    def _adopt(self, own: Journal) -> None:
        from otel_runtree.live.journal.journal import abandoned_slots

        try:
            own.reclaim_space(clock.now())
            for slot in abandoned_slots(own):
                # The backlog moves first, or an old item in it would replace the newer revision that is built next.
                for sink in self.delivery.backlogs():
                    slot.transfer_backlog(sink, own)
                self._release_traces_of(slot)
                slot.reclaim_space(clock.now())
                self.delivery.wake()
        except Exception as error:
            message = f"Cannot tidy the state folder or adopt a slot in it: {describe(error)}"
            self._counts.warn("errors", "state", message)

    def _release_traces_of(self, slot: Journal) -> None:
        """Build the slot's open traces into our own outboxes."""
        nothing_runs = RunningSpans(sees_starts=self._config.sees_starts, forked=False)
        pipeline = replace(self.pipeline, store=slot.spans, visibility=nothing_runs)
        pipeline.resume(slot.spans.open_traces())
        pipeline.resume(slot.spans.reopen_retried())
        pipeline.release_all(inf)
        pipeline.release_due(inf)

    def close(self, deadline: float) -> None:
        if self.unstored:
            self._counts.warn("dropped", "journal", "The journal could not take the last spans", len(self.unstored))
        if self.delivery.close(deadline) and self.journal:
            self.journal.close()
