"""Gives each trace that is due to a worker, and records what comes back. Only the intake's thread may use it.

From the moment that a trace is due until its outcome is recorded, it is out of the assembler. Spans that arrive
meanwhile are stored as usual, and the assembler hears of them afterwards. So a trace is never in two workers at once.

Small traces travel in batches. Two kinds go alone, and never take more than half of the workers: large traces, to
bound memory and to leave workers for the small ones; and traces over which a process has died, to find the guilty one.
"""

from __future__ import annotations

import sqlite3
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from math import inf

from otel_runtree.drivers.live import clock
from otel_runtree.drivers.live.assembler import Assembler, OpenTrace
from otel_runtree.drivers.live.counts import log
from otel_runtree.drivers.live.delivery import Delivery
from otel_runtree.drivers.live.journal.codec import DECODE_ERRORS, unpacked_size
from otel_runtree.drivers.live.journal.database import MAX_CRASHES
from otel_runtree.drivers.live.journal.journal import Journal
from otel_runtree.drivers.live.release import Release
from otel_runtree.drivers.live.settings import MB
from otel_runtree.drivers.live.store import LastRelease, TraceTotals
from otel_runtree.drivers.sidecar.pool import Batch, Job, WorkerPool
from otel_runtree.drivers.sidecar.settings import SidecarSettings
from otel_runtree.drivers.sidecar.worker import Outcome, Start

# A batch takes a worker about a tenth of a second. A smaller one costs more in commits, and a larger one in delay.
_BATCH_TRACES, _BATCH_BYTES = 32, 2 * MB
# A worker finds its next batch waiting, even if the intake is busy just then.
_BATCHES_PER_WORKER = 2
_LARGE_TRACE = 16 * MB
# Whenever a busy sidecar is killed, some trace is under way. A small one that killed no worker is most likely innocent.
_MAX_CRASHES_IF_SMALL = 5


@dataclass(eq=False)
class _Taken:
    """A trace between the assembler and its recorded outcome."""

    job: Job
    state: OpenTrace
    taken_at: float
    is_alone: bool
    repairs: int = 0
    """How often the journal had been repaired when it was read. After one more, what was read is out of date."""
    last_chunk: int = 0
    newer: TraceTotals | None = None


