"""Delivers the last items before a container's main process ends abruptly.

Anywhere else the helper outlives its agents, so nothing is hooked. But when the first process of a PID namespace ends,
the kernel kills all the others. So that process, its child under an `init` or a shell, and any `multiprocessing` worker
with a helper of its own wait for their items on SIGTERM and in `os._exit`. The process then ends as it would have.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import NoReturn

# Linux gives the machine's own PID namespace this number.
_INITIAL_NAMESPACE = 0xEFFFFFFC

_plain_exit = os._exit
_installed_in: int | None = None


def install_hooks(flush: Callable[[], None]) -> None:
    global _installed_in
    if _installed_in == os.getpid() or not _takes_helper_with_it():
        return
    _installed_in = pid = os.getpid()

    @wraps(_plain_exit)
    def flush_and_exit(status: int) -> NoReturn:
        with suppress(BaseException):  # The call must go ahead, even if a signal handler raises during the flush.
            if os.getpid() == pid:
                flush()
        _plain_exit(status)

    def flush_and_end(number: int, frame: object) -> None:
        # An application's later handler may call the one that it found, and must not be ended by that.
        if signal.getsignal(number) is flush_and_end:
            signal.signal(number, signal.SIG_DFL)
            with suppress(Exception):
                if os.getpid() == pid:
                    flush()
            signal.raise_signal(number)

    def restore_in_child() -> None:
        """A forked child's spans are delivered when its parent ends."""
        if signal.getsignal(signal.SIGTERM) is flush_and_end:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    flush_and_exit.__module__ = "os"  # So that it is still pickled by its name.
    os._exit = flush_and_exit
    if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, flush_and_end)
        os.register_at_fork(after_in_child=restore_in_child)


def _takes_helper_with_it() -> bool:
    if 1 not in (os.getpid(), os.getppid()) and multiprocessing.parent_process() is None:
        return False
    try:
        return os.stat("/proc/self/ns/pid").st_ino != _INITIAL_NAMESPACE  # noqa: PTH116
    except OSError:
        return os.getpid() == 1
