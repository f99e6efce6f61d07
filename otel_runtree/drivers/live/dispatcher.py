"""Gives each trace that is due to a worker, and records what comes back. Only one thread may use it.

From the moment that a trace is due until its outcome is recorded, it is out of the assembler. Spans that arrive
meanwhile are stored as usual, and the assembler hears of them afterwards. So a trace is never in two workers at once.

Small traces are sent in batches. Two kinds are isolated, which means that each is a batch of its own and that together
they never take more than half of the workers. Large traces are isolated to bound memory and to leave workers for the
small ones. Traces that were under way when a process died are isolated to find out which of them caused that.
"""

from __future__ import annotations

import sqlite3
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from math import inf

from otel_runtree.drivers.live import clock
from otel_runtree.drivers.live.assembler import Assembler, OpenTrace
from otel_runtree.drivers.live.conversion import Batch, Job, Outcome, TraceHeader, Workers
from otel_runtree.drivers.live.counts import log
from otel_runtree.drivers.live.delivery import Delivery
from otel_runtree.drivers.live.journal.codec import DECODE_ERRORS, unpacked_size
from otel_runtree.drivers.live.journal.database import MAX_CRASHES, OPEN, RETAINED, UNFINISHED
from otel_runtree.drivers.live.journal.journal import Journal
from otel_runtree.drivers.live.release import REMAINDER_WARNING, Release, Source
from otel_runtree.drivers.live.settings import MB, LiveSettings
from otel_runtree.drivers.live.stored import TopSpan, TraceTotals
from otel_runtree.model.span import Loss

# A batch takes a worker about a tenth of a second. A smaller one costs more in commits, and a larger one in delay.
_BATCH_TRACES, _BATCH_BYTES = 32, 2 * MB
# With two batches, a worker finds its next batch waiting even if the intake is busy just then.
_BATCHES_PER_WORKER = 2
# Converting takes several times a trace's size in memory, so a trace above this size is isolated.
_LARGE_TRACE = 16 * MB
# Whenever a busy process is killed, some trace is under way. If it is small and no worker died while converting it,
# it is probably not the cause, so it gets more attempts.
_MAX_CRASHES_IF_SMALL = 5


@dataclass(eq=False)
class _Conversion:
    """A trace that has been taken out of the assembler, and whose outcome is not yet recorded."""

    job: Job
    state: OpenTrace
    due_since: float
    is_isolated: bool
    rewrites: int = 0
    """How often the journal had been rewritten when it was read. After one more, what was read is out of date."""
    last_chunk: int = 0
    newer: TraceTotals | None = None
    """The trace's totals, if more of it has arrived since it was taken."""

    @property
    def trace_id(self) -> str:
        return self.job.header.trace_id


