"""A state folder, with its journals and spools, as a store that `forget` erases runs from."""

from __future__ import annotations

import os
import sqlite3
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from otel_runtree.drivers.helper.intake import SpoolIntake
from otel_runtree.drivers.helper.undelivered_folders import items_waiting_in, undelivered_folders
from otel_runtree.drivers.journal_items import items_in
from otel_runtree.drivers.live import clock
from otel_runtree.drivers.live.folder_lock import SLOTS, InUse, state_folder_of
from otel_runtree.drivers.live.journal import erasure
from otel_runtree.drivers.live.journal.database import FILE_NAME, Database, damaged_files
from otel_runtree.drivers.live.journal.erased import ErasedIds
from otel_runtree.drivers.live.journal.journal import Journal
from otel_runtree.drivers.live.journal.refusals import journal_folders
from otel_runtree.drivers.live.journal.targets import recorded_targets, targets_of
from otel_runtree.drivers.live.settings import MB
from otel_runtree.drivers.sidecar.default_journal import folders_delivering_to
from otel_runtree.drivers.spool.reader import all_records
from otel_runtree.drivers.spool.spool import markers_in
from otel_runtree.model.erasure import Runs
from otel_runtree.model.item import Item

# The owner of a journal may be in a long conversion, and then has to copy the journal, perhaps on a slow disk.
_PATIENCE_SECONDS, _SLOWEST_BYTES_PER_SECOND = 60.0, 5 * MB
_POLL_INTERVAL = 0.05


def journals_in(folder: Path) -> list[JournalStore]:
    """One store for the state folder with all its slots, or none for any other folder."""
    state = state_folder_of(folder.absolute())
    return [JournalStore(state)] if _journal_folders(state) else []


def default_journals(target: str) -> list[JournalStore]:
    """The journals of the sidecars and agents that were given no `state`, and that have had this target."""
    of_agents = [folder for folder in undelivered_folders() if target in recorded_targets(folder)]
    return [JournalStore(folder) for folder in (*folders_delivering_to(target), *of_agents)]


def folders_with_undelivered_items() -> list[str]:
    """The names of the stores in which agents have saved items, for whatever target."""
    return [str(folder) for folder in undelivered_folders() if items_waiting_in(folder)]


class JournalStore:
    def __init__(self, state: Path) -> None:
        self._state = state

    @property
    def name(self) -> str:
        return str(self._state)

    def targets(self) -> set[str]:
        return set().union(*map(targets_of, {self._state, *_journal_folders(self._state)}))

    def items(self) -> Iterator[Item]:
        """An unmasked item for each trace, or its outline if it gives none."""
        return self._items(as_outlines=False)

    def outlines(self) -> Iterator[Item]:
        """Items with only an id, a user, a session and a start. They take no conversion, so they are far quicker."""
        return self._items(as_outlines=True)

    def _items(self, *, as_outlines: bool) -> Iterator[Item]:
        for folder in _journal_folders(self._state):
            with _naming_failures(folder):
                yield from items_in(folder, as_outlines=as_outlines)

    def count(self, runs: Runs) -> Counter[str]:
        """A damaged journal counts whatever it holds, since it cannot be searched. Erasing deletes it."""
        found: Counter[str] = Counter()
        for folder in _journal_folders(self._state):
            found["damaged journals"] += sum(file.suffix == ".sqlite" for file in damaged_files(folder))
            found["spooled records"] += sum(
                runs.has_id(entry.trace_id) or erasure.judges_erased(entry, runs.has_id)
                for entry in all_records(folder)
            )
            if (folder / FILE_NAME).exists():
                with _naming_failures(folder), closing(Database(folder)) as database:
                    found += erasure.count(database, runs.has_id)
        return +found

    def erase(self, runs: Runs) -> None:
        # A folder may have no journal yet, and must still turn the runs away when an agent saves its items there.
        if not ((folders := _journal_folders(self._state)) or recorded_targets(self._state)):
            return
        # The sidecar or agent could not read the files that another user makes here.
        if sys.platform != "win32" and (owner := _owner(folders[0] if folders else self._state)) != os.geteuid():
            raise OSError(f"the journal in {self._state} belongs to user {owner}; run forget as that user")
        ErasedIds(self._state).add(runs.ids)
        failures = [f"{folder}: {failure}" for folder in _journal_folders(self._state) if (failure := _erase(folder))]
        if failures:
            raise OSError(f"cannot erase from the journal in {'; '.join(failures)}")


def _journal_folders(state: Path) -> list[Path]:
    """An agent that was killed before its helper had started leaves a spool and no journal."""
    return sorted({*journal_folders(state), *filter(markers_in, state.glob(SLOTS))})


def _owner(folder: Path) -> int:
    """The folder itself may be a volume that belongs to root."""
    return (file if (file := folder / FILE_NAME).exists() else folder).stat().st_uid


def _erase(folder: Path) -> str:
    """Wait for the journal's owner to carry out the latest erasure, or become its owner. Return why it failed."""
    erased = ErasedIds(folder)
    size = sum(file.stat().st_size for file in [folder / FILE_NAME] if file.exists())
    deadline = clock.now() + _PATIENCE_SECONDS + size / _SLOWEST_BYTES_PER_SECOND
    while True:
        erased.refresh()
        if (failure := erased.answered()) is not None:
            return failure
        if clock.now() > deadline:
            return (
                "the sidecar or agent that uses it does not answer, perhaps since it is of an earlier release; stop"
                " it, and run forget again"
            )
        with suppress(InUse), _naming_failures(folder), closing(Journal(folder)) as journal:
            for _ in SpoolIntake(journal, sees_starts=False).read_abandoned():
                pass
            journal.erase()
            continue
        time.sleep(_POLL_INTERVAL)


@contextmanager
def _naming_failures(folder: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise OSError(f"cannot use the journal in {folder}: {error}") from None
