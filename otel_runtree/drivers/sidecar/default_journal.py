"""Finds the journal of a sidecar that was started without `--state`.

Each set of targets has its own. When a target is added or removed, the sidecar takes over the journal of the earlier
set, with its open traces and its memory of written ones. Any other journal in which work waits is named in the log.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from otel_runtree.drivers.live.counts import log
from otel_runtree.drivers.live.delivery import name_targets
from otel_runtree.drivers.live.folder_lock import LOCK_NAME
from otel_runtree.drivers.live.journal.database import FILE_NAME, OPEN, RETRY, Database
from otel_runtree.drivers.live.journal.journal import Journal
from otel_runtree.drivers.live.journal.targets import record_targets, recorded_targets, targets_of
from otel_runtree.drivers.sidecar.settings import SidecarSettings, default_states
from otel_runtree.model.settings import SettingError
from otel_runtree.storage.files import make_private_folder


class _UnusedJournal(NamedTuple):
    """A default journal that no sidecar has open."""

    used_at: float
    folder: Path
    targets: set[str]
    open_traces: int
    items: int


def open_journal(settings: SidecarSettings) -> Journal:
    folder = settings.state_folder
    if settings.state:
        return Journal(folder, fsync=settings.fsync)
    targets = set(name_targets(settings.targets))
    try:
        make_private_folder(default_states())
        # Sidecars that start together take turns, so that none opens a journal that another is looking at or moving.
        with FileLock(default_states() / LOCK_NAME, mode=0o600):
            for other in sorted(_unused_journals(folder), reverse=True):
                # Sets that merely overlap may be two projects with one backend, whose traces must stay apart.
                if not folder.exists() and other.targets and (other.targets <= targets or other.targets >= targets):
                    other.folder.rename(folder)
                    log.info("Took over the journal of the earlier targets: %s", ", ".join(sorted(other.targets)))
                elif other.open_traces or other.items:
                    _warn_of_waiting_work(other)
            journal = Journal(folder, fsync=settings.fsync)
            record_targets(folder, targets)
    except OSError as error:
        raise SettingError(f"cannot use the state folder {folder}: {error.strerror}") from None
    return journal


def folders_delivering_to(target: str) -> list[Path]:
    """The default journals that have this target or once had it, whether or not a sidecar uses them."""
    folders = (file.parent for file in sorted(default_states().glob(f"*/{FILE_NAME}")))
    return [folder for folder in folders if target in targets_of(folder)]


def _warn_of_waiting_work(other: _UnusedJournal) -> None:
    log.warning(
        "%d open traces and %d undelivered items for %s wait in a journal that no sidecar uses. To deliver them, start"
        " one with those targets, or with --state %s",
        other.open_traces,
        other.items,
        ", ".join(sorted(other.targets)),
        other.folder,
    )


def _unused_journals(own: Path) -> Iterator[_UnusedJournal]:
    for file in default_states().glob(f"*/{FILE_NAME}"):
        if (folder := file.parent) == own:
            continue
        # A journal that is in use, damaged or of a newer format is left alone.
        with suppress(OSError, SettingError, sqlite3.Error), FileLock(folder / LOCK_NAME, mode=0o600, timeout=0):
            used_at = max(path.stat().st_mtime for path in folder.glob(f"{FILE_NAME}*"))
            with closing(Database(folder)) as database:
                backlogs = dict(database.execute("SELECT sink, items FROM sink_totals"))
                ((open_traces,),) = database.execute("SELECT count(*) FROM traces WHERE state IN (?, ?)", OPEN, RETRY)
            # Where the file of the latest targets is missing, all targets that the journal has had are used.
            targets = recorded_targets(folder) or set(backlogs)
            yield _UnusedJournal(used_at, folder, targets, open_traces, sum(backlogs.values()))
