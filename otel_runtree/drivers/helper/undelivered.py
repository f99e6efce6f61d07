"""Saves the items that a target has not taken when an agent without `state` ends, and delivers those of earlier agents.

They are saved in a slot of an ordinary state folder, whose journal holds only queued items. A later engine takes that
slot and delivers straight from it, beside its own items. So they stay on disk until a target has them, `forget` reaches
them, and no flush waits for them. The journal is deleted once it is empty.
"""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from math import inf
from pathlib import Path
from typing import NamedTuple

from otel_runtree.drivers.helper.config import Config
from otel_runtree.drivers.helper.undelivered_folders import (
    folder_for,
    items_waiting_in,
    lasting_targets,
    undelivered_folders,
)
from otel_runtree.drivers.live import clock
from otel_runtree.drivers.live.counts import describe_error, log
from otel_runtree.drivers.live.delivery import CLOSE_SECONDS, Delivery
from otel_runtree.drivers.live.folder_lock import InUse, lock_free_slot
from otel_runtree.drivers.live.journal.journal import Journal
from otel_runtree.drivers.live.journal.refusals import journal_folders
from otel_runtree.drivers.live.journal.targets import record_targets, recorded_targets
from otel_runtree.drivers.live.settings import MB
from otel_runtree.storage.files import make_private_folder

# Another agent may save items at any time, as in a rolling restart. Looking for them takes a lock on each slot.
_LOOK_EVERY = 5.0


class TakenSlot(NamedTuple):
    """A slot whose items are being delivered."""

    journal: Journal
    delivery: Delivery


class UndeliveredItems:
    """`journal` and `delivery` are the engine's own. No method raises."""

    def __init__(self, config: Config, journal: Journal, delivery: Delivery) -> None:
        self._config, self._journal, self._own_delivery = config, journal, delivery
        self._targets = lasting_targets(config)
        self._looked_at = -inf
        self.taken: TakenSlot | None = None
        self._folder: Path | None = None
        # A home folder that is missing or unreadable matters only once there is something to save.
        with suppress(RuntimeError, OSError):
            self._folder = folder_for(config) if self._targets else None
            self._warn_of_other_folders()

    def maintain(self) -> None:
        # If the folder is the agent's `state`, the engine adopts its slots as it would any others.
        if not (folder := self._folder) or folder == self._config.live.state:
            return
        with self._reporting("Cannot deliver the items that earlier agents saved"):
            if self.taken and self.taken.journal.is_erasure_wanted():
                self.taken.journal.erase()
            if self.taken and not self._has_items_for_us(self.taken.journal):
                self.close()
                self._looked_at = -inf
            if not self.taken and clock.now() >= self._looked_at + _LOOK_EVERY:
                self._looked_at = clock.now()
                self._take_slot(folder)
        # From a target's first failure on, `forget` must find the folder, so that no run that it erases is saved later.
        if not self._config.live.state and any(worker.takes_nothing() for worker in self._own_delivery.workers):
            with suppress(OSError):
                self._make_folder(folder)

    def hurry(self, deadline: float) -> bool:
        """Ignore the saved items' pauses until the deadline. Return True if one waits for a target that takes items."""
        if not self.taken:
            return False
        delivery = self.taken.delivery
        delivery.hurry(deadline)
        with suppress(Exception):  # A journal that cannot be read is reported by `maintain`.
            return any(worker.outbox.backlog().items and not worker.takes_nothing() for worker in delivery.workers)
        return False

    def save(self) -> None:
        """Move the engine's queued items to the folder, unless its own journal outlasts it."""
        if self._config.live.state or not self._folder:
            return
        with self._reporting("Cannot save undelivered items"), ExitStack() as stack:
            if not (behind := self._targets.keys() & self._journal.backlogged_sinks()):
                return
            self._make_folder(self._folder)
            slot = self.taken.journal if self.taken else stack.enter_context(self._free_slot(self._folder))
            slot.erased.refresh()
            for name in sorted(behind):
                has_room = slot.outbox(name).backlog().size < self._config.live.max_backlog_mb * MB
                if has_room and (items := self._journal.transfer_backlog(name, slot)):
                    message = f"{items} items for {name} are saved in {self._folder}, for this agent's next start"
                    self._journal.counts.warn("saved", name, message, items)

    def close(self) -> None:
        """Give up the slot that is taken."""
        if taken := self.taken:
            self.taken = None
            with self._reporting("Cannot close the journal of saved items"):
                if taken.delivery.stop(clock.now() + CLOSE_SECONDS):
                    _release(taken.journal)

    def _take_slot(self, folder: Path) -> None:
        for slot_folder in journal_folders(folder) if os.access(folder, os.R_OK) else ():
            with suppress(InUse), ExitStack() as stack:
                slot = Journal(slot_folder, counts=self._journal.counts)
                stack.callback(_release, slot)
                if slot.is_erasure_wanted():
                    slot.erase()
                if self._has_items_for_us(slot):
                    settings = dataclasses.replace(self._config.live, to=tuple(self._targets.values()))
                    delivery = Delivery(settings, self._config.sinks, slot, drops_when_full=False)
                    delivery.start()
                    self.taken = TakenSlot(slot, delivery)
                    stack.pop_all()
                    log.info("Delivering the items that an earlier agent saved in %s", folder)
                    return

    def _has_items_for_us(self, slot: Journal) -> bool:
        return not self._targets.keys().isdisjoint(slot.backlogged_sinks())

    @contextmanager
    def _free_slot(self, folder: Path) -> Iterator[Journal]:
        slot_folder, lock = lock_free_slot(folder)
        with ExitStack() as stack:
            stack.callback(os.close, lock)
            slot = Journal(slot_folder, fsync=True, counts=self._journal.counts, is_locked=True)
            stack.callback(_release, slot)
            yield slot

    def _make_folder(self, folder: Path) -> None:
        if not recorded_targets(folder):
            for private in (folder.parent, folder):
                make_private_folder(private)
            record_targets(folder, self._targets)

    def _warn_of_other_folders(self) -> None:
        """A change of a key, a pattern or the targets gives an agent a new folder, and leaves the old one's items."""
        for other in undelivered_folders():
            is_ours = other in (self._folder, self._config.live.state)
            if not is_ours and self._targets.keys() & recorded_targets(other) and (items := items_waiting_in(other)):
                log.warning(
                    "%d items wait in %s, from an agent with other targets, keys or masking. To deliver them, attach"
                    " once with that folder as the state. Otherwise delete it.",
                    items,
                    other,
                )

    @contextmanager
    def _reporting(self, failure: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._journal.counts.warn("errors", "undelivered", f"{failure} in {self._folder}: {describe_error(error)}")


def _release(slot: Journal) -> None:
    """Deleting an empty journal removes the text in its free pages too. One with refused items or with spans stays."""
    with closing(slot):
        if not slot.database.execute("SELECT 1 FROM parcels UNION ALL SELECT 1 FROM traces LIMIT 1"):
            slot.database.delete()
