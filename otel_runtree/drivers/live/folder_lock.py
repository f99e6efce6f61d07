"""The lock that gives a state folder one owner.

It is a plain descriptor, so that an agent's forked children and its helper share it. The folder is free again once all
of them have closed it or died.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path

from otel_runtree.model.settings import SettingError
from otel_runtree.storage.files import make_private_folder

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

LOCK_NAME = "lock"
SLOTS = "slot-*"
"""Unrelated agents can share a state folder, so each has a numbered subfolder, its slot."""


class InUse(SettingError):
    """Another process has the folder."""


def state_folder_of(journal_folder: Path) -> Path:
    return journal_folder.parent if journal_folder.match(SLOTS) else journal_folder


def lock_free_slot(state: Path) -> tuple[Path, int]:
    """The first free slot, with whatever its last owner left in it, and the descriptor that holds its lock."""
    make_private_folder(state)
    numbers = count()
    while True:
        folder = state / SLOTS.replace("*", str(next(numbers)))
        with suppress(InUse):
            return folder, lock_folder(folder)


def lock_folder(folder: Path) -> int:
    """Make the folder if it is missing, and return the descriptor that holds its lock."""
    try:
        make_private_folder(folder)
        descriptor = os.open(folder / LOCK_NAME, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise SettingError(f"cannot use the state folder {folder}: {error.strerror}") from None
    try:
        if sys.platform == "win32":
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        os.close(descriptor)
        if isinstance(error, BlockingIOError | PermissionError):
            raise InUse(f"the state folder {folder} is in use by another otel-runtree; give each its own") from None
        raise SettingError(f"cannot lock the state folder {folder}: {error.strerror}") from None
    return descriptor
