"""Finds the trace files that have changed between two scans of a folder, for the viewer and for Potato."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from stat import S_ISREG
from typing import TypeAlias

from otel_runtree.offline.inputs import SUFFIXES

FileVersions: TypeAlias = dict[str, tuple[int, int, int]]

_INPUT_NAME = re.compile(rf"[^.].*(?:{'|'.join(map(re.escape, SUFFIXES))})(?:\..*)?(?<!\.tmp)", re.IGNORECASE)


def file_versions(paths: Iterable[str]) -> FileVersions:
    """For each file at or beneath the paths that may hold a trace, a value that changes when the file does.

    This runs on every poll, so it uses plain strings. With `Path` it takes five times as long.
    """
    versions = {}
    for given in paths:
        for path in (given, *_beneath(given)):
            with suppress(OSError):  # Whoever reads the file will report the error.
                if S_ISREG((status := os.stat(path)).st_mode):  # noqa: PTH116
                    versions[path] = status.st_ino, status.st_size, status.st_mtime_ns
    return versions


def changed(before: FileVersions, after: FileVersions) -> list[str]:
    """The files that are new or were written to."""
    return sorted(path for path, version in after.items() if before.get(path) != version)


def _beneath(folder: str) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (f"{parent.rstrip(os.sep)}{os.sep}{name}" for name in filter(_INPUT_NAME.fullmatch, names))
