"""Builds items on several cores. Workers are forked, so they find the store and the builder as the parent left them."""

from __future__ import annotations

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress

import msgspec

from otel_runtree.finished import FinishedTrace
from otel_runtree.offline.building import Job, Outcome

# A task has several jobs, since sending one small trace to a worker costs about as much as building it.
_ENTRIES_PER_TASK = 500
# The parent reads and writes everything by itself, so it could not keep many more workers busy.
_MAX_WORKERS = 4
_decode = msgspec.msgpack.Decoder(FinishedTrace).decode

_build: Callable[[Job], Outcome]


def in_workers(build: Callable[[Job], Outcome], jobs: Iterator[Job]) -> Iterator[tuple[Job, Outcome]]:
    """Each job with its outcome, in order. This forks, so the caller must start no thread before the first outcome."""
    workers = min(len(os.sched_getaffinity(0)), _MAX_WORKERS) if sys.platform == "linux" else 1
    pool = None
    with suppress(OSError, NotImplementedError):  # Some sandboxes have no semaphores.
        pool = workers > 1 and ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start, (build,))
    if not pool:
        yield from ((job, build(job)) for job in jobs)
        return
    tasks = _tasks(jobs)
    # The first task is built here, so that lazy data such as the price table loads once for all workers. Its outcomes
    # are yielded only after the first submit has forked the workers, since a sink may start a thread.
    first_task, first = next(tasks, []), Future[list[Outcome | bytes]]()
    first.set_result([build(job) for job in first_task])
    gc.freeze()
    pending: deque[tuple[list[Job], Future[list[Outcome | bytes]] | None]] = deque([(first_task, first)])

    def finished() -> Iterator[tuple[Job, Outcome]]:
        task, future = pending.popleft()
        # A worker that is killed for its memory breaks the whole pool. The remaining tasks are then built here.
        is_done = future and not isinstance(future.exception(), BrokenProcessPool)
        return zip(task, map(_unpacked, future.result()) if future and is_done else map(build, task), strict=True)

    try:
        for task in tasks:
            pending.append((task, _submit(pool, task)))
            if len(pending) > 2 * workers:
                yield from finished()
        while pending:
            yield from finished()
    finally:
        pool.shutdown(cancel_futures=True)


def _submit(pool: ProcessPoolExecutor, task: list[Job]) -> Future[list[Outcome | bytes]] | None:
    try:
        return pool.submit(_work, task)
    except BrokenProcessPool:
        return None


def _tasks(jobs: Iterator[Job]) -> Iterator[list[Job]]:
    task, entries = [], 0
    for job in jobs:
        task.append(job)
        entries += job.entries
        if entries >= _ENTRIES_PER_TASK:
            yield task
            task, entries = [], 0
    if task:
        yield task


def _start(build: Callable[[Job], Outcome]) -> None:
    global _build
    _build = build
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
    os._exit(1)


def _work(task: list[Job]) -> list[Outcome | bytes]:
    return [_packed(_build(job)) for job in task]


def _packed(outcome: Outcome) -> Outcome | bytes:
    """MessagePack is several times quicker than the pool's pickle, but has no integers past 64 bits."""
    try:
        return msgspec.msgpack.encode(outcome) if isinstance(outcome, FinishedTrace) else outcome
    except OverflowError:
        return outcome


def _unpacked(outcome: Outcome | bytes) -> Outcome:
    return _decode(outcome) if isinstance(outcome, bytes) else outcome
