"""Drives the live engine from a spool: reads it, converts what is due, answers flushes and publishes its status."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress

from otel_runtree.drivers.helper.config import Config
from otel_runtree.drivers.helper.intake import SpoolIntake
from otel_runtree.drivers.helper.undelivered import UndeliveredItems
from otel_runtree.drivers.helper.unnamed_journal import UnnamedJournal
from otel_runtree.drivers.live import clock
from otel_runtree.drivers.live.conversion import InlineWorker, TraceHeader
from otel_runtree.drivers.live.counts import Counts, describe_error
from otel_runtree.drivers.live.delivery import CLOSE_SECONDS, Delivery
from otel_runtree.drivers.live.dispatcher import Dispatcher
from otel_runtree.drivers.live.folder_lock import SLOTS, InUse
from otel_runtree.drivers.live.journal import refusals
from otel_runtree.drivers.live.journal.journal import Journal
from otel_runtree.drivers.live.release import Releaser, Source
from otel_runtree.drivers.live.settings import MB
from otel_runtree.drivers.spool.reader import Position
from otel_runtree.drivers.spool.spool import Spool
from otel_runtree.drivers.spool.status import Flush, Status, Waiting, publish, read_status
from otel_runtree.pipeline.build import ItemBuilder

# Polling spares the agent the cost of waking the engine. It is quickest while a flush waits, and slowest once no span
# has come for a while.
_POLL_WHILE_AWAITED, _POLL_WHILE_ACTIVE, _POLL_WHILE_IDLE, _IDLE_AFTER = 0.002, 0.01, 0.05, 2.0
# After reading, this many seconds or as many as the reading took go to converting, so that neither starves the other.
_LEAST_CONVERTING = 0.03
# Retention is counted in minutes. Looking for dead processes' slots takes a lock on each, so it is rarer still.
_MAINTAIN_EVERY, _ADOPT_EVERY = 0.5, 5.0
# A conversion runs the user's redactor, which may be slow. It counts as progress for this many seconds.
_CONVERSION_SECONDS, _LARGE_CONVERSION_SECONDS = 60.0, 600.0
# A failure such as a full disk will not be over at once.
_PAUSE_AFTER_ERROR = 0.5
# Saving undelivered items counts as progress for this many seconds, which is enough for the largest backlog.
_SAVING_SECONDS = 60.0


class _Stopped(BaseException):
    """Ends the engine's work from within a step."""