class Dispatcher:
    def __init__(self, settings: SidecarSettings, journal: Journal, delivery: Delivery, pool: WorkerPool) -> None:
        self._settings = settings
        self._database, self._store = journal.database, journal.spans
        self._outboxes = [(worker, journal.outbox(worker.name)) for worker in delivery.workers]
        self._pool = pool
        self.delivery = delivery
        self.counts = journal.counts
        self._assembler = Assembler(settings)
        self._taken: dict[str, _Taken] = {}
        self._alone: list[_Taken] = []
        self._sent: dict[Batch, list[_Taken]] = {}
        self._unrecorded: deque[Batch] = deque()
        self._crashes: dict[str, int] = {}
        self._deaths: dict[str, str] = {}
        self._behind_since = inf
        self._to_flush: Iterator[tuple[str, str]] = iter(())
        self._not_flushed: set[str] = set()

    def start(self, wake: Callable[[], None]) -> None:
        """`wake` is called, from any thread, when `advance` has something to do."""
        self._pool.wake = wake
        self._pool.grow()
        self._crashes = self._store.crashes()
        self.arrived(self._store.open_traces())

    def open_traces(self) -> int:
        return len(self._assembler) + len(self._taken)

    def lag(self) -> float:
        """Seconds for which the earliest finished trace has been waiting for a worker."""
        return max(0.0, clock.now() - self._behind_since)

    def arrived(self, all_totals: Iterable[TraceTotals]) -> None:
        now = clock.now()
        for totals in all_totals:
            if taken := self._taken.get(totals.trace_id):
                taken.newer = totals
            else:
                self._assembler.arrived(totals, now)

    def reopen_retried(self) -> None:
        all_totals = self._store.reopen_retried()
        for totals in all_totals:
            self._crashes.pop(totals.trace_id, None)
        self.arrived(all_totals)

    def advance(self) -> float:
        """Record what has finished and send what is due. Return the time before which nothing more will be due."""
        now = clock.now()
        self._step(iter(lambda: self._assembler.due(now), None))
        deadline = self._assembler.next_deadline()
        # A trace that is due for its size has no time of its own, so it counts from when it was first left waiting.
        behind_since = (deadline or min(self._behind_since, now)) if deadline <= now else inf
        self._behind_since = min(behind_since, self._alone[0].taken_at if self._alone else inf)
        return deadline if deadline > now else inf

    def flush(self) -> bool:
        """Like `advance`, for all traces whose top span has ended. Return False once none is left."""
        self._step(self._to_flush)
        if self._taken:
            return True
        ended = [trace_id for trace_id in self._assembler.ended_ids() if trace_id not in self._not_flushed]
        self._to_flush = ((trace_id, "flush") for trace_id in ended)
        self._step(self._to_flush)
        return bool(ended)

    def stop(self) -> None:
        """End the workers. What they were converting stays in the journal, and is not blamed."""
        self._pool.stop()
        with suppress(OSError, sqlite3.Error):
            for members in self._sent.values():
                self._store.add_crashes(_ids(members), -1)

    def _step(self, due: Iterator[tuple[str, str]]) -> None:
        self._pool.kill_overdue()
        while not self._pool.finished.empty():
            self._unrecorded.append(self._pool.finished.get())
        while self._unrecorded:
            self._record(self._unrecorded[0])
            del self._sent[self._unrecorded.popleft()]
        ready = self._pool.ready()
        while len(self._sent) < ready * _BATCHES_PER_WORKER:
            # Making up a batch may find only traces that go alone.
            if not (members := self._next_alone() or self._next_batch(due) or self._next_alone()):
                break
            self._send(members)
        # An idle worker costs memory too, so one is started only if it would get something to do.
        if len(self._sent) > ready or (self._alone and self._pool.size // 2 > max(1, ready // 2)):
            self._pool.grow()

    def _next_alone(self) -> list[_Taken]:
        while self._alone:
            # The least suspect goes first. Otherwise one trace would be under way just after every start, and a
            # sidecar that keeps being killed for another reason would blame it each time.
            taken = min(self._alone, key=lambda one: self._crashes.get(one.job.start.trace_id, 0))
            trace_id = taken.job.start.trace_id
            if not self._is_deadly(taken.job.start):
                running = sum(members[0].is_alone for members in self._sent.values())
                if running >= (1 if trace_id in self._crashes else max(1, self._pool.ready() // 2)):
                    break
                self._alone.remove(taken)
                return [taken]
            cause = f"the sidecar or its worker died {self._crashes[trace_id]} times while converting it"
            self._set_aside(taken, f"{cause}; {self._deaths.pop(trace_id, 'perhaps it lacked memory')}")
            self._alone.remove(taken)
        return []

    def _is_deadly(self, start: Start) -> bool:
        is_likely = start.is_large or start.trace_id in self._deaths
        return self._crashes.get(start.trace_id, 0) >= (MAX_CRASHES if is_likely else _MAX_CRASHES_IF_SMALL)

    def _next_batch(self, due: Iterator[tuple[str, str]]) -> list[_Taken]:
        members: list[_Taken] = []
        size = 0
        for trace_id, reason in due:
            state = self._assembler.take(trace_id)
            is_large = state.size > _LARGE_TRACE
            job = Job(Start(trace_id, LastRelease(), False, is_large), (), reason)
            taken = self._taken[trace_id] = _Taken(job, state, clock.now(), is_large or trace_id in self._crashes)
            if taken.is_alone:
                self._alone.append(taken)
                continue
            members.append(taken)
            if (size := size + state.size) >= _BATCH_BYTES or len(members) >= _BATCH_TRACES:
                break
        return members

    def _send(self, members: list[_Taken]) -> None:
        try:
            for taken in members:
                job, taken.repairs = taken.job, self._database.repairs
                header = self._store.header(job.start.trace_id)
                job.start.written, job.start.is_remainder = header.written, header.is_remainder
                # The worker's own thread reads a trace that goes alone. For a batch, that would be slower.
                job.chunks = self._chunks(taken) if taken.is_alone else list(self._chunks(taken))
            self._store.add_crashes(_ids(members), 1)
        except Exception:
            for taken in members:
                self._put_back(taken)
            raise
        self._sent[batch := Batch([taken.job for taken in members])] = members
        self._pool.submit(batch)

    def _chunks(self, taken: _Taken) -> Iterator[bytes]:
        """The trace's chunks up to the limits of one item, which it may have passed while it waited."""
        limits, records, size = self._settings, 0, 0
        for key, count, packed in self._store.chunks(taken.job.start.trace_id, one_by_one=taken.is_alone):
            taken.last_chunk = key
            yield packed
            with suppress(*DECODE_ERRORS):  # The worker will report the damage.
                size += unpacked_size(packed)
            if (records := records + count) >= limits.max_spans or size >= limits.max_trace_mb * MB:
                taken.job.reason = "size"
                return

    def _record(self, batch: Batch) -> None:
        """Store a batch's outcomes. If that fails, as on a full disk, nothing has changed and it can be tried again."""
        members, now = self._sent[batch], clock.now()
        if batch.death:
            self._note_death(members, batch.death)
            return
        damage = next((outcome.damage for outcome in batch.outcomes if outcome.damage), None)
        if damage and members[0].repairs == self._database.repairs:
            self._database.repair(damage)
        is_valid = batch.outcomes and members[0].repairs == self._database.repairs
        outcomes = batch.outcomes if is_valid else [Outcome()] * len(members)
        with self._database.transaction():
            if unreleased := [taken for taken, outcome in zip(members, outcomes, strict=True) if not outcome.release]:
                self._store.add_crashes(_ids(unreleased), -1)
            reopened = [self._store_outcome(*pair, now) for pair in zip(members, outcomes, strict=True)]
        for taken, outcome, all_totals in zip(members, outcomes, reopened, strict=True):
            if outcome.release:
                self._close(taken, outcome.release, all_totals)
            else:
                self._put_back(taken, has_gap=bool(is_valid))
        self.delivery.wake()

    def _store_outcome(self, taken: _Taken, outcome: Outcome, now: float) -> list[TraceTotals]:
        """Return the totals with which the trace is open again, if it is."""
        if not (release := outcome.release):
            return []
        self.delivery.post_feedback(release.feedback, now)
        for worker, outbox in self._outboxes if outcome.item else ():
            packed = (worker.needs_spans and outcome.item_with_spans) or outcome.item
            outbox.put_packed(outcome.item_id, packed, now + worker.settle_seconds)
        if release.error is not None:
            self._store.add_crashes([release.trace_id], -1)
            if not taken.newer:
                self._store.set_aside(release.trace_id, release.error, now)
        elif release.reason == "size":
            return self._store.forget_up_to(release.trace_id, taken.last_chunk, now)
        else:
            self._store.mark(release.trace_id, release.written, None if taken.newer else now)
        if not taken.newer:
            return []
        taken.newer.revision = release.written.revision
        return [taken.newer]

    def _note_death(self, members: list[_Taken], death: str) -> None:
        self.counts.add("errors", "worker")
        what = f"trace {members[0].job.start.trace_id}" if len(members) == 1 else f"{len(members)} traces"
        log.warning("A worker died while converting %s: %s.", what, death)
        for taken in members:
            trace_id, taken.is_alone = taken.job.start.trace_id, True
            self._crashes[trace_id] = self._crashes.get(trace_id, 0) + 1
            self._deaths[trace_id] = death
            self._alone.append(taken)

    def _set_aside(self, taken: _Taken, cause: str) -> None:
        trace_id = taken.job.start.trace_id
        self._store.set_aside(trace_id, cause, clock.now())
        del self._taken[trace_id]
        self.counts.add("released", taken.job.reason)
        self.counts.add("skipped", "conversion_failed")
        log.warning("Trace %s is set aside: %s. See `otel-runtree refused`.", trace_id, cause)

    def _close(self, taken: _Taken, release: Release, reopened: list[TraceTotals]) -> None:
        del self._taken[release.trace_id]
        self._crashes.pop(release.trace_id, None)
        self._deaths.pop(release.trace_id, None)
        release.count(self.counts)
        self.arrived(reopened)

    def _put_back(self, taken: _Taken, *, has_gap: bool = False) -> None:
        trace_id = taken.job.start.trace_id
        del self._taken[trace_id]
        self._assembler.put_back(trace_id, taken.state, has_gap=has_gap)
        if has_gap and taken.job.reason == "flush":
            self._not_flushed.add(trace_id)
        self.arrived([taken.newer] if taken.newer else [])


def _ids(members: list[_Taken]) -> list[str]:
    return [taken.job.start.trace_id for taken in members]
