"""Who has which run open in the viewer, format version 1: `.labels/leases.json`. It has ids, names and times."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from filelock import FileLock
from msgspec import Struct

from otel_runtree.labels.store import STORE_FOLDER
from otel_runtree.storage.files import make_folder_beside_items, replace_file

_VERSION = 1
# A holder reads the labels and writes one small file. Past this, the disk or the holder has hung.
_LOCK_SECONDS = 30


class Lease(Struct, frozen=True):
    item_id: str
    annotator: str
    tab: str
    until: float


class _File(Struct):
    version: int
    leases: list[Lease] = []


class Leases:
    def __init__(self, folder: Path, clock: Callable[[], float] = time.time) -> None:
        self._path, self._clock = folder / STORE_FOLDER / "leases.json", clock

    def stored(self) -> list[Lease]:
        """A file that a power cut has damaged has none, which must not stop the work."""
        try:
            file = msgspec.json.decode(self._path.read_bytes(), type=_File)
        except (FileNotFoundError, ValueError):
            return []
        if file.version > _VERSION:
            raise ValueError(f"{self._path} has version {file.version}, and this release reads {_VERSION}")
        return file.leases

    def current(self) -> list[Lease]:
        return [lease for lease in self.stored() if lease.until > self._clock()]

    @contextmanager
    def editing(self) -> Iterator[list[Lease]]:
        make_folder_beside_items(self._path.parent)
        with FileLock(self._path.with_suffix(".lock"), timeout=_LOCK_SECONDS):
            yield (leases := self.current())
            replace_file(self._path, msgspec.json.encode(_File(_VERSION, leases)) + b"\n")