class Dispatcher:
    def __init__(
        self, settings: LiveSettings, journal: Journal, delivery: Delivery, pool: Workers, source: Source
    ) -> None:
        self._settings = settings
        self._journal, self._database, self._store = journal, journal.database, journal.spans
        self._running = journal.running if source is Source.PROCESSOR else None
        is_kept = source is Source.SIDECAR or settings.state
        self._where_set_aside = "See `otel-runtree refused`." if is_kept else "Set state to keep such traces."
        self._pool = pool
        self.delivery = delivery
        self.counts = journal.counts
        self._assembler = Assembler(settings)
        self._conversions: dict[str, _Conversion] = {}
        self._isolated: list[_Conversion] = []
        self._sent: dict[Batch, list[_Conversion]] = {}
        self._unrecorded: deque[Batch] = deque()
        self._crashes: dict[str, int] = {}
        self._deaths: dict[str, str] = {}
        self._behind_since = inf
        self._to_flush: Iterator[tuple[str, str]] = iter(())
        self._not_flushed: set[str] = set()

    def start(self) -> None:
        """Take up the traces that the journal holds already."""
        self._pool.grow()
        self._crashes = self._store.crashes()
        self.arrived(self._store.open_traces())

    def open_traces(self) -> int:
        return len(self._assembler) + len(self._conversions)

    def lag(self) -> float:
        """Seconds for which the earliest finished trace has been waiting for a worker."""
        return max(0.0, clock.now() - self._behind_since)

    def arrived(self, all_totals: Iterable[TraceTotals]) -> None:
        now = clock.now()
        for totals in all_totals:
            if conversion := self._conversions.get(totals.trace_id):
                conversion.newer = totals
                continue
            if self._running:
                self._running.count(totals)
            self._assembler.arrived(totals, now)

    def reopen_retried(self) -> None:
        all_totals = self._store.reopen_retried()
        for totals in all_totals:
            self._crashes.pop(totals.trace_id, None)
        self.arrived(all_totals)

    def is_with_a_worker(self, trace_id: str) -> bool:
        return trace_id in self._conversions

    def withdraw(self, trace_id: str) -> None:
        """Stop waiting for a trace whose entries have been taken out of the journal."""
        if trace_id in self._assembler:
            self._assembler.take(trace_id)

    def erase(self) -> None:
        """Carry out the erasure that `forget` has asked for. What the workers have now is not recorded."""
        self._journal.erase()
        for trace_id in filter(self._journal.erased.__contains__, self._assembler.open_ids()):
            self.withdraw(trace_id)

    def is_converting(self) -> bool:
        return bool(self._conversions)

    def advance(self, now: float) -> float:
        """Record what has finished and send what is due. Return the time before which nothing more will be due.

        `now` is a time by which all that had arrived is known to be stored.
        """
        self._step(iter(lambda: self._assembler.due(now), None))
        deadline = self._assembler.next_deadline()
        # A trace that is due for its size has no time of its own, so it counts from when it was first left waiting.
        behind_since = (deadline or min(self._behind_since, now)) if deadline <= now else inf
        self._behind_since = min(behind_since, self._isolated[0].due_since if self._isolated else inf)
        return deadline if deadline > now else inf

    def flush(self, *, everything: bool = False) -> bool:
        """Like `advance`, for all traces whose top span has ended, or for all. Return False once none is left."""
        self._step(self._to_flush)
        if self._conversions:
            return True
        ended = self._assembler.open_ids() if everything else self._assembler.ended_ids()
        if not (chosen := [trace_id for trace_id in ended if everything or trace_id not in self._not_flushed]):
            self._not_flushed.clear()
        self._to_flush = ((trace_id, "shutdown" if everything else "flush") for trace_id in chosen)
        self._step(self._to_flush)
        return bool(chosen)

    def stop(self) -> None:
        """Call this once the workers are ended. What they had stays in the journal, and no crash is counted for it."""
        with suppress(OSError, sqlite3.Error):
            for members in self._sent.values():
                self._store.add_crashes(_ids(members), -1)

    def _step(self, due: Iterator[tuple[str, str]]) -> None:
        while not self._pool.finished.empty():
            self._unrecorded.append(self._pool.finished.get())
        while self._unrecorded:
            self._record(self._unrecorded[0])
            del self._sent[self._unrecorded.popleft()]
        ready = self._pool.ready()
        while len(self._sent) < ready * _BATCHES_PER_WORKER:
            # `_next_batch` may find only traces that must be isolated, so those are looked at again after it.
            if not (members := self._next_isolated() or self._next_batch(due) or self._next_isolated()):
                break
            self._send(members)
        # An idle worker costs memory too, so one is started only if it would get something to do.
        if len(self._sent) > ready or (self._isolated and self._pool.size // 2 > max(1, ready // 2)):
            self._pool.grow()

    def _next_isolated(self) -> list[_Conversion]:
        while self._isolated:
            # The trace with the fewest crashes goes first. Otherwise the same trace would be under way just after every
            # start, and be set aside if the process keeps being killed for another reason.
            conversion = min(self._isolated, key=lambda waiting: self._crashes.get(waiting.trace_id, 0))
            trace_id = conversion.trace_id
            if not self._has_crashed_too_often(conversion.job.header):
                running = sum(members[0].is_isolated for members in self._sent.values())
                if running >= (1 if trace_id in self._crashes else max(1, self._pool.ready() // 2)):
                    break
                self._isolated.remove(conversion)
                return [conversion]
            cause = f"a process died {self._crashes[trace_id]} times while converting it"
            self._set_aside(conversion, f"{cause}; {self._deaths.pop(trace_id, 'perhaps it lacked memory')}")
            self._isolated.remove(conversion)
        return []

    def _has_crashed_too_often(self, header: TraceHeader) -> bool:
        is_likely_cause = header.is_large or header.trace_id in self._deaths
        return self._crashes.get(header.trace_id, 0) >= (MAX_CRASHES if is_likely_cause else _MAX_CRASHES_IF_SMALL)

    def _next_batch(self, due: Iterator[tuple[str, str]]) -> list[_Conversion]:
        members: list[_Conversion] = []
        size = 0
        for trace_id, reason in due:
            if trace_id not in self._assembler:  # A flush failed half-way, and the trace has been released since.
                continue
            state = self._assembler.take(trace_id)
            is_large = state.size > _LARGE_TRACE
            job = Job(TraceHeader(trace_id, is_large), (), reason)
            is_isolated = is_large or trace_id in self._crashes
            conversion = self._conversions[trace_id] = _Conversion(job, state, clock.now(), is_isolated)
            if is_isolated:
                self._isolated.append(conversion)
                continue
            members.append(conversion)
            if (size := size + state.size) >= _BATCH_BYTES or len(members) >= _BATCH_TRACES:
                break
        return members

    def _send(self, members: list[_Conversion]) -> None:
        try:
            for conversion in members:
                job, conversion.rewrites = conversion.job, self._journal.rewrites
                stored = self._store.load_without_entries(conversion.trace_id)
                job.header.written, job.header.is_remainder = stored.written, stored.is_remainder
                # An isolated trace may be large, so the worker's thread reads it as it sends it. A batch is small, and
                # reading it here is quicker.
                job.chunks = self._chunks(conversion) if conversion.is_isolated else list(self._chunks(conversion))
            self._store.add_crashes(_ids(members), 1)
        except Exception:
            for conversion in members:
                self._put_back(conversion)
            raise
        self._sent[batch := Batch([conversion.job for conversion in members])] = members
        self._pool.submit(batch)

    def _chunks(self, conversion: _Conversion) -> Iterator[bytes]:
        """The trace's chunks up to the limits of one item, which it may have passed while it waited."""
        limits, spans, size = self._settings, 0, 0
        for key, count, packed in self._store.chunks(conversion.trace_id):
            conversion.last_chunk = key
            yield packed
            with suppress(*DECODE_ERRORS):  # The worker will report the damage.
                size += unpacked_size(packed)
            if (spans := spans + count) >= limits.max_spans or size >= limits.max_trace_mb * MB:
                conversion.job.reason = "size"
                return

    def _record(self, batch: Batch) -> None:
        """Store a batch's outcomes. If that fails, as on a full disk, nothing has changed and it can be tried again."""
        members, now = self._sent[batch], clock.now()
        if batch.death:
            self._note_death(members, batch.death)
            return
        damage = next((outcome.damage for outcome in batch.outcomes if outcome.damage), None)
        if damage and members[0].rewrites == self._journal.rewrites:
            self._database.repair(damage)
        is_valid = batch.outcomes and members[0].rewrites == self._journal.rewrites
        outcomes = batch.outcomes if is_valid else [Outcome()] * len(members)
        results = list(zip(members, outcomes, strict=True))
        with self._database.transaction():
            if unreleased := [conversion for conversion, outcome in results if not outcome.release]:
                self._store.add_crashes(_ids(unreleased), -1)
            reopened = [self._store_outcome(conversion, outcome, now) for conversion, outcome in results]
        for (conversion, outcome), all_totals in zip(results, reopened, strict=True):
            if outcome.release:
                self._close(conversion, outcome.release, all_totals)
            else:
                self._put_back(conversion, has_gap=bool(is_valid))
        self.delivery.wake()

    def _store_outcome(self, conversion: _Conversion, outcome: Outcome, now: float) -> list[TraceTotals]:
        """Return the totals with which the trace is open again, if it is."""
        if not (release := outcome.release):
            return []
        self.delivery.post_feedback(release.feedback, now)
        if outcome.item:
            self.delivery.post(outcome, now)
        if release.error is not None:
            self._store.add_crashes([release.trace_id], -1)
            if not conversion.newer:
                self._store.set_aside(release.trace_id, release.error, now)
        elif release.reason == "size":
            remainder = self._store.expire_up_to(trace_id := release.trace_id, conversion.last_chunk, now)
            is_cut_while_running = self._running and release.is_unfinished
            return (
                self._store.add({trace_id: [Loss(trace_id, *REMAINDER_WARNING)]}) if is_cut_while_running else remainder
            )
        else:
            # Late spans of an expired trace lack their root too, but that root is known to have ended.
            may_go_on = release.is_unfinished and (conversion.state.top != TopSpan.ROOT or conversion.state.running)
            state = OPEN if conversion.newer else UNFINISHED if may_go_on else RETAINED
            self._store.mark(release.trace_id, release.written, state, now)
        if not conversion.newer:
            return []
        conversion.newer.revision = release.written.revision
        return [conversion.newer]

    def _note_death(self, members: list[_Conversion], death: str) -> None:
        self.counts.add("errors", "worker")
        what = f"trace {members[0].trace_id}" if len(members) == 1 else f"{len(members)} traces"
        log.warning("A worker died while converting %s: %s.", what, death)
        for conversion in members:
            trace_id, conversion.is_isolated = conversion.trace_id, True
            self._crashes[trace_id] = self._crashes.get(trace_id, 0) + 1
            self._deaths[trace_id] = death
            self._isolated.append(conversion)

    def _set_aside(self, conversion: _Conversion, cause: str) -> None:
        trace_id = conversion.trace_id
        self._store.set_aside(trace_id, cause, clock.now())
        del self._conversions[trace_id]
        self.counts.add("released", conversion.job.reason)
        self.counts.add("skipped", "conversion_failed")
        log.warning("Trace %s is set aside: %s. %s", trace_id, cause, self._where_set_aside)

    def _close(self, conversion: _Conversion, release: Release, reopened: list[TraceTotals]) -> None:
        del self._conversions[release.trace_id]
        self._crashes.pop(release.trace_id, None)
        self._deaths.pop(release.trace_id, None)
        release.count(self.counts)
        self.arrived(reopened)

    def _put_back(self, conversion: _Conversion, *, has_gap: bool = False) -> None:
        trace_id = conversion.trace_id
        del self._conversions[trace_id]
        if trace_id in self._journal.erased:
            return
        self._assembler.put_back(trace_id, conversion.state, has_gap=has_gap)
        if has_gap and conversion.job.reason == "flush":
            self._not_flushed.add(trace_id)
        self.arrived([conversion.newer] if conversion.newer else [])


def _ids(members: list[_Conversion]) -> list[str]:
    return [conversion.trace_id for conversion in members]
