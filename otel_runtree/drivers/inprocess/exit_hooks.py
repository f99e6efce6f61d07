"""Delivers the last items when a process ends without running its exit handlers.

| The process                                   | As in                                | Our hook              |
|-----------------------------------------------|--------------------------------------|-----------------------|
| calls `os._exit`                              | a Celery prefork child, a forked job | wraps that function   |
| sends itself a signal that it does not handle | Uvicorn, after its graceful shutdown | wraps the two senders |
| receives SIGTERM and does not handle it       | `Pool.terminate()`, `docker stop`    | a handler of our own  |

The two senders are `os.kill` and `signal.raise_signal`. No hook replaces or calls a handler of the application, and
the process ends with the status that it would have had.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import ctypes
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any

from otel_runtree.drivers.live import clock
from otel_runtree.drivers.live.untraced import start_thread

_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT") if hasattr(signal, name)]
# After SIGTERM the process ends this long after the flush should have, even if the flush is stuck on a lock.
_SPARE_SECONDS = 1.0
# The main thread waits by sleeping, since a signal handler cannot safely take a lock.
_HANDLER_SLEEP = 0.01

_unwrapped_kill, _unwrapped_set_wakeup_fd = os.kill, signal.set_wakeup_fd


class ExitHooks:
    """`flush` delivers everything, and `flush_seconds` gives the longest time that this may take."""

    def __init__(self, flush: Callable[[], None], flush_seconds: Callable[[], float]) -> None:
        self._flush = flush
        self._flush_seconds = flush_seconds
        self._is_wrapping = False
        self._watcher: _SigtermWatcher | None = None
        self._forking_threads: set[int] = set()

    def install(self) -> None:
        """Install the hooks that are missing. Python lets only the main thread install a signal handler."""
        if not self._is_wrapping:
            self._is_wrapping = True
            _FlushFirst(os, "_exit", self._flush, lambda status: True)
            _FlushFirst(os, "kill", self._flush, lambda pid, number: pid == os.getpid() and _ends_process(number))
            _FlushFirst(signal, "raise_signal", self._flush, _ends_process)
        if os.name == "posix" and threading.current_thread() is threading.main_thread() and _has_no_sigterm_handler():
            # This fails in a subinterpreter, and when the process is out of file descriptors.
            with suppress(ValueError, OSError):
                self._watcher = self._watcher or _SigtermWatcher(self._flush, self._flush_seconds)
                self._watcher.install()

    def before_fork(self) -> None:
        """Hold SIGTERM back until the child has dropped our handler, which would pass the signal on to the parent."""
        if self._watcher and signal.SIGTERM not in signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]):
            self._forking_threads.add(threading.get_ident())

    def after_fork_in_parent(self) -> None:
        if (thread := threading.get_ident()) in self._forking_threads:
            self._forking_threads.remove(thread)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

    def after_fork_in_child(self) -> None:
        """Give SIGTERM its default action again, since the watcher's thread stayed in the parent."""
        try:
            if watcher := self._watcher:
                self._watcher = None
                watcher.uninstall()
        finally:
            self.after_fork_in_parent()
            self._forking_threads.clear()


class _FlushFirst:
    """Takes the place of a module's function. Like a built-in, it pickles by name and never becomes a method."""

    def __init__(self, module: ModuleType, name: str, flush: Callable[[], None], is_fatal: Callable[..., bool]) -> None:
        self.__wrapped__ = getattr(module, name)
        self.__module__, self.__name__, self.__doc__ = module.__name__, name, self.__wrapped__.__doc__
        self._flush, self._is_fatal = flush, is_fatal
        setattr(module, name, self)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        try:
            is_fatal = self._is_fatal(*arguments, **keywords)
        except TypeError:  # The real function says what is wrong with the arguments.
            is_fatal = False
        if is_fatal:
            # The call must go ahead, even if a signal handler raises SystemExit during the flush.
            with suppress(BaseException):
                self._flush()
        return self.__wrapped__(*arguments, **keywords)

    def __reduce__(self) -> str:
        return self.__name__


def _ends_process(number: int) -> bool:
    return number in _STOP_SIGNALS and signal.getsignal(number) == signal.SIG_DFL


