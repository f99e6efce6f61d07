"""Makes private folders, and replaces files so that a reader sees all or nothing and a failure leaves the old one."""

from __future__ import annotations

import errno
import os
import re
import shutil
import stat
import sys
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import IO

if sys.platform != "win32":
    import fcntl

PRIVATE_FILE, _PRIVATE_FOLDER = 0o600, 0o700
TEMPORARY_NAME = re.compile(r"\.[0-9a-f]{12}\.tmp")
"""The name of a file that `replacing` is writing, or that it was writing when its process was killed."""

# These paths name an open stream. It may lead to a regular file, as after `>> log`, which must not be replaced.
_STREAM = re.compile(r"/dev/(stdout|stderr|fd/\d+)|/proc/\w+/fd/\d+")
# `write` raises these errors without a file's name.
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# `lockf` keeps out only other processes. The process id is in the key, so that a forked child starts with free locks.
_thread_locks: defaultdict[tuple[int, Path], threading.RLock] = defaultdict(threading.RLock)


def make_private_folder(folder: Path) -> None:
    """A folder that exists keeps its mode. Files in it follow the umask, so that mode decides who reads them."""
    folder.mkdir(_PRIVATE_FOLDER, parents=True, exist_ok=True)


def make_folder_beside_items(folder: Path) -> None:
    """Make a folder such as `.labels`. It is private beside a private file of items, whose folder may be public."""
    if not folder.is_dir():
        files = (path for pattern in ("*.jsonl", "*.ndjson") for path in folder.parent.glob(pattern))
        is_private = any(path.is_file() and not path.stat().st_mode & 0o077 for path in files)
        folder.mkdir(_PRIVATE_FOLDER if is_private else 0o777, exist_ok=True)


@contextmanager
def locked_folder(folder: Path) -> Iterator[None]:
    """Keep other writers of items, and `forget`, waiting between a look at the folder and the write that follows it."""
    with ExitStack() as stack:
        # A folder that is missing fails in the write, and some network file systems cannot lock one.
        with suppress(OSError):
            if sys.platform != "win32":
                stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                # Closing alone would leave the lock with a child that another thread has forked meanwhile.
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
        yield


@contextmanager
def locked_file(path: Path, *, creates: bool) -> Iterator[FileIO]:
    """A file to read and append to, which other callers wait for. A new one is private."""

    def opener(name: str, flags: int) -> int:
        return os.open(name, flags if creates else flags & ~os.O_CREAT, PRIVATE_FILE)

    while True:
        with _thread_locks[os.getpid(), path], FileIO(path, "a+", opener=opener) as file:
            file.seek(0)
            if sys.platform != "win32":
                # A child that another thread forks would inherit a lock from `flock`, but not one from `lockf`.
                os.lockf(file.fileno(), os.F_LOCK, 0)
            # Whoever held the lock may have replaced the file, and a line that went into the old one would be lost.
            if path.exists() and os.path.samestat(os.fstat(file.fileno()), path.stat()):
                yield file
                return


@contextmanager
def replacing(path: Path, *, syncs: bool = False) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` if the block succeeds. Its folder is made if that is missing.

    It gets the old file's mode and, where we may set it, its owner. A symbolic link is itself replaced, since it may
    lead into another folder of items or into the store of a tool such as DVC.

    Until then it has a hidden name, which Potato and our own readers ignore. The name is random, since containers that
    share a volume can have the same process id. With `syncs`, the content is on the disk before it takes the name.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        with _create_like(path, temporary) as file:
            yield file
            if syncs:
                file.flush()
                os.fsync(file.fileno())
        temporary.replace(path)
    except BaseException as error:
        with suppress(OSError):
            temporary.unlink()
        if isinstance(error, OSError) and (
            error.filename == str(temporary) or (error.filename is None and error.errno in _NO_ROOM)
        ):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


def replace_file(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def open_output(path: Path) -> AbstractContextManager[IO[bytes]]:
    """`replacing` for a path of the user's, which keeps its links. A pipe or a device is written to directly."""
    if _STREAM.fullmatch(str(path)) or (path.exists() and not path.is_file()):
        return path.open("ab")
    target = Path(os.path.realpath(path)) if path.is_symlink() else path
    return _overwriting(target) if target.exists() and not _can_replace(target) else replacing(target)


def _can_replace(path: Path) -> bool:
    """False if the file or its folder is read-only, or the file has a second name, is mounted or is another user's."""
    found = path.stat()
    keeps_owner = sys.platform == "win32" or os.geteuid() in (0, found.st_uid)
    is_writable = os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)
    return keeps_owner and is_writable and found.st_nlink == 1 and found.st_dev == path.parent.stat().st_dev


@contextmanager
def _overwriting(path: Path) -> Iterator[IO[bytes]]:
    """Writes into the file itself once the block has succeeded. It grows first, so a full disk leaves it as it was."""
    with path.open("r+b") as file, tempfile.TemporaryFile() as draft:
        yield draft
        old_size, size = path.stat().st_size, draft.seek(0, os.SEEK_END)
        try:
            with path.open("ab") as end:
                draft.seek(old_size)
                shutil.copyfileobj(draft, end)
        except BaseException:
            file.truncate(old_size)
            raise
        draft.seek(0)
        shutil.copyfileobj(draft, file)
        file.truncate(size)


def _create_like(old: Path, new: Path) -> IO[bytes]:
    try:
        found = old.stat()
    except FileNotFoundError:
        return new.open("xb")
    # The file is private until it has the old one's owner and mode, so that nobody else can open it in between.
    descriptor = os.open(new, os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0), PRIVATE_FILE)
    if sys.platform != "win32":
        # Only root may give a file away, and some file systems have neither owners nor modes.
        with suppress(OSError):
            os.fchown(descriptor, found.st_uid if os.geteuid() == 0 else -1, found.st_gid)
        with suppress(OSError):
            os.fchmod(descriptor, stat.S_IMODE(found.st_mode))
    return os.fdopen(descriptor, "wb")
