"""Turns queued events into stored entries, and owns this process's pipeline, journal and delivery."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from math import inf
from typing import TYPE_CHECKING, Any

from opentelemetry.trace import TraceFlags

from otel_runtree.drivers.inprocess.event_queue import LOGGED, STARTED, ShedTraces, trace_id_of
from otel_runtree.drivers.inprocess.running import RunningSpans, snapshots
from otel_runtree.drivers.live import clock
from otel_runtree.drivers.live.counts import Counts, describe
from otel_runtree.drivers.live.delivery import Delivery
from otel_runtree.drivers.live.pipeline import Pipeline
from otel_runtree.drivers.live.settings import MB, Count, LiveSettings, Megabytes
from otel_runtree.drivers.live.store import MemoryStore, estimate_memory
from otel_runtree.drivers.live.untraced import OWN_TRACE_ID
from otel_runtree.model.settings import setting
from otel_runtree.model.span import Loss, TraceEntry
from otel_runtree.pipeline.build import ItemBuilder, ItemSettings
from otel_runtree.sinks.settings import SinkSettings
from otel_runtree.sources.sdk import read_log, read_span

if TYPE_CHECKING:
    from otel_runtree.drivers.live.journal.journal import Journal

# Looking for dead processes' slots takes a lock on each, so it is not done at every step.
_ADOPT_EVERY = 5.0
_DROPPED_WARNING = (
    "Spans of this trace were dropped, since they came faster than they could be converted (see max_queue)."
)
# Traces are written early from this share of `max_open_mb` on, so that none is dropped while conversion keeps up.
_EARLY_SHARE = 0.8
# In a journal the spans are compressed and take no memory, so this many times `max_open_mb` of them may be open.
_JOURNAL_FACTOR = 32


@dataclass(frozen=True)
class InProcessSettings(LiveSettings):
    max_queue: int = setting(65_536, "Span starts, span ends and log records that may wait for our thread.", Count)
    max_queue_mb: float = setting(256.0, "Megabytes of spans that may wait to be stored.", Megabytes)
    exit_hooks: bool = setting(True, "Deliver the last items on SIGTERM and before os._exit too.", bool)


@dataclass(frozen=True)
class DriverConfig:
    """All that is needed to make an `EventHandler`, which is done again after a fork."""

    live: InProcessSettings
    items: ItemSettings
    sinks: SinkSettings
    sees_starts: bool


def count_shed_trace(counts: Counts, limit: str) -> None:
    message = f"Spans come faster than they are converted and have reached {limit}, so whole traces are dropped"
    counts.warn("dropped", "traces", message)


class EventHandler:
    """Only one thread may use it at a time. `inherited` has the ids of the traces that were running at a fork.

    The thread that converts holds `free_while_building` except while it builds an item, which may take any time. A
    second thread that acquires it may call `handle` and `shed_excess`.
    """

    def __init__(
        self, config: DriverConfig, counts: Counts, shed: ShedTraces, inherited: Iterable[str] | None = None
    ) -> None:
        self._config = config
        self._counts = counts
        self.running = RunningSpans(sees_starts=config.sees_starts, forked=inherited is not None)
        self.journal: Journal | None = None
        if config.live.state:
            from otel_runtree.drivers.live.journal.journal import take_slot

            self.journal = take_slot(config.live.state, fsync=config.live.fsync, counts=counts)
        try:
            self.delivery = Delivery(config.live, config.sinks, self.journal, counts, drops_when_full=True)
            builder = ItemBuilder(
                config.items, with_spans=self.delivery.needs_spans, keep_spans=self.delivery.keeps_spans
            )
        except Exception:
            if self.journal:
                self.journal.close()
            raise
        store = self.journal.spans if self.journal else MemoryStore()
        max_open_mb = config.live.max_open_mb * (_JOURNAL_FACTOR if self.journal else 1)
        self._max_open = max_open_mb * MB
        limits = replace(config.live, max_open_mb=max_open_mb * _EARLY_SHARE)
        self.pipeline = Pipeline(limits, store, builder, self.delivery, counts, self.running, self._while_building)
        self.free_while_building = threading.Lock()
        self.free_while_building.acquire()
        self._trace_being_built = ""
        self._shed = shed
        self.unstored: list[TraceEntry] = []
        """Entries that the journal failed to take, or whose trace is being built."""
        self._inherited = inherited or ()
        self._maintained_at: float | None = None
        self.delivery.start()

    def handle(self, events: Iterable[tuple[int, Any]], lost: Iterable[int] = ()) -> None:
        """Store the events. `lost` has the ids of the traces that lost an event because the queue was full."""
        entries = self.unstored
        entries += [
            Loss(f"{trace_id:032x}", "dropped_spans", _DROPPED_WARNING)
            for trace_id in lost
            if trace_id not in self._shed
        ]
        started: list[Any] = []
        for kind, payload in events:
            try:
                self._read(kind, payload, entries, started)
            except Exception as error:
                message = f"A span or log record is unreadable: {describe(error)}"
                self._counts.warn("dropped", "unreadable", message)
                if numeric_id := trace_id_of(kind, payload):
                    entries.append(Loss(f"{numeric_id:032x}", "unreadable_span", message))
        if self.journal:
            # Running spans are stored too, so that the item of a killed process still has its root and agents.
            entries += snapshots(span for span in started if span.end_time is None)
        try:
            if ready := [entry for entry in entries if entry.trace_id != self._trace_being_built]:
                self.pipeline.add(ready)
                self.unstored = [entry for entry in entries if entry.trace_id == self._trace_being_built]
        finally:
            self._shed_unstored_excess()
        now = clock.now()
        for trace_id, count, top_running in self.running.changes(except_for=int(self._trace_being_built or "0", 16)):
            self.pipeline.assembler.set_running(trace_id, count, top_running, now)

    @property
    def unstored_memory(self) -> int:
        return sum(map(estimate_memory, self.unstored))

    def release_due(self, deadline: float) -> None:
        while self.running.count > self._config.live.max_queue and clock.now() < deadline:
            oldest = next(iter(self.running.traces))
            self.pipeline.release([(f"{oldest:032x}", "capacity")], deadline)
            self.running.abandon(oldest)
            self.handle(())
        self.pipeline.release_due(deadline)

    @contextmanager
    def _while_building(self, trace_id: str) -> Iterator[None]:
        self._trace_being_built = trace_id
        self.free_while_building.release()
        try:
            yield
        finally:
            self.free_while_building.acquire()
            self._trace_being_built = ""

    def shed_excess(self) -> None:
        """Drop the newest traces while too much waits behind the one that is being built."""
        assembler = self.pipeline.assembler
        while assembler.bytes_apart_from(self._trace_being_built) > self._max_open and (
            newest := assembler.newest_apart_from(self._trace_being_built)
        ):
            self.pipeline.discard(newest)
            self._ignore_from_now_on(newest, "max_open_mb")

    def _shed_unstored_excess(self) -> None:
        excess = self.unstored_memory - self._config.live.max_queue_mb * MB
        if excess <= 0:
            return
        memories: Counter[str] = Counter()
        for entry in self.unstored:
            memories[entry.trace_id] += estimate_memory(entry)
        shed = set()
        while excess > 0:
            trace_id, memory = memories.popitem()
            shed.add(trace_id)
            excess -= memory
        for trace_id in shed:
            self._ignore_from_now_on(trace_id, "max_queue_mb")
        self.forget_shed([int(trace_id, 16) for trace_id in shed])

    def forget_shed(self, trace_ids: list[int]) -> None:
        """Drop the earlier spans of traces that were shed while their later spans were still queued."""
        if not (shed := {f"{trace_id:032x}" for trace_id in trace_ids}):
            return
        self.unstored = [entry for entry in self.unstored if entry.trace_id not in shed]
        for trace_id in shed:
            self.running.abandon(int(trace_id, 16))
            if trace_id not in self.pipeline.assembler:
                continue
            if not self.journal and trace_id != self._trace_being_built:
                self.pipeline.discard(trace_id)
            else:
                # The stored spans cannot be discarded now, since the journal may be failing or they are being built. So
                # the trace gets a warning, and its item is not taken for complete.
                self.unstored.append(Loss(trace_id, "dropped_spans", _DROPPED_WARNING))
                self.pipeline.assembler.set_running(trace_id, 0, False, clock.now())

    def _ignore_from_now_on(self, trace_id: str, limit: str) -> None:
        self._shed.add(int(trace_id, 16))
        self.running.abandon(int(trace_id, 16))
        count_shed_trace(self._counts, limit)

    def _read(self, kind: int, payload: Any, entries: list[TraceEntry], started: list[Any]) -> None:
        if self._shed and self._shed.has(trace_id_of(kind, payload)):
            return
        if kind == LOGGED and not payload.log_record.trace_id:
            self._counts.warn("dropped", "no_trace_id", "a score was dropped, since its log record has no trace id")
            return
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
        from otel_runtree.drivers.live.journal.journal import abandoned_slots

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
        pipeline = replace(self.pipeline, store=slot.spans, visibility=nothing_runs, while_building=nullcontext)
        pipeline.resume(slot.spans.open_traces())
        pipeline.resume(slot.spans.reopen_retried())
        pipeline.release_all(inf)
        pipeline.release_due(inf)

    def close(self, deadline: float) -> None:
        if self.unstored:
            self._counts.warn("dropped", "journal", "The last spans could not be stored", len(self.unstored))
        if self.delivery.close(deadline) and self.journal:
            self.journal.close()
