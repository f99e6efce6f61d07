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
from itertools import islice
from typing import Any, TypeVar

import msgspec

from otel_runtree.drivers.offline.building import Job, Outcome
from otel_runtree.model.finished import FinishedTrace

# A task has several jobs, since sending one small trace to a worker costs about as much as building it.
_ENTRIES_PER_TASK = 500
# The parent reads and writes everything by itself, so it could not keep many more workers busy.
_MAX_WORKERS = 4
_decode = msgspec.msgpack.Decoder(FinishedTrace).decode

Task = TypeVar("Task")
Result = TypeVar("Result")

_do_task: Callable[[Any], Any]


def in_workers(build: Callable[[Job], Outcome], jobs: Iterator[Job]) -> Iterator[tuple[Job, Outcome]]:
    """Each job with its outcome, in order. This forks, so the caller must start no thread before the first outcome."""
    for task, outcomes in map_in_workers(lambda task: [_packed(build(job)) for job in task], _tasks(jobs)):
        yield from zip(task, map(_unpacked, outcomes), strict=True)


def map_in_workers(work: Callable[[Task], Result], tasks: Iterator[Task]) -> Iterator[tuple[Task, Result]]:
    """Each task with its result, in order. Tasks and results are pickled, and `work` is not."""
    workers = min(len(os.sched_getaffinity(0)), _MAX_WORKERS) if sys.platform == "linux" else 1
    pool = None
    with suppress(OSError, NotImplementedError):  # Some sandboxes have no semaphores.
        pool = workers > 1 and ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start, (work,))
    if not pool:
        yield from ((task, work(task)) for task in tasks)
        return
    # The first task is built here, so that lazy data such as the price table loads once for all workers. Its outcomes
    # are yielded only after the first submit has forked the workers, since a sink may start a thread.
    pending: deque[tuple[Task, Future[Result] | None]] = deque()
    for task in islice(tasks, 1):
        first: Future[Result] = Future()
        first.set_result(work(task))
        pending.append((task, first))
    gc.freeze()

    def finished() -> tuple[Task, Result]:
        task, future = pending.popleft()
        # A worker that is killed for its memory breaks the whole pool. The remaining tasks are then built here.
        is_done = future and not isinstance(future.exception(), BrokenProcessPool)
        return task, future.result() if future and is_done else work(task)

    try:
        for task in tasks:
            pending.append((task, _submit(pool, task)))
            if len(pending) > 2 * workers:
                yield finished()
        while pending:
            yield finished()
    finally:
        pool.shutdown(cancel_futures=True)


def _submit(pool: ProcessPoolExecutor, task: object) -> Future[Any] | None:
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


def _start(work: Callable[[Any], Any]) -> None:
    global _do_task
    _do_task = work
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
    os._exit(1)


def _work(task: object) -> Any:
    return _do_task(task)


def _packed(outcome: Outcome) -> Outcome | bytes:
    """MessagePack is several times quicker than the pool's pickle, but has no integers past 64 bits."""
    try:
        return msgspec.msgpack.encode(outcome) if isinstance(outcome, FinishedTrace) else outcome
    except OverflowError:
        return outcome


def _unpacked(outcome: Outcome | bytes) -> Outcome:
    return _decode(outcome) if isinstance(outcome, bytes) else outcome
