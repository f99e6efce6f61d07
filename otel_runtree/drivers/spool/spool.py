"""The spool: what an agent, its forked children and their one engine share.

Agents append to one of two files, and the engine switches them to the other so that it can empty the first. Nobody
takes a lock for that. The switch raises a number in shared memory, the generation, and a writer that finds it changed
after its write simply writes again:

    writer   reads generation 4      appends to file 0             reads 5, so appends to file 1 as well
    engine                     sets generation 5, reads file 0 to its end, and empties it

So a record is read at least once. Reading it twice is harmless, and one that lands in an emptied file is passed over,
since its frame has the old generation.

Everything is an inherited descriptor. Unless `state` is set nothing has a name, so it all vanishes with the processes.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import socket
import sys
import tempfile
import weakref
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from otel_runtree.drivers.live.disk import Disk
from otel_runtree.drivers.live.folder_lock import lock_free_slot
from otel_runtree.drivers.spool.records import FILE_PREFIX, MARKER_SIZE
from otel_runtree.model.settings import SettingError

if sys.platform != "win32":
    import fcntl
    import resource

# This holds the `Control` and the engine's status. Only the pages that are written take memory.
_SHARED_MEMORY_SIZE = 1 << 20
# A container with a read-only root has no temporary folder, but it has this one.
_MEMORY_FOLDER = "/dev/shm"
# Our descriptors get numbers from here up, or from half the limit on open files. A process that closes its descriptors,
# as a daemon does, gives the low numbers to its next files, and a span must never be written into one of those.
_FIRST_DESCRIPTOR = 512


class Control(ctypes.Structure):
    """The start of the shared memory. Times are from `clock.monotonic`."""

    generation: int
    flush_wanted_at: float
    """When the latest flush began."""
    save_wanted_at: float
    """When an agent that is about to end last asked for its undelivered items to be saved."""
    awaited_until: float
    """Somebody is waiting for a flush while this is in the future."""
    busy_until: float
    """Up to this time the engine counts as making progress with starting, reading or converting."""
    relayed: int
    """How many of the helper's log records have been passed on to an agent's logger."""

    _fields_ = (
        ("generation", ctypes.c_uint64),
        ("flush_wanted_at", ctypes.c_double),
        ("save_wanted_at", ctypes.c_double),
        ("awaited_until", ctypes.c_double),
        ("busy_until", ctypes.c_double),
        ("relayed", ctypes.c_uint64),
    )


class Role(IntEnum):
    """One process at a time has each role, by a lock on this byte of the shared memory. A fork does not inherit it."""

    ENGINE = 0
    SUPERVISOR = 1


@dataclass(frozen=True)
class Descriptors:
    """What a helper is given."""

    marker: bytes
    folder: Path
    """The slot, or the temporary folder if there is no `state`."""
    files: tuple[int, ...]
    memory: int
    liveness: int
    """The reading end of a pipe that only agents can write to. It is at its end once they are all gone."""
    journal: tuple[int, ...]
    """What keeps the journal while no engine runs: the slot's lock, or the two sockets of an `UnnamedJournal`."""

    def all(self) -> list[int]:
        return [*self.files, self.memory, self.liveness, *self.journal]


