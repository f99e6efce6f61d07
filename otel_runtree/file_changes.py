"""What tells one look at a folder from the next."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from stat import S_ISREG
from typing import TypeAlias

from otel_runtree.offline.inputs import SUFFIXES

Stamps: TypeAlias = dict[str, tuple[int, int, int]]

_INPUT_NAME = re.compile(rf"[^.].*(?:{'|'.join(map(re.escape, SUFFIXES))})(?:\..*)?(?<!\.tmp)", re.IGNORECASE)


def stamps_of(paths: Iterable[str]) -> Stamps:
    """For each file at or beneath the paths that may hold a trace, a value that changes when the file does.

    This runs on every poll, so it keeps to strings: with `Path`, as in `inputs_of`, it takes five times as long.
    """
    stamps = {}
    for given in paths:
        for path in (given, *_beneath(given)):
            with suppress(OSError):  # Reading will name the cause.
                if S_ISREG((status := os.stat(path)).st_mode):  # noqa: PTH116
                    stamps[path] = status.st_ino, status.st_size, status.st_mtime_ns
    return stamps


def changed(before: Stamps, after: Stamps) -> list[str]:
    """The files that are new or were written to."""
    return sorted(path for path, stamp in after.items() if before.get(path) != stamp)


def _beneath(folder: str) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (f"{parent.rstrip(os.sep)}{os.sep}{name}" for name in filter(_INPUT_NAME.fullmatch, names))
