"""The targets that a state folder is for, which can be read while another process owns its journal."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

from otel_runtree.drivers.live.journal.database import FILE_NAME
from otel_runtree.storage.files import replace_file

# The name is hidden so that `forget`, when it is given the folder, does not take the file for one of traces.
_TARGETS_FILE, _EARLIER_TARGETS_FILE = ".targets.json", "targets.json"


def record_targets(folder: Path, names: Iterable[str]) -> None:
    replace_file(folder / _TARGETS_FILE, json.dumps(sorted(names)).encode())
    (folder / _EARLIER_TARGETS_FILE).unlink(missing_ok=True)


def recorded_targets(folder: Path) -> set[str]:
    """Empty unless the folder is one that we chose, since only those have to be found by their targets."""
    for name in (_TARGETS_FILE, _EARLIER_TARGETS_FILE):
        with suppress(OSError, ValueError):
            return set(json.loads((folder / name).read_bytes()))
    return set()


def queued_by_target(folder: Path) -> dict[str, int]:
    """How many items wait in the folder's journal, for each target that it has or once had."""
    # A `Database` would make the tables of a new journal, and so race with the owner that is just making them.
    address = f"{(folder / FILE_NAME).absolute().as_uri()}?mode=rw"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as database:
        return dict(database.execute("SELECT sink, items FROM sink_totals"))
    return {}


def targets_of(folder: Path) -> set[str]:
    """The targets that a folder or its journal has or once had."""
    return recorded_targets(folder) | queued_by_target(folder).keys()
