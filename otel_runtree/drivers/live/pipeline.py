"""The path in an agent's process: store what arrives, then build and queue what the assembler releases."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from otel_runtree.drivers.live import clock
from otel_runtree.drivers.live.assembler import Assembler
from otel_runtree.drivers.live.counts import Counts, describe
from otel_runtree.drivers.live.delivery import Delivery
from otel_runtree.drivers.live.release import REMAINDER_WARNING, Release, Releaser, TraceVisibility
from otel_runtree.drivers.live.settings import MB, LiveSettings
from otel_runtree.drivers.live.store import LastRelease, SpanStore, TraceTotals
from otel_runtree.model.span import Loss, TraceEntry
from otel_runtree.pipeline.build import ItemBuilder

# Releases are committed in groups, since a transaction for each would cost more. This bounds an item's delay.
_COMMIT_EVERY = 0.03
# Retention is counted in minutes, so pruning need not run at every step.
_PRUNE_EVERY = 0.5
# The ids of this many traces that were written before their end are kept, which takes about a megabyte.
_MAX_UNFINISHED_IDS = 10_000


@dataclass
class Pipeline:
    """Only one thread may use it at a time. Inside `while_building`, another may add to and discard other traces.

    A method that raises, as on a full disk, can be called again without loss.
    """

    settings: LiveSettings
    store: SpanStore
    builder: ItemBuilder
    delivery: Delivery
    counts: Counts
    visibility: TraceVisibility
    while_building: Callable[[str], AbstractContextManager[object]] = nullcontext

    def __post_init__(self) -> None:
        self.assembler = Assembler(self.settings)
        self._uncommitted: list[Release] = []
        self._releaser = Releaser(self.builder, self.visibility, self.while_building)
        self._written_unfinished: OrderedDict[str, None] = OrderedDict()
        """The traces that had running spans when they were last released."""
        self._pruned_at = 0.0

    def add(self, entries: Iterable[TraceEntry]) -> None:
        self._commit()
        traces = defaultdict(list)
        for entry in entries:
            traces[entry.trace_id].append(entry)
        for trace_id, new_entries in traces.items():
            if trace_id in self._written_unfinished and not self.store.holds(trace_id):
                new_entries.append(Loss(trace_id, *REMAINDER_WARNING))
        self.resume(self.store.add(traces))

    def discard(self, trace_id: str) -> None:
        self._commit()
        self.store.forget(trace_id, clock.now())
        self.assembler.close(trace_id)

    def resume(self, all_totals: Iterable[TraceTotals]) -> None:
        """Start the wait for traces that the store already holds."""
        now = clock.now()
        for totals in all_totals:
            self.assembler.arrived(totals, now)

    def release_due(self, deadline: float) -> None:
        # The time is read once. A trace that falls due during this call must wait, since its next spans may be among
        # those that the driver has yet to add.
        now = clock.now()
        self.release(iter(lambda: self.assembler.due(now), None), deadline)
        self._prune(now)

    def _prune(self, now: float) -> None:
        if now >= self._pruned_at + _PRUNE_EVERY:
            self._pruned_at = now
            self.store.prune(now - self.settings.retention, self.settings.retention_mb * MB, now)

    def release_ended(self, deadline: float) -> None:
        """Release, without the usual wait, each trace whose top span has ended."""
        self.release(((trace_id, "flush") for trace_id in self.assembler.ended_ids()), deadline)

    def release_all(self, deadline: float) -> None:
        self.release(((trace_id, "shutdown") for trace_id in self.assembler.open_ids()), deadline)

    def release(self, traces: Iterable[tuple[str, str]], deadline: float) -> None:
        """Build and queue the items of these traces, each given as its id and the reason, until the deadline."""
        self._commit()
        commit_at = clock.now() + _COMMIT_EVERY
        for trace_id, reason in traces:
            if trace_id in self.assembler and (release := self._prepare(trace_id, reason)):
                self.assembler.close(trace_id)
                self._uncommitted.append(release)
            if (now := clock.now()) >= deadline:
                break
            if now >= commit_at:
                self._commit()
                self._prune(now)
                commit_at = now + _COMMIT_EVERY
        self._commit()

    def _prepare(self, trace_id: str, reason: str) -> Release | None:
        try:
            stored = self.store.load(trace_id)
            return self._releaser.release(
                trace_id, reason, stored, lambda: self.assembler.postpone(trace_id, clock.now())
            )
        except BaseException as error:  # Even a predicate's sys.exit() must not end the thread.
            return Release(trace_id, reason, LastRelease(), error=describe(error))

    def _commit(self) -> None:
        if not (releases := self._uncommitted):
            return
        now, store = clock.now(), self.store
        with store.transaction():
            for release in releases:
                if release.error is not None:
                    store.set_aside(release.trace_id, release.error, now)
                elif release.reason == "size":
                    store.forget(release.trace_id, now)
                else:
                    store.mark(release.trace_id, release.written, None if release.stays_open else now)
            self.delivery.post_feedback([late for release in releases for late in release.feedback], now)
            self.delivery.post([release.finished for release in releases if release.finished], now)
        self._uncommitted = []
        self.delivery.wake()
        for release in releases:
            release.count(self.counts)
            if release.reason in ("capacity", "size") and release.has_running_spans:
                message = f"Trace {release.trace_id} was written before its end: see max_open_mb and max_trace_mb"
                self.counts.warn("cut", release.reason, message)
            if release.stays_open:
                self.assembler.set_running(release.trace_id, 1, True, now)
            self._written_unfinished.pop(release.trace_id, None)
            if release.has_running_spans:
                self._written_unfinished[release.trace_id] = None
                if len(self._written_unfinished) > _MAX_UNFINISHED_IDS:
                    self._written_unfinished.popitem(last=False)
