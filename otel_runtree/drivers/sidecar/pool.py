"""The worker processes, each served by a thread that sends it batches and brings back the outcomes.

One starts with the sidecar, and the others when there is work for them. One that dies is replaced.
"""

from __future__ import annotations

import math
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import IO, Any, cast

from otel_runtree.drivers.live import clock
from otel_runtree.drivers.live.conversion import Batch, Job
from otel_runtree.drivers.live.counts import describe_error, log
from otel_runtree.drivers.sidecar.settings import SidecarSettings

# Intake and delivery share one core, which cannot keep more workers than this busy on ordinary traces.
_MAX_DEFAULT_WORKERS = 4
# A worker that cannot start is tried again after this many seconds, so that it does not take a whole core.
_RESTART_PAUSE = 2.0
# A batch is sent in one system call, since after each call its thread waits for the GIL while the worker is idle.
_PIPE_BUFFER = 512 << 10
# Windows has no `signal.SIGKILL`.
_SIGKILL = 9
# Ctrl-C and systemd signal every process of the group, and the workers are needed until the sidecar has drained.
_PROGRAM = """
import signal
for name in {"SIGINT", "SIGTERM", "SIGBREAK"}.intersection(dir(signal)):
    signal.signal(getattr(signal, name), signal.SIG_IGN)
from otel_runtree.drivers.sidecar.worker import main
main()  # otel-runtree worker
"""
_PIPE_ERRORS = OSError, EOFError, ValueError, pickle.UnpicklingError


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that this process may run on, within a container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in ("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"):
        with suppress(OSError, ValueError):  # There is no such file, or the quota is `max`.
            quota, period = map(int, " ".join((cgroup / file).read_text("ascii") for file in files).split())
            cores = min(cores, math.ceil(quota / period)) if quota > 0 else cores
    return cores


@dataclass(eq=False)
class _Worker:
    process: subprocess.Popen[bytes] | None = None
    is_ready: bool = False
    deadline: float = math.inf
    is_overdue: bool = False


class WorkerPool:
    def __init__(
        self, settings: SidecarSettings, given: Mapping[str, Any], *, with_spans: bool, keep_spans: bool
    ) -> None:
        self.size = settings.workers or min(usable_cores(), _MAX_DEFAULT_WORKERS)
        self._timeout = settings.conversion_timeout
        # The workers resolve the settings again, since a user's function may be one that cannot be pickled.
        self._first_message = dict(given), with_spans, keep_spans
        self._workers: list[_Worker] = []
        self._batches: SimpleQueue[Batch] = SimpleQueue()
        self._stopped = threading.Event()
        self.finished: SimpleQueue[Batch] = SimpleQueue()
        self.wake: Callable[[], None] = lambda: None
        """Called when a batch has finished, or a worker has become ready."""

    def ready(self) -> int:
        return sum(worker.is_ready for worker in self._workers)

    def grow(self) -> None:
        """Start one more worker, unless all have started or one is just starting."""
        if self.ready() == len(self._workers) < self.size:
            self._workers.append(worker := _Worker())
            threading.Thread(target=self._serve, args=(worker,), name="worker", daemon=True).start()

    def submit(self, batch: Batch) -> None:
        self._batches.put(batch)

    def kill_overdue(self) -> None:
        for worker in self._workers:
            if clock.now() > worker.deadline and (process := worker.process):
                worker.is_overdue = True
                process.kill()

    def stop(self) -> None:
        self._stopped.set()
        for worker in self._workers:
            if process := worker.process:
                process.kill()
                process.wait()

    def _serve(self, worker: _Worker) -> None:
        while not self._stopped.is_set():
            try:
                self._start(worker)
            except _PIPE_ERRORS as error:
                cause = self._end(worker) if worker.process else describe_error(error)
                if not self._stopped.is_set():
                    log.warning("A worker cannot start, and will be tried again: %s", cause)
                self._stopped.wait(_RESTART_PAUSE)
                continue
            worker.is_ready = True
            while worker.is_ready:
                self.wake()
                self._run(worker, self._batches.get())
            self.wake()

    def _start(self, worker: _Worker) -> None:
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(path or os.curdir for path in sys.path)}
        command = [sys.executable, "-P", "-c", _PROGRAM]
        worker.process = subprocess.Popen(
            command, _PIPE_BUFFER, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
        )
        self._exchange(worker, [self._first_message])

    def _run(self, worker: _Worker, batch: Batch) -> None:
        assert worker.process
        if worker.process.poll() is not None:  # It died while idle, so no trace is to blame.
            self._end(worker)
            self._batches.put(batch)
            return
        worker.deadline = clock.now() + self._timeout
        try:
            batch.outcomes = self._exchange(worker, _messages(batch.jobs))
        except _JournalReadFailed:
            self._end(worker)
        except _PIPE_ERRORS:
            batch.death = self._end(worker)
        worker.deadline = math.inf
        self.finished.put(batch)

    def _exchange(self, worker: _Worker, messages: Iterable[object]) -> Any:
        assert worker.process
        requests = cast("IO[bytes]", worker.process.stdin)
        for message in messages:
            pickle.dump(message, requests)
        requests.flush()
        return pickle.load(cast("IO[bytes]", worker.process.stdout))

    def _end(self, worker: _Worker) -> str:
        """Make sure that the process is gone, and say how it ended."""
        process, worker.process, worker.is_ready = worker.process, None, False
        assert process
        # A process that has just closed its pipes gets a second to exit, so that we report its own status.
        with suppress(subprocess.TimeoutExpired):
            process.wait(1)
        process.kill()
        with suppress(OSError), process:  # Leaving this block closes the pipes.
            pass
        status, is_overdue, worker.is_overdue = process.wait(), worker.is_overdue, False
        if is_overdue:
            return f"it took longer than conversion_timeout ({self._timeout:g} s)"
        if status >= 0:
            return f"it exited with status {status}"
        return "it was killed, perhaps for lack of memory" if -status == _SIGKILL else f"it got signal {-status}"


class _JournalReadFailed(Exception):
    """The journal failed while a trace was being sent."""


def _messages(jobs: list[Job]) -> Iterable[object]:
    yield len(jobs)
    for job in jobs:
        yield job.header
        try:
            yield from job.chunks_then_reason()
        except Exception as error:
            raise _JournalReadFailed from error
