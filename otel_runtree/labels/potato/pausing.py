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

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from otel_runtree.labels.potato.project import ProjectError
from otel_runtree.labels.potato.server import require_no_potato

_FILES_LOCK, _PAUSE_LOCK = "files.lock", "pause.lock"
# `annotate` looks for a request only once Potato is ready, which takes a minute or so for a large folder.
_WAIT_SECONDS = 180


@contextmanager
def using_files(project: Path) -> Iterator[Callable[[], bool]]:
    """Keep other commands from the project's files, once any pause is over. The result tells whether one is waiting."""
    # One object serves every look, because Python ignores a Ctrl-C that arrives in the destructor of a lock.
    pause = FileLock(project / _PAUSE_LOCK)

    def is_pause_wanted() -> bool:
        with suppress(Timeout), pause.acquire(blocking=False):
            return False
        return True

    with pause:
        files = FileLock(project / _FILES_LOCK).acquire()
    with files:
        yield is_pause_wanted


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
