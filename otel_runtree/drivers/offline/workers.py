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

from otel_runtree.drivers.offline.building import Job, Outcome

# A task has several jobs, since sending one small trace to a worker costs about as much as building it.
_RECORDS_PER_TASK = 500
# The parent reads and writes everything by itself, so it could not keep many more workers busy.
_MAX_WORKERS = 4

Task = TypeVar("Task")
Result = TypeVar("Result")

# In a worker, the function that it was forked with. It is a closure, so it cannot be sent with each task.
_do_task: Callable[[Any], Any]


def in_workers(build: Callable[[Job], Outcome], jobs: Iterator[Job]) -> Iterator[tuple[Job, Outcome]]:
    """Each job with its outcome, in order. This forks, so the caller must start no thread before the first outcome."""
    for task, outcomes in map_in_workers(lambda task: [build(job) for job in task], _tasks(jobs)):
        yield from zip(task, outcomes, strict=True)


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
    # Without this, garbage collection in a worker writes to every inherited object, and so copies the whole store.
    gc.freeze()

    def oldest_result() -> tuple[Task, Result]:
        task, future = pending.popleft()
        # A worker that is killed for its memory breaks the whole pool. The remaining tasks are then built here.
        is_done = future and not isinstance(future.exception(), BrokenProcessPool)
        return task, future.result() if future and is_done else work(task)

    try:
        for task in tasks:
            pending.append((task, _submit(pool, task)))
            # Two tasks for each worker keep them all busy, and bound the results that wait in memory.
            if len(pending) > 2 * workers:
                yield oldest_result()
        while pending:
            yield oldest_result()
    finally:
        pool.shutdown(cancel_futures=True)


def _submit(pool: ProcessPoolExecutor, task: object) -> Future[Any] | None:
    try:
        return pool.submit(_work, task)
    except BrokenProcessPool:
        return None


def _tasks(jobs: Iterator[Job]) -> Iterator[list[Job]]:
    task, record_count = [], 0
    for job in jobs:
        task.append(job)
        record_count += job.record_count
        if record_count >= _RECORDS_PER_TASK:
            yield task
            task, record_count = [], 0
    if task:
        yield task


def _start(work: Callable[[Any], Any]) -> None:
    global _do_task
    _do_task = work
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """The pool's workers would wait for tasks forever if the parent were killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
    os._exit(1)


def _work(task: object) -> Any:
    return _do_task(task)
