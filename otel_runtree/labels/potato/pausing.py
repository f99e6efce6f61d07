"""Lets another command change a project's files beside a running `annotate`.

Potato keeps its state in memory and writes it back, so it has to be stopped meanwhile. Two locks arrange that:

    annotate   holds `files.lock` while Potato runs, and keeps looking at `pause.lock`
    forget     takes `pause.lock`, and waits for `files.lock`
    annotate   stops Potato, gives up `files.lock`, and waits for `pause.lock`
    forget     changes the files, and gives up both
    annotate   takes `files.lock`, and starts Potato again

A process that is killed loses its locks, so neither side can be left waiting for one that has gone.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from otel_runtree.labels.potato.project import ProjectError
from otel_runtree.labels.potato.server import require_no_potato

_FILES_LOCK, _PAUSE_LOCK = "files.lock", "pause.lock"
# `annotate` looks for a request only once Potato is ready, which takes a minute or so for a large folder.
_WAIT_SECONDS = 180


@contextmanager
def using_files(project: Path) -> Iterator[None]:
    """Keep other commands from the project's files, after waiting for one that has asked for a pause."""
    with FileLock(project / _PAUSE_LOCK):
        lock = FileLock(project / _FILES_LOCK).acquire()
    with lock:
        yield


def is_pause_wanted(project: Path) -> bool:
    try:
        with FileLock(project / _PAUSE_LOCK, blocking=False):
            return False
    except Timeout:
        return True


@contextmanager
def paused(project: Path) -> Iterator[None]:
    """No Potato runs on the project during the block. Raises OSError if that cannot be arranged."""
    try:
        with FileLock(project / _PAUSE_LOCK, _WAIT_SECONDS), FileLock(project / _FILES_LOCK, _WAIT_SECONDS):
            require_no_potato(project)
            yield
    except Timeout:
        raise OSError(
            f"{project} is still in use after {_WAIT_SECONDS} seconds; stop `otel-runtree annotate`, and try again"
        ) from None
    except ProjectError as error:
        raise OSError(str(error)) from None