def _has_no_sigterm_handler() -> bool:
    """Asks the operating system, which also knows of a handler that a C library has installed."""
    get_handler = ctypes.pythonapi["PyOS_getsig"]
    get_handler.restype = ctypes.c_void_p
    return get_handler(signal.SIGTERM) is None


class _DefaultHandler(int):
    """A handler that equals `SIG_DFL`, so that `signal.getsignal` and `signal.signal` report it as that.

    Applications look at the handler before their own, to decide whether to install one, to call it, or to end the
    process. They must decide as they would without us.
    """

    on_signal: Callable[[], None]

    def __call__(self, number: int, frame: object) -> None:
        self.on_signal()


class _SigtermWatcher:
    """A thread that flushes on SIGTERM and then ends the process by that signal, while the main thread waits.

    Python runs a handler only on the main thread, and not while that is inside a C call. So the thread also listens on
    Python's wake-up descriptor, if that is free. Otherwise a busy worker would survive `Pool.terminate()`.
    """

    def __init__(self, flush: Callable[[], None], flush_seconds: Callable[[], float]) -> None:
        self._flush = flush
        self._flush_seconds = flush_seconds
        self._handler = _DefaultHandler(signal.SIG_DFL)
        self._handler.on_signal = self._block_main_thread
        self._receiver, self._sender = socket.socketpair()
        self._receiver.settimeout(None)
        self._sender.setblocking(False)
        self._has_sent_sigterm = False
        self._thread = start_thread(self._watch, "otel-runtree-sigterm")

    def install(self) -> None:
        if self._thread and not self._has_sent_sigterm:
            self._replace_wakeup_descriptor(-1, self._sender.fileno())
            signal.set_wakeup_fd = self._set_wakeup_fd
            # `signal.signal` would turn the handler into a plain number.
            _signal.signal(signal.SIGTERM, self._handler)

    def uninstall(self) -> None:
        if self._is_installed():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        self._replace_wakeup_descriptor(self._sender.fileno(), -1)
        if signal.set_wakeup_fd == self._set_wakeup_fd:
            signal.set_wakeup_fd = _unwrapped_set_wakeup_fd
        self._receiver.close()
        self._sender.close()

    def _is_installed(self) -> bool:
        return _signal.getsignal(signal.SIGTERM) is self._handler

    def _replace_wakeup_descriptor(self, old: int, new: int) -> None:
        """Leave any descriptor but `old` in place. It belongs to an event loop."""
        if (found := _unwrapped_set_wakeup_fd(new, warn_on_full_buffer=False)) not in (old, -1):
            _unwrapped_set_wakeup_fd(found, warn_on_full_buffer=False)

    def _set_wakeup_fd(self, descriptor: int, /, **keywords: Any) -> int:
        """Tell an event loop that the descriptor was free, or Trio warns of a collision. We take it back afterwards."""
        found, ours = _unwrapped_set_wakeup_fd(descriptor, **keywords), self._sender.fileno()
        if descriptor == -1:
            _unwrapped_set_wakeup_fd(ours, warn_on_full_buffer=False)
        return -1 if found == ours else found

    def _block_main_thread(self) -> None:
        """Keep the application from doing more work while its items are delivered."""
        deadline = clock.now() + self._flush_seconds() + 2 * _SPARE_SECONDS
        try:
            self._sender.send(bytes([signal.SIGTERM]))
        except OSError:
            deadline = 0.0
        # gevent refuses to sleep in its event loop. The watcher then runs once this handler has returned.
        with suppress(Exception):
            while not self._has_sent_sigterm and clock.now() < deadline:
                time.sleep(_HANDLER_SLEEP)
            self._end_process()

    def _watch(self) -> None:
        with suppress(OSError):
            while numbers := self._receiver.recv(256):
                if signal.SIGTERM in numbers and self._is_installed():
                    if flushing := start_thread(self._flush, "otel-runtree-exit"):
                        flushing.join(self._flush_seconds() + _SPARE_SECONDS)
                    self._end_process()
                    return

    def _end_process(self) -> None:
        """This returns only in a container's first process, which the default action does not end."""
        # Unlike `signal.signal`, this works on any thread.
        ctypes.pythonapi["PyOS_setsig"](signal.SIGTERM, None)
        _unwrapped_kill(os.getpid(), signal.SIGTERM)
        self._has_sent_sigterm = True
