"""Delivers the last items before a process in a container ends abruptly.

Anywhere else the helper outlives its agents, so nothing is hooked. But when the first process of a PID namespace ends,
the kernel kills all the others, and the end of any process may lead to that. So one that has attached there waits
for its items on SIGTERM, in `os._exit` and in `signal.raise_signal`. It then ends as it would have.
Like any Python handler, ours for SIGTERM runs only once a C call on the main thread has returned.
"""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import NoReturn

# Linux gives the machine's own PID namespace this number.
_INITIAL_NAMESPACE = 0xEFFFFFFC

_plain_exit, _plain_raise = os._exit, signal.raise_signal
_installed_in: int | None = None


def install_hooks(flush: Callable[[], None]) -> None:
    global _installed_in
    if _installed_in == os.getpid() or not _is_in_container():
        return
    _installed_in = pid = os.getpid()

    def flush_if_ours() -> None:
        with suppress(BaseException):  # The end must go ahead, even if a signal handler raises during the flush.
            if os.getpid() == pid:
                flush()

    @wraps(_plain_exit)
    def flush_and_exit(status: int) -> NoReturn:
        flush_if_ours()
        _plain_exit(status)

    @wraps(_plain_raise)
    def flush_and_raise(number: int, /) -> None:
        """Uvicorn ends in this way, after it has put back the handler that it found."""
        if number in (signal.SIGTERM, signal.SIGINT) and signal.getsignal(number) == signal.SIG_DFL:
            flush_if_ours()
        _plain_raise(number)

    def flush_and_end(number: int, frame: object) -> None:
        # An application's later handler may call the one that it found, and must not be ended by that.
        if signal.getsignal(number) is flush_and_end:
            signal.signal(number, signal.SIG_DFL)
            flush_and_raise(number)

    def restore_in_child() -> None:
        """A forked child's spans are delivered when its parent ends."""
        if signal.getsignal(signal.SIGTERM) is flush_and_end:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    flush_and_exit.__module__, flush_and_raise.__module__ = "os", "signal"  # So that they are still pickled by name.
    os._exit, signal.raise_signal = flush_and_exit, flush_and_raise
    if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, flush_and_end)
        os.register_at_fork(after_in_child=restore_in_child)


def _is_in_container() -> bool:
    try:
        return os.stat("/proc/self/ns/pid").st_ino != _INITIAL_NAMESPACE  # noqa: PTH116
    except OSError:
        return os.getpid() == 1
