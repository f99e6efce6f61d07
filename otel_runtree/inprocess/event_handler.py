"""One process's pipeline: turns the events's events into entries, and owns the store, the journal and delivery."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from typing import TYPE_CHECKING, Any

from otel_runtree.build import ItemBuilder, ItemSettings
from otel_runtree.inprocess.event_queue import ENDED, LOGGED, STARTED, trace_id_of
from otel_runtree.inprocess.running import RunningSpans, snapshots
from otel_runtree.live import clock
from otel_runtree.live.counts import Counts, describe
from otel_runtree.live.delivery import Delivery
from otel_runtree.live.pipeline import Pipeline
from otel_runtree.live.settings import InProcessSettings
from otel_runtree.live.store import Loss, MemoryStore, SpanStore, TraceEntry
from otel_runtree.live.untraced import OWN_TRACE_ID
from otel_runtree.sinks.settings import SinkSettings
from otel_runtree.sources.sdk import read_log, read_span

if TYPE_CHECKING:
    from otel_runtree.live.journal.journal import Journal

_ADOPT_EVERY = 5.0
_SAMPLED = 0x01
_DROPPED = "Spans of this trace were dropped, since they came faster than they could be converted (see max_queue)."


@dataclass(frozen=True)
class DriverConfig:
    """What a handler is made from, also after a fork."""

    live: InProcessSettings
    items: ItemSettings
    sinks: SinkSettings
    sees_starts: bool


class EventHandler:
    """Used by one thread at a time. `inherited` names the traces that were under way at a fork."""

    def __init__(self, config: DriverConfig, counts: Counts, inherited: Iterable[str] | None = None) -> None:
        self._config = config
        self._counts = counts
        self.running = RunningSpans(sees_starts=config.sees_starts, forked=inherited is not None)
        self.journal: Journal | None = None
        if config.live.state:
            from otel_runtree.live.journal.slots import take_slot

            self.journal = take_slot(config.live.state, fsync=config.live.fsync)
        try:
            self.delivery = Delivery(config.live, config.sinks, self.journal, counts, drops_when_full=True)
            self._builder = ItemBuilder(config.items, with_spans=self.delivery.needs_spans)
        except Exception:
            self._close_journal()
            raise
        self._store: SpanStore = self.journal.spans if self.journal else MemoryStore()
        self.pipeline = Pipeline(config.live, self._store, self._builder, self.delivery, counts, self.running)
        self._unstored: list[TraceEntry] = []
        self._inherited = inherited or ()
        self._maintained_at: float | None = None
        self.delivery.start()

    @property
    def has_unstored_entries(self) -> bool:
        """The journal has not taken the last events, so more should stay in the events."""
        return bool(self._unstored)

    def take(self, events: Iterable[tuple[int, Any]], lost: Iterable[int] = ()) -> None:
        entries = self._unstored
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
            # Should the process be killed, its item still has a root and its agents' names.
            entries += snapshots(span for span in started if span.end_time is None)
        if entries:
            self.pipeline.add(entries)
            self._unstored = []
        now = clock.now()
        for trace_id, count, top_running in self.running.changes():
            self.pipeline.assembler.set_running(trace_id, count, top_running, now)
        while self.running.count > self._config.live.max_queue:
            oldest = self.running.oldest()
            self.pipeline.release_one(f"{oldest:032x}", "capacity")
            self.running.abandon(oldest)

    def _read(self, kind: int, payload: Any, entries: list[TraceEntry], started: list[Any]) -> None:
        if kind == LOGGED:
            entries.append(read_log(payload))
            self.running.touch(payload.log_record.trace_id)
            return
        # A SpanContext is a tuple, and unpacking it saves three property calls.
        trace_id, span_id, _, flags = payload.context[:4]
        if not flags & _SAMPLED or trace_id == OWN_TRACE_ID:
            return
        if kind == STARTED:
            self.running.start(payload, trace_id, span_id, self._store.holds)
            started.append(payload)
            return
        if self._config.sees_starts:
            self.running.end(trace_id, span_id)
        entries.append(read_span(payload))

    def recover_dropped_ends(self) -> None:
        self.take([(ENDED, span) for span in self.running.ended_without_event()])

    def maintain(self) -> None:
        """Call this before each step. It deals with what other processes left."""
        if self._maintained_at is None:
            self._move_in()
        elif clock.now() < self._maintained_at + _ADOPT_EVERY:
            return
        self._maintained_at = clock.now()
        if self.journal:
            self.pipeline.resume(self.journal.spans.reopen_retried())
            self._adopt(self.journal)

    def _move_in(self) -> None:
        # The slot's last owner may have been a sibling, with spans of the very traces that we inherited.
        if self.journal:
            self._finish(self.journal)
        for trace_id in self._inherited:
            self._store.forget(trace_id, clock.now())

    def _adopt(self, own: Journal) -> None:
        from otel_runtree.live.journal.slots import abandoned_slots

        try:
            own.reclaim_space(clock.now())
            for slot in abandoned_slots(own):
                # The backlog first, or an item in it would take the place of its own next revision.
                for sink in self.delivery.backlogs():
                    slot.transfer_backlog(sink, own)
                self._finish(slot)
                slot.reclaim_space(clock.now())
                self.delivery.wake()
        except Exception as error:
            self._counts.warn(
                "errors", "state", f"Cannot tidy the state folder or adopt a slot in it: {describe(error)}"
            )

    def _finish(self, slot: Journal) -> None:
        """Build the slot's open traces into our own outboxes."""
        nothing_runs = RunningSpans(sees_starts=self._config.sees_starts, forked=False)
        pipeline = Pipeline(self._config.live, slot.spans, self._builder, self.delivery, self._counts, nothing_runs)
        pipeline.resume(slot.spans.open_traces())
        pipeline.resume(slot.spans.reopen_retried())
        pipeline.release_all(inf)
        pipeline.release_due(inf)

    def close(self, deadline: float) -> None:
        if self._unstored:
            self._counts.warn("dropped", "journal", "The journal could not take the last spans", len(self._unstored))
        if self.delivery.close(deadline):
            self._close_journal()

    def _close_journal(self) -> None:
        if self.journal:
            self.journal.close()
