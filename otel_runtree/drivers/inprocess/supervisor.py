"""Keeps one engine running for a spool, in a helper process or on a thread, and passes on what a helper logs."""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from otel_runtree.drivers.helper.config import Config, HelperStart
from otel_runtree.drivers.live import clock
from otel_runtree.drivers.live.counts import Counts, describe_error, log
from otel_runtree.drivers.live.untraced import start_thread
from otel_runtree.drivers.spool.spool import Role, Spool, memory_file
from otel_runtree.drivers.spool.status import Status, read_status
from otel_runtree.prices import load_price_table

if TYPE_CHECKING:
    from otel_runtree.drivers.helper.engine import Engine

# A service manager signals every process of the service, and the helper is needed until the agents have gone. It forks
# so as not to be the agent's child, since a program may wait for all its children, or kill them. It then takes the role
# of engine, says its process id, and lets go of the pipe.
_PROGRAM = """
import fcntl, os, pickle, signal, sys
for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
    signal.signal(number, signal.SIG_IGN)
if os.fork():
    os._exit(0)
memory, role, sys.path[:] = pickle.load(sys.stdin.buffer)
fcntl.lockf(memory, fcntl.LOCK_EX, 1, role)
print("", os.getpid(), flush=True)
os.dup2(2, 1)
from otel_runtree.drivers.helper.main import main
main()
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
        self._helper_start = config.helper if _can_start_python() else None
        self._failed_starts, self._starts_before, self._not_before = 0, -1, 0.0
        self._checking = threading.Lock()
        self.helper_pid: int | None = None
        """Set if this process has started a helper."""
        self._thread: threading.Thread | None = None
        self.engine: Engine | None = None
        """Set if the engine runs on a thread of this process."""

    def check(self) -> Status:
        """Start an engine if none is running, and return the status. Any thread may call this, and none waits."""
        status = read_status(self._spool)
        if self._checking.acquire(blocking=False):
            try:
                if self._spool.take_role(Role.SUPERVISOR):
                    if not self.is_running():
                        self._restart(status := read_status(self._spool))
                    self._pass_on_log(status)
            finally:
                self._checking.release()
        return status

    def is_running(self) -> bool:
        return bool(self._thread and self._thread.is_alive()) or self._spool.has_engine_elsewhere()

    def stop(self) -> None:
        """Start no more engines, and stop one on a thread. A helper goes on until all its agents are gone."""
        self._not_before = float("inf")
        if self.engine:
            self.engine.stop()

    def kill_helper(self) -> None:
        with suppress(ProcessLookupError):
            if self.helper_pid and self._spool.has_engine_elsewhere():
                os.kill(self.helper_pid, signal.SIGKILL)

    def locks_for_fork(self) -> Iterator[tuple[threading.RLock, float]]:
        """Our locks in the order in which our threads take them, each with the seconds that a fork waits for it."""
        if engine := self.engine:
            yield engine.busy, _FORK_WAIT
            for journal, delivery in filter(None, [(engine.journal, engine.delivery), engine.undelivered.taken]):
                yield from ((worker.busy, _FORK_WAIT_FOR_SINK) for worker in delivery.workers)
                yield journal.database.lock, _FORK_WAIT

    def after_fork_in_child(self) -> None:
        self._checking, self._thread, self.engine, self.helper_pid = threading.Lock(), None, None, None

    def _restart(self, status: Status) -> None:
        if status.has_ended or clock.monotonic() < self._not_before:
            return
        if self.helper_pid:
            self._note_end_of_helper(self.helper_pid, status)
        self.helper_pid, self._starts_before = None, status.starts
        if self._helper_start:
            try:
                self.helper_pid = self._start_helper(self._helper_start)
            except Exception as error:
                self._use_thread(describe_error(error))
        if not self._helper_start and self._spool.take_role(Role.ENGINE):
            self._start_thread()

    def _note_end_of_helper(self, pid: int, status: Status) -> None:
        with suppress(ChildProcessError):  # The first process of a container adopts every orphan, and must reap it.
            os.waitpid(pid, os.WNOHANG)
        self._failed_starts = self._failed_starts + 1 if status.starts == self._starts_before else 0
        if self._failed_starts >= _MAX_FAILED_STARTS:
            self._use_thread("it keeps ending before it is ready")
        else:
            self.counts.warn("errors", "helper", "The helper process has died, and is restarted")

    def _use_thread(self, cause: str) -> None:
        self._helper_start = None
        log.warning("Items are built on a thread of this process, since the helper process cannot start: %s", cause)

    def _start_helper(self, start: HelperStart) -> int:
        descriptors = self._spool.descriptors
        # The settings may hold secrets, which other users could read in a command line.
        with open(memory_file(), "w+b") as given:  # noqa: PTH123
            pickle.dump((descriptors.memory, int(Role.ENGINE), start.import_path), given)
            pickle.dump(descriptors, given)
            pickle.dump((start.arguments, self._config.sees_starts), given)
            given.seek(0)
            self._spool.control.busy_until = clock.monotonic() + _START_SECONDS
            with subprocess.Popen(
                # The last argument only tells a reader of `ps` what the process is.
                [sys.executable, "-P", "-c", _PROGRAM, f"otel-runtree helper of {os.getpid()}"],
                stdin=given,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                pass_fds=descriptors.all(),
                cwd=start.folder,
                env=start.environment,
                start_new_session=True,
            ) as process:
                output = process.communicate(timeout=_START_SECONDS)[0]
        if process.returncode or not output:
            raise OSError(f"Python ended with status {process.returncode}")
        return int(output.split()[-1])

    def _start_thread(self) -> None:
        # All is imported here, which is normally within `attach`. If the engine's thread imported Pydantic while the
        # agent imported it or forked, the agent could get a half-initialised module, or a child could hang.
        from otel_runtree.drivers.helper.engine import Engine

        self._not_before = clock.monotonic() + _RESTART_PAUSE
        try:
            load_price_table()
            engine = self.engine = Engine(self._config, self._spool)
            self._thread = start_thread(lambda: self._run(engine), "otel-runtree-engine")
        except Exception as error:
            self._spool.control.busy_until = 0.0
            self._spool.give_up_role(Role.ENGINE)
            self.counts.warn(
                "errors", "engine", f"Cannot start to build items, and will retry: {describe_error(error)}"
            )

    def _run(self, engine: Engine) -> None:
        try:
            engine.run()
        except Exception as error:
            self.counts.warn("errors", "engine", f"The building of items has failed: {describe_error(error)}")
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
