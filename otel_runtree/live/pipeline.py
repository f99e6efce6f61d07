"""The path that both live drivers share: store what arrives, then build and queue what the assembler releases."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from otel_runtree.build import ItemBuilder
from otel_runtree.finished import FinishedTrace
from otel_runtree.live import clock
from otel_runtree.live.assembler import Assembler
from otel_runtree.live.counts import Counts, describe
from otel_runtree.live.delivery import Delivery
from otel_runtree.live.settings import MB, LiveSettings
from otel_runtree.live.store import LastRelease, SpanStore, StoredTrace, TraceEntry, TraceTotals
from otel_runtree.live.topology import Topology, has_new_entries
from otel_runtree.span import Span, Trace

# Releases are committed in groups, since a transaction for each would cost more. This bounds an item's delay.
_COMMIT_EVERY = 0.03
# Retention is counted in minutes, so pruning need not run at every step.
_PRUNE_EVERY = 0.5
_SPAN_LIMIT_WARNING = "The trace passed max_spans or max_trace_mb. What came after is in an item of its own."


class TraceVisibility:
    """What a driver can see of a trace beyond its stored spans.

    These defaults are the sidecar's, which receives the spans of every process but never sees one start.
    """

    def sees_only_part(self, topology: Topology) -> bool:
        """True if another process has the rest of the trace, so that this item needs an id of its own."""
        return False

    def unended(self, trace_id: str) -> Sequence[Span]:
        return ()


@dataclass(slots=True)
class _Release:
    trace_id: str
    reason: str
    written: LastRelease
    finished: FinishedTrace | None = None
    skipped: str | None = None
    error: str | None = None
    stays_open: bool = False


@dataclass
class Pipeline:
    """Only one thread may use it. A method that raises, as on a full disk, can be called again without loss."""

    settings: LiveSettings
    store: SpanStore
    builder: ItemBuilder
    delivery: Delivery
    counts: Counts
    visibility: TraceVisibility

    def __post_init__(self) -> None:
        self.assembler = Assembler(self.settings)
        self._uncommitted: list[_Release] = []
        self._pruned_at = 0.0

    def add(self, entries: Iterable[TraceEntry]) -> None:
        self._commit()
        traces = defaultdict(list)
        for entry in entries:
            traces[entry.trace_id].append(entry)
        self.resume(self.store.add(traces))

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
            if release := self._prepare(trace_id, reason):
                self.assembler.close(trace_id)
                self._uncommitted.append(release)
            if (now := clock.now()) >= deadline:
                break
            if now >= commit_at:
                self._commit()
                commit_at = now + _COMMIT_EVERY
        self._commit()

    def _prepare(self, trace_id: str, reason: str) -> _Release | None:
        try:
            stored = self.store.load(trace_id)
            unended = self.visibility.unended(trace_id)
            topology = Topology([*stored.entries, *unended] if unended else stored.entries)
            if topology.has_gap and self._waits_for_parent(trace_id, reason, topology):
                return None
            if reason == "size" and (unended or topology.has_gap):
                topology.losses.append(("span_limit", _SPAN_LIMIT_WARNING))
            release = self._build(trace_id, reason, stored, topology)
            release.stays_open = reason == "age" and bool(unended)
        except BaseException as error:  # Even a predicate's sys.exit() must not end the thread.
            return _Release(trace_id, reason, LastRelease(), error=describe(error))
        return release

    def _waits_for_parent(self, trace_id: str, reason: str, topology: Topology) -> bool:
        if reason == "flush":  # A span with a remote parent has ended, but that does not prove that the trace has.
            return topology.is_under_remote_parent
        return reason in ("root", "remote_parent") and self.assembler.postpone(trace_id, clock.now())

    def _build(self, trace_id: str, reason: str, stored: StoredTrace, topology: Topology) -> _Release:
        last = stored.written
        unchanged = LastRelease(last.revision, len(stored.entries), last.part)
        if not has_new_entries(stored):
            return _Release(trace_id, reason, unchanged, skipped="nothing_new")
        is_part = stored.is_remainder or self.visibility.sees_only_part(topology)
        part = (last.part or topology.part_name()) if is_part else None
        built = self.builder.build(
            Trace(trace_id, topology.records, last.revision + 1, part, sorted(set(topology.losses)))
        )
        if isinstance(built, FinishedTrace):
            return _Release(trace_id, reason, LastRelease(last.revision + 1, len(stored.entries), part), built)
        return _Release(trace_id, reason, unchanged, skipped=built.reason)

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
            self.delivery.post([release.finished for release in releases if release.finished], now)
        self._uncommitted = []
        self.delivery.wake()
        for release in releases:
            self._count(release)
            if release.stays_open:
                self.assembler.set_running(release.trace_id, 1, True, now)

    def _count(self, release: _Release) -> None:
        self.counts.add("released", release.reason)
        if release.skipped:
            self.counts.add("skipped", release.skipped)
        if release.error:
            message = f"Trace {release.trace_id} could not be converted: {release.error}"
            self.counts.warn("skipped", "conversion_failed", message)
