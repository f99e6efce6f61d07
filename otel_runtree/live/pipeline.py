"""The path that every live driver shares: store what arrives, and build and post what the assembler releases."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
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

_COMMIT_EVERY = 0.03
_PRUNE_EVERY = 0.5
_WAITS_FOR_PARENTS = frozenset({"root", "remote_parent"})
_CUT = "The trace passed max_spans or max_trace_mb. What came after is in an item of its own."


class TraceVisibility:
    """What a driver knows beyond the stored spans. This one is the sidecar's, which joins every process's spans."""

    def sees_only_part(self, topology: Topology) -> bool:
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


class Pipeline:
    """Used by one thread. A method that raises, as on a full disk, has lost nothing and can be called again."""

    def __init__(
        self,
        settings: LiveSettings,
        store: SpanStore,
        builder: ItemBuilder,
        delivery: Delivery,
        counts: Counts,
        visibility: TraceVisibility,
    ) -> None:
        self.assembler = Assembler(settings)
        self._settings = settings
        self._store = store
        self._builder = builder
        self._delivery = delivery
        self._counts = counts
        self._visibility = visibility
        self._uncommitted: list[_Release] = []
        self._pruned_at = 0.0

    def add(self, entries: Iterable[TraceEntry]) -> None:
        self._commit()
        traces = defaultdict(list)
        for entry in entries:
            traces[entry.trace_id].append(entry)
        with self._store.transaction():
            all_totals = self._store.add(traces)
        self.resume(all_totals)

    def resume(self, all_totals: Iterable[TraceTotals]) -> None:
        """Start the wait for traces that the store already holds."""
        now = clock.now()
        for totals in all_totals:
            self.assembler.arrived(totals, now)

    def release_due(self, deadline: float) -> None:
        # What falls due meanwhile must wait: its next spans may be among those that the driver has yet to add.
        now = clock.now()
        self._release(iter(lambda: self.assembler.due(now), None), deadline, self.assembler.postpone)
        if now >= self._pruned_at + _PRUNE_EVERY:
            self._pruned_at = now
            with self._store.transaction():
                self._store.prune(now - self._settings.retention, self._settings.retention_mb * MB, now)

    def release_ended(self, deadline: float) -> None:
        """Release, without the usual wait, each trace whose top span has ended."""
        ended = ((trace_id, "flush") for trace_id in self.assembler.ended_ids())
        self._release(ended, deadline, lambda trace_id, now: True)

    def release_all(self, deadline: float) -> None:
        everything = ((trace_id, "shutdown") for trace_id in self.assembler.open_ids())
        self._release(everything, deadline, self.assembler.postpone)

    def release_one(self, trace_id: str, reason: str) -> None:
        self._release(iter([(trace_id, reason)]), clock.now(), self.assembler.postpone)

    def _release(
        self, offers: Iterator[tuple[str, str]], deadline: float, postpone: Callable[[str, float], bool]
    ) -> None:
        self._commit()
        commit_at = clock.now() + _COMMIT_EVERY
        for trace_id, reason in offers:
            if release := self._prepare(trace_id, reason, postpone):
                self.assembler.close(trace_id)
                self._uncommitted.append(release)
            if (now := clock.now()) >= deadline:
                break
            if now >= commit_at:
                self._commit()
                commit_at = now + _COMMIT_EVERY
        self._commit()

    def _prepare(self, trace_id: str, reason: str, postpone: Callable[[str, float], bool]) -> _Release | None:
        try:
            stored = self._store.load(trace_id)
            unended = self._visibility.unended(trace_id)
            topology = Topology([*stored.entries, *unended] if unended else stored.entries)
            may_wait = reason in _WAITS_FOR_PARENTS or (reason == "flush" and topology.has_only_remote_parent)
            if may_wait and topology.has_gap and postpone(trace_id, clock.now()):
                return None
            if reason == "size" and (unended or topology.has_gap):
                topology.losses.append(("span_limit", _CUT))
            release = self._build(trace_id, reason, stored, topology)
            release.stays_open = reason == "age" and bool(unended)
        except BaseException as error:  # Even a predicate's sys.exit() must not end the thread.
            return _Release(trace_id, reason, LastRelease(), error=describe(error))
        return release

    def _build(self, trace_id: str, reason: str, stored: StoredTrace, topology: Topology) -> _Release:
        last = stored.written
        unchanged = LastRelease(last.revision, len(stored.entries), last.part)
        if not has_new_entries(stored):
            return _Release(trace_id, reason, unchanged, skipped="nothing_new")
        is_part = stored.is_remainder or self._visibility.sees_only_part(topology)
        part = (last.part or topology.part_name()) if is_part else None
        built = self._builder.build(
            Trace(trace_id, topology.records, last.revision + 1, part, sorted(set(topology.losses)))
        )
        if isinstance(built, FinishedTrace):
            return _Release(trace_id, reason, LastRelease(last.revision + 1, len(stored.entries), part), built)
        return _Release(trace_id, reason, unchanged, skipped=built.reason)

    def _commit(self) -> None:
        if not (releases := self._uncommitted):
            return
        now, store = clock.now(), self._store
        with store.transaction():
            for release in releases:
                if release.error is not None:
                    store.set_aside(release.trace_id, release.error, now)
                elif release.reason == "size":
                    store.forget(release.trace_id, now)
                else:
                    store.mark(release.trace_id, release.written, None if release.stays_open else now)
            self._delivery.post([release.finished for release in releases if release.finished], now)
        self._uncommitted = []
        self._delivery.wake()
        for release in releases:
            self._count(release)
            if release.stays_open:
                self.assembler.set_running(release.trace_id, 1, True, now)

    def _count(self, release: _Release) -> None:
        self._counts.add("released", release.reason)
        if release.skipped:
            self._counts.add("skipped", release.skipped)
        if release.error:
            message = f"Trace {release.trace_id} could not be converted: {release.error}"
            self._counts.warn("skipped", "conversion_failed", message)