class Spool:
    def __init__(self, descriptors: Descriptors, liveness_writer: int | None = None) -> None:
        self.descriptors = descriptors
        self.marker, self.files = descriptors.marker, descriptors.files
        memory = mmap.mmap(descriptors.memory, _SHARED_MEMORY_SIZE)
        self.control = Control.from_buffer(memory)
        self.status_memory = memoryview(memory)[ctypes.sizeof(Control) :]
        self._liveness_writer = liveness_writer
        owned = [*descriptors.all(), *([] if liveness_writer is None else [liveness_writer])]
        self._open = {descriptor: os.fstat(descriptor) for descriptor in owned}
        # Another thread may still be writing at shutdown, so the files are closed only when nothing refers to them.
        weakref.finalize(self, _close, self._open).atexit = False

    @classmethod
    def create(cls, state: Path | None) -> Spool:
        marker = os.urandom(MARKER_SIZE)
        try:
            folder, journal = _take_slot(state) if state else (_temporary_folder(), _socket_pair())
            paths = file_paths(folder, marker) if state else (None, None)
            files = tuple(_open_for_appending(folder, path) for path in paths)
            memory = _moved_up(memory_file())
            os.ftruncate(memory, _SHARED_MEMORY_SIZE)
            reader, writer = map(_moved_up, os.pipe())
        except OSError as error:
            raise SettingError(f"cannot make the spool in {state or 'the temporary folder'}: {error}") from None
        if sys.platform != "win32":
            os.set_blocking(reader, False)
        return cls(Descriptors(marker, folder, files, memory, reader, journal), writer)

    def size(self) -> int:
        return sum(os.fstat(file).st_size for file in self.files)

    def disk(self) -> Disk:
        """The folder itself may have been removed, since without `state` it looks empty."""
        if sys.platform == "win32":
            return Disk.of(self.descriptors.folder)
        found = os.fstatvfs(self.files[0])
        return Disk(found.f_blocks * found.f_frsize, found.f_bavail * found.f_frsize)

    def is_intact(self) -> bool:
        """False if the process has closed our descriptors, as a daemon does. Their numbers may now mean other files."""
        return all(_is_same_file(*opened) for opened in list(self._open.items()))

    def take_role(self, role: Role) -> bool:
        if sys.platform != "win32":
            try:
                fcntl.lockf(self.descriptors.memory, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, role)
            except (BlockingIOError, PermissionError):
                return False
        return True

    def give_up_role(self, role: Role) -> None:
        if sys.platform != "win32":
            fcntl.lockf(self.descriptors.memory, fcntl.LOCK_UN, 1, role)

    def has_engine_elsewhere(self) -> bool:
        if sys.platform != "win32":
            try:
                # This tests the byte at the file's position, which is always the one that locks `Role.ENGINE`.
                os.lockf(self.descriptors.memory, os.F_TEST, 1)
            except (BlockingIOError, PermissionError):
                return True
        return False

    def leave(self) -> None:
        """Stop counting as one of the agents."""
        if (writer := self._liveness_writer) is not None:
            self._liveness_writer = None
            _close({writer: self._open.pop(writer)})

    def has_agents(self) -> bool:
        if self._liveness_writer is not None or sys.platform == "win32":
            return self._liveness_writer is not None
        try:
            return bool(os.read(self.descriptors.liveness, 1))
        except BlockingIOError:
            return True

    def release_journal(self) -> None:
        """The slot is free, or the unnamed journal is gone, once every process has done this or has ended."""
        _close({kept: self._open.pop(kept) for kept in self.descriptors.journal if kept in self._open})


def file_paths(folder: Path, marker: bytes) -> list[Path]:
    return [folder / f"{FILE_PREFIX}-{marker.hex()}-{number}" for number in (0, 1)]


def markers_in(folder: Path) -> set[bytes]:
    """The spools that have files in a slot."""
    pattern = f"{FILE_PREFIX}-{'[0-9a-f]' * 2 * MARKER_SIZE}-[01]"
    return {bytes.fromhex(path.name.split("-")[1]) for path in folder.glob(pattern)}


def memory_file() -> int:
    """A file that has no name and, where the system allows, needs no disk."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("otel-runtree")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _take_slot(state: Path) -> tuple[Path, tuple[int, ...]]:
    folder, lock = lock_free_slot(state)
    return folder, (_moved_up(lock),)


def _temporary_folder() -> Path:
    try:
        return Path(tempfile.gettempdir())
    except FileNotFoundError:
        return Path(_MEMORY_FOLDER)


def _socket_pair() -> tuple[int, ...]:
    if sys.platform == "win32":
        return ()
    return tuple(_moved_up(end.detach()) for end in socket.socketpair(type=socket.SOCK_DGRAM))


def _open_for_appending(folder: Path, path: Path | None) -> int:
    """Without a path the file has no name, or on Windows one that goes when the file is closed."""
    flags = os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
    if path:
        return _moved_up(os.open(path, flags, 0o600))
    path = folder / f"otel-runtree-{os.urandom(MARKER_SIZE).hex()}"
    descriptor = _moved_up(os.open(path, flags | getattr(os, "O_TEMPORARY", 0), 0o600))
    if sys.platform != "win32":
        path.unlink()
    return descriptor


def _moved_up(descriptor: int) -> int:
    if sys.platform == "win32":
        return descriptor
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    first = _FIRST_DESCRIPTOR if limit == resource.RLIM_INFINITY else min(_FIRST_DESCRIPTOR, limit // 2)
    moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, first)
    os.close(descriptor)
    return moved


def _is_same_file(descriptor: int, opened: os.stat_result) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), opened)
    except OSError:
        return False


def _close(descriptors: dict[int, os.stat_result]) -> None:
    for descriptor, opened in descriptors.items():
        if _is_same_file(descriptor, opened):
            os.close(descriptor)
