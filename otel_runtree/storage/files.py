"""Writes a file so that a reader sees either all of it or none, and a failed write leaves the old file whole."""

from __future__ import annotations

import errno
import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO

# These paths name an open stream. It may lead to a regular file, as after `>> log`, which must not be replaced.
_STREAM = re.compile(r"/dev/(stdout|stderr|fd/\d+)|/proc/\w+/fd/\d+")
# `write` raises these errors without a file's name.
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` if the block succeeds. Its folder is made if that is missing.

    It gets the old file's mode and, where we may set it, its owner. If `path` is a symbolic link, the link stays and
    the file that it leads to is replaced.

    Until then it has a hidden name, which Potato and our own readers ignore. The name is random, since containers that
    share a volume can have the same process id.
    """
    target = Path(os.path.realpath(path)) if path.is_symlink() else path
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        with _create_like(target, temporary) as file:
            yield file
        temporary.replace(target)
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
    """`replacing` for a path of the user's. A pipe or a device is written to directly, and a read-only file refused."""
    if _STREAM.fullmatch(str(path)) or (path.exists() and not path.is_file()):
        return path.open("ab")
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    return replacing(path)


def _create_like(old: Path, new: Path) -> IO[bytes]:
    try:
        found = old.stat()
    except FileNotFoundError:
        return new.open("xb")
    # The file is private until it has the old one's owner and mode, so that nobody else can open it in between.
    descriptor = os.open(new, os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0), 0o600)
    if sys.platform != "win32":
        # Only root may give a file away, and some file systems have neither owners nor modes.
        with suppress(OSError):
            os.fchown(descriptor, found.st_uid if os.geteuid() == 0 else -1, found.st_gid)
        with suppress(OSError):
            os.fchmod(descriptor, stat.S_IMODE(found.st_mode))
    return os.fdopen(descriptor, "wb")
