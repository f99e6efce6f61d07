"""Keeps one engine running for a spool, in a helper process or on a thread, and passes on what a helper logs."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from otel_runtree.drivers.helper.config import IN_HELPER, Config
from otel_runtree.drivers.live.counts import Counts, describe, log
from otel_runtree.drivers.live.untraced import start_thread
from otel_runtree.drivers.spool.spool import Role, Spool, memory_file
from otel_runtree.drivers.spool.status import Status, read_status
from otel_runtree.prices import load_price_table

if TYPE_CHECKING:
    from otel_runtree.drivers.helper.engine import Engine

# A service manager signals every process of the service, and the helper is needed until the agents have gone.
_PROGRAM = """
import pickle, signal, sys
for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
    signal.signal(number, signal.SIG_IGN)
sys.path[:] = pickle.load(sys.stdin.buffer)
from otel_runtree.drivers.helper.main import main
main()  # otel-runtree helper
"""
# After this many helpers in a row have ended before they were ready, the engine runs on a thread.
_MAX_FAILED_STARTS = 3
# A start counts as progress for this many seconds, which is far longer than it takes even on a busy machine.
_START_SECONDS = 60.0
# An engine on a thread that cannot start, as on a full disk, is tried again after this many seconds.
_RESTART_PAUSE = 1.0
# A fork waits this long for the engine's thread, which may be importing a module or be inside SQLite. The child would
# inherit those locks and could never take them.
_FORK_WAIT = 2.0
# A sink that prints holds the standard output's lock in the same way. This wait is short, since a sink may hang.
_FORK_WAIT_FOR_SINK = 0.1


class Supervisor:
    """Every process that writes to the spool has one, but only the one that holds the role does anything."""

    def __init__(self, config: Config, spool: Spool, counts: Counts) -> None:
        self._config, self._spool, self.counts = config, spool, counts
        self._uses_helper = config.can_cross() and _can_start_python()
        # A later helper must resolve the settings as the first did, whatever the agent has changed meanwhile.
        self._folder, self._environment = os.path.realpath(os.curdir), dict(os.environ)
        self._import_path = [os.path.abspath(path) for path in sys.path if isinstance(path, str)]  # noqa: PTH100
        self._failed_starts, self._starts_before, self._not_before = 0, -1, 0.0
        self._checking = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._thread: threading.Thread | None = None
        self.engine: Engine | None = None
        """Set if the engine runs on a thread of this process."""

    def check(self) -> Status:
        """Start an engine if none is running, and return the status. Any thread may call this, and none waits."""
        status = read_status(self._spool)
        if self._checking.acquire(blocking=False):
            try:
                if self._spool.take_role(Role.SUPERVISOR):
                    if not self.is_running() and self._spool.take_role(Role.ENGINE):
                        self._restart(status := read_status(self._spool))
                    self._pass_on_log(status)
            finally:
                self._checking.release()
        return status

    def is_running(self) -> bool:
        """True if an engine that this process started is still there."""
        return bool((self._process and self._process.poll() is None) or (self._thread and self._thread.is_alive()))

    def stop(self, *, kill_helper: bool = False) -> None:
        """Stop an engine on a thread. A helper goes on until all its agents are gone, unless it is killed."""
        self._not_before = float("inf")
        if self.engine:
            self.engine.stop()
        if kill_helper and self._process:
            self._process.kill()
            self._process.wait()

    def let_go(self) -> None:
        """Forget the helper, which may outlive this process, and leave its supervision to another."""
        if self._process and self._process.returncode is None:
            self._process.returncode = 0  # Otherwise `Popen` warns of a process that is still running.
        self._process = None

    def locks_for_fork(self) -> Iterator[tuple[threading.RLock, float]]:
        """Our locks in the order in which our threads take them, each with the seconds that a fork waits for it."""
        if engine := self.engine:
            yield engine.busy, _FORK_WAIT
            yield from ((worker.busy, _FORK_WAIT_FOR_SINK) for worker in engine.delivery.workers)
            yield engine.journal.database.lock, _FORK_WAIT

    def after_fork_in_child(self) -> None:
        self.let_go()
        self._checking, self._thread, self.engine, self._starts_before = threading.Lock(), None, None, -1

    def _restart(self, status: Status) -> None:
        """This process holds the role of engine, and keeps it only for an engine on its own thread."""
        try:
            if status.has_ended or time.perf_counter() < self._not_before:
                return
            if self._process:
                self._note_end_of_helper(status, self._process.returncode)
            self._process, self._starts_before = None, status.starts
            if not (self._uses_helper and self._start_helper()):
                self._start_thread()
        finally:
            if not (self._thread and self._thread.is_alive()):
                self._spool.give_up_role(Role.ENGINE)

    def _note_end_of_helper(self, status: Status, exit_status: int) -> None:
        self._failed_starts = self._failed_starts + 1 if status.starts == self._starts_before else 0
        if self._failed_starts >= _MAX_FAILED_STARTS:
            self._use_thread(f"it keeps ending with status {exit_status}")
        else:
            self.counts.warn(
                "errors", "helper", f"The helper process ended with status {exit_status}, and is restarted"
            )

    def _use_thread(self, cause: str) -> None:
        self._uses_helper = False
        log.warning("Items are built on a thread of this process, since the helper process cannot start: %s", cause)

    def _start_helper(self) -> bool:
        # PYTHONPATH is left out, since automatic instrumentation uses it to set itself up in every Python process.
        environment = {name: value for name, value in self._environment.items() if name != "PYTHONPATH"}
        try:
            # The settings may hold secrets, which other users could read in a command line.
            with open(memory_file(), "w+b") as given:  # noqa: PTH123
                for part in self._import_path, self._spool.descriptors, (self._config.given, self._config.sees_starts):
                    pickle.dump(part, given)
                given.seek(0)
                self._spool.control.busy_until = time.perf_counter() + _START_SECONDS
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-c", _PROGRAM],
                    stdin=given,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=self._spool.descriptors.all(),
                    cwd=self._folder,
                    env=environment | {IN_HELPER: "1"},
                    start_new_session=True,
                )
        except Exception as error:
            self._use_thread(describe(error))
        return self._process is not None

    def _start_thread(self) -> None:
        # All is imported here, which is normally within `attach`. If the engine's thread imported Pydantic while the
        # agent imported it or forked, the agent could get a half-initialised module, or a child could hang.
        from otel_runtree.drivers.helper.engine import Engine

        self._not_before = time.perf_counter() + _RESTART_PAUSE
        try:
            load_price_table()
            engine = self.engine = Engine(self._config, self._spool)
            self._thread = start_thread(lambda: self._run(engine), "otel-runtree-engine")
        except Exception as error:
            self._spool.control.busy_until = 0.0
            self.counts.warn("errors", "engine", f"Cannot start to build items, and will retry: {describe(error)}")

    def _run(self, engine: Engine) -> None:
        try:
            engine.run()
        except Exception as error:
            self.counts.warn("errors", "engine", f"The building of items has failed: {describe(error)}")
        finally:
            self._spool.give_up_role(Role.ENGINE)

    def _pass_on_log(self, status: Status) -> None:
        if (count := status.logged - self._spool.control.relayed) > 0:
            self._spool.control.relayed = status.logged
            for level, message in status.log[-count:]:
                log.log(level, "%s", message)


def _can_start_python() -> bool:
    """In a frozen program or under uWSGI, `sys.executable` is the application itself, which must not be run again."""
    is_python = Path(sys.executable or "").name.lower().startswith("python") and not hasattr(sys, "frozen")
    return is_python and os.name == "posix"
