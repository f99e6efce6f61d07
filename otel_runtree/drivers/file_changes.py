"""Finds the trace files that have changed between two scans of a folder, for the viewer and for Potato."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from stat import S_ISREG
from typing import TypeAlias

from otel_runtree.drivers.offline.inputs import INPUT_NAME
from otel_runtree.storage import late_scores

FileVersions: TypeAlias = dict[str, tuple[int, int, int, int, int]]
"""By path: the inode, the size, and the times of the last write, the last change of status and the last late score.

The change of status shows new permissions, and a copy that kept the time of the last write.
"""

_NAMED_BY_TRACE = re.compile(r"(?P<trace_id>[0-9a-f]{32})(-[0-9a-f]{16})?\.json$")


def file_versions(paths: Iterable[str]) -> FileVersions:
    """The version of each file that may hold a trace. It changes when the file does, or its items get a late score.

    This runs on every poll, so it uses plain strings. With `Path` it takes five times as long.
    """
    versions = {}
    for given in paths:
        for folder, names in _files_at(given):
            times = _scored_at(folder or ".")
            for name in names:
                try:
                    status = os.stat(path := folder + name)  # noqa: PTH116
                except OSError:  # Whoever reads the file will report the error.
                    continue
                if S_ISREG(status.st_mode):
                    scored = times and times.get(named["trace_id"] if (named := _NAMED_BY_TRACE.match(name)) else "")
                    versions[path] = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, scored or 0
    return versions


def _scored_at(folder: str) -> dict[str, int]:
    """When each trace last got a late score. A file that is not named after one trace goes by the latest of all."""
    times = late_scores.change_times(folder)
    return times and times | {"": max(times.values())}


def changed(before: FileVersions, after: FileVersions) -> list[str]:
    """The files that are new or were written to."""
    return sorted(path for path, version in after.items() if before.get(path) != version)


def _files_at(path: str) -> Iterator[tuple[str, Iterable[str]]]:
    """Folders, each with its closing separator, and the names in them. The first is the path itself."""
    folder, separator, name = path.rpartition(os.sep)
    yield folder + separator, [name]
    for parent, folders, names in os.walk(path):
        folders[:] = [name for name in folders if not name.startswith(".") and name != late_scores.FOLDER]
        yield parent.rstrip(os.sep) + os.sep, filter(INPUT_NAME.fullmatch, names)