class Engine:
    """The caller must hold the role of engine. `before_publishing` may add to each status."""

    def __init__(
        self, config: Config, spool: Spool, before_publishing: Callable[[Status], None] = lambda _: None
    ) -> None:
        self._config, self._settings, self._spool = config, config.live, spool
        self._before_publishing = before_publishing
        self._source = Source.PROCESSOR if config.sees_starts else Source.EXPORTER
        self._status = read_status(spool)
        self._counts = Counts(self._status.counts)
        self.busy = threading.RLock()
        """The engine holds this while it converts, so that a fork can wait for that to end."""
        self.flushes_everything = False
        """Set this when the engine's own process is ending, since no other may be left to finish the open traces."""
        self._is_stopped = False
        self._active_at = self._maintained_at = self._adopted_at = 0.0
        self.journal = (
            Journal(spool.descriptors.folder, fsync=config.live.fsync, counts=self._counts, is_locked=True)
            if config.live.state
            else UnnamedJournal(spool.descriptors, self._counts)
        )
        try:
            self.delivery = Delivery(config.live, config.sinks, self.journal, drops_when_full=True)
            builder = ItemBuilder(
                config.items, with_spans=self.delivery.needs_spans, keep_spans=self.delivery.keeps_spans
            )
        except BaseException:
            self.journal.close()
            raise
        self._releaser = Releaser(builder, self._source)
        self._intake = SpoolIntake(self.journal, sees_starts=config.sees_starts)
        self._dispatcher: Dispatcher | None = None
        self.undelivered = UndeliveredItems(config, self.journal, self.delivery)
        self.delivery.start()
        self._status.starts += 1
        self._publish()

    def run(self) -> None:
        """Work until the agents are gone and their items are delivered or given up, or until `stop` is called."""
        last_flush = None
        with suppress(_Stopped):
            while not (last_flush and last_flush.is_over(self._publish())):
                if not (last_flush or self._spool.has_agents()):
                    patience, state = self._settings.shutdown_timeout, self._settings.state
                    last_flush = Flush(self._spool, patience, gives_up_on_failure=state is not None)
                time.sleep(self._try_step(last_flush))
        has_stopped_writing = self.delivery.stop(clock.now() + CLOSE_SECONDS)
        if last_flush and last_flush.has_succeeded:
            self._finish_earlier_items()
        elif last_flush:
            self._save_undelivered()
        self.undelivered.close()
        status = self._publish()
        if last_flush and last_flush.undelivered is not None:
            self._intake.delete(self._spool.marker)
        if has_stopped_writing:
            self.journal.close()
        if last_flush:
            if not self._settings.state:
                for file in self._spool.files:
                    os.ftruncate(file, 0)
            self._spool.release_journal()
            status.has_ended = True
            publish(self._spool, status)

    def stop(self) -> None:
        self._is_stopped = True

    def _save_undelivered(self) -> None:
        self._spool.control.busy_until = clock.monotonic() + _SAVING_SECONDS
        with self.busy:
            self.undelivered.save()
        self._spool.control.busy_until = clock.monotonic()

    def _finish_earlier_items(self) -> None:
        """Go on with what earlier agents saved. An exit waits only briefly for this, and a helper outlasts it."""
        while not self._is_stopped:
            with self.busy:
                self.undelivered.maintain()
            if not self.undelivered.hurry(clock.now() + _MAINTAIN_EVERY):
                return
            self._publish()
            time.sleep(_POLL_WHILE_IDLE)

    def _try_step(self, last_flush: Flush | None) -> float:
        """Do one round of work, and return the seconds until the next."""
        repairs = self.journal.database.repairs
        try:
            return self._step(last_flush)
        except Exception as error:
            self._spool.control.busy_until = 0.0
            if self.journal.database.repairs != repairs:  # The repair has been reported, and the step can be repeated.
                return 0.0
            self._counts.warn(
                "errors", "journal", f"Cannot store or convert spans, and will retry: {describe_error(error)}"
            )
            self._publish()
            return _PAUSE_AFTER_ERROR

    def _step(self, last_flush: Flush | None) -> float:
        control = self._spool.control
        dispatcher = self._dispatcher = self._dispatcher or self._resume()
        # These are taken before the spool is read, so that everything which was written before them is stored.
        now, wanted_at = clock.now(), max(control.flush_wanted_at, last_flush.began if last_flush else 0.0)
        is_ending = self.flushes_everything or not self._spool.has_agents()
        is_maintaining = now >= self._maintained_at + _MAINTAIN_EVERY
        dead = [pid for pid in self.journal.running.processes() if not _is_alive(pid)] if is_maintaining else []
        self._read_spool(dispatcher, now)
        dispatcher.arrived(self.journal.spans.totals_if_open(self.journal.running.abandon(dead)))
        if is_maintaining:
            self._maintain(dispatcher, now)
        if wanted_at > self._status.flushed:
            self._flush(dispatcher, everything=is_ending)
            self._status.flushed, self._status.queued_until = wanted_at, clock.now()
        if (save_wanted_at := control.save_wanted_at) > self._status.save_answered:
            self._save_undelivered()
            self._status.save_answered = save_wanted_at
        is_behind = self._convert_due(dispatcher, now)
        is_awaited = last_flush is not None or clock.monotonic() < control.awaited_until
        self.delivery.hurry(clock.now() + _MAINTAIN_EVERY if is_awaited else 0.0)
        self._publish()
        if self._is_stopped:
            raise _Stopped
        if is_behind or is_awaited:
            return 0.0 if is_behind else _POLL_WHILE_AWAITED
        return _POLL_WHILE_ACTIVE if now < self._active_at + _IDLE_AFTER else _POLL_WHILE_IDLE

    def _read_spool(self, dispatcher: Dispatcher, now: float) -> None:
        for all_totals in self._intake.read(self._spool, self._settings.max_spool_mb * MB):
            dispatcher.arrived(all_totals)
            self._active_at = now
            self._note_progress()

    def _resume(self) -> Dispatcher:
        """Finish what the slot's last owner left, unless an earlier engine of these same agents has done so."""
        if self._intake.position(self._spool.marker) is None and not self._spool.control.generation:
            if self._settings.state:
                self._read_abandoned(self.journal)
                self._finish_work_of(self.journal)
            self._intake.store([], self._spool.marker, Position(0, 0))
        return self._dispatcher_of(self.journal)

    def _dispatcher_of(self, journal: Journal) -> Dispatcher:
        worker = InlineWorker(self._releaser, self._before_conversion)
        dispatcher = Dispatcher(self._settings, journal, self.delivery, worker, self._source)
        dispatcher.start()
        return dispatcher

    def _convert_due(self, dispatcher: Dispatcher, read_at: float) -> bool:
        """Return True if more is due."""
        until = clock.now() + max(_LEAST_CONVERTING, clock.now() - read_at)
        while True:
            with self.busy:
                dispatcher.advance(read_at)
            if not dispatcher.is_converting():
                return False
            self._note_progress()
            if clock.now() > until:
                return True

    def _flush(self, dispatcher: Dispatcher, *, everything: bool) -> None:
        has_more = True
        while has_more:
            with self.busy:
                has_more = dispatcher.flush(everything=everything)
            self._note_progress()

    def _before_conversion(self, header: TraceHeader) -> None:
        allowed = _LARGE_CONVERSION_SECONDS if header.is_large else _CONVERSION_SECONDS
        self._spool.control.busy_until = clock.monotonic() + allowed

    def _note_progress(self) -> None:
        """Call this between pieces of work. It waits while a target that is taking items has a full backlog."""
        self._spool.control.busy_until = clock.monotonic()
        self._publish()
        while self.delivery.is_full() and not self._is_stopped:
            time.sleep(_POLL_WHILE_IDLE)
            self._publish()
        if self._is_stopped:
            raise _Stopped

    def _maintain(self, dispatcher: Dispatcher, now: float) -> None:
        self._maintained_at = now
        self.journal.prune(self._settings, now)
        self.journal.reclaim_space(now, self._spool.disk())
        with self.busy:
            self.undelivered.maintain()
        if not self._settings.state:
            refusals.discard_all(self.journal.database)
            return
        if self.journal.is_erasure_wanted():
            self._intake.holds_erased = True
            self._read_spool(dispatcher, now)
            with self.busy:
                dispatcher.erase()
        dispatcher.reopen_retried()
        if now >= self._adopted_at + _ADOPT_EVERY:
            self._adopted_at = now
            for folder in sorted(set(self._settings.state.glob(SLOTS)) - {self.journal.folder}):
                try:
                    with suppress(InUse), closing(Journal(folder, counts=self._counts)) as slot:
                        self._adopt(slot)
                except Exception as error:
                    self._counts.warn("errors", "state", f"Cannot adopt {folder}: {describe_error(error)}")

    def _adopt(self, slot: Journal) -> None:
        self._read_abandoned(slot)
        if slot.is_erasure_wanted():  # Our own journal may have been erased already, and must not take the runs in.
            with self.busy:
                slot.erase()
        # The backlog moves first, or an old item in it would replace the newer revision that is built next.
        for sink in self.delivery.backlogs():
            slot.transfer_backlog(sink, self.journal)
        self._finish_work_of(slot)
        slot.prune(self._settings, clock.now())
        slot.reclaim_space(clock.now())
        self.delivery.wake()

    def _read_abandoned(self, slot: Journal) -> None:
        """Store the spools that dead agents left in a slot."""
        for _ in SpoolIntake(slot, sees_starts=False).read_abandoned(own=self._spool.marker):
            self._note_progress()

    def _finish_work_of(self, slot: Journal) -> None:
        """Build all that dead agents left in a slot's journal into our own outboxes."""
        dispatcher = self._dispatcher_of(slot)
        dispatcher.reopen_retried()
        self._flush(dispatcher, everything=True)

    def _publish(self) -> Status:
        status = self._status
        # The outboxes are read before the counts, so that an item which has left its outbox is counted already.
        with suppress(Exception):  # A journal that cannot be read is reported by the step that meets it.
            waiting = {worker: worker.outbox.waiting_since() for worker in self.delivery.workers}
            status.waiting = {
                worker.name: Waiting(worker.outbox.backlog().items, since)
                for worker, since in waiting.items()
                if since is not None
            }
        status.counts = self._counts.snapshot()
        self._before_publishing(status)
        publish(self._spool, status)
        return status


def _is_alive(pid: int) -> bool:
    try:
        if pid != os.getpid():  # On Windows the only writer is this process, and signal 0 would interrupt it.
            os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True
