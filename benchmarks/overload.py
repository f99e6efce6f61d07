"""The memory of an agent and its helper when runs replay their history, at default settings."""

import multiprocessing
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import psutil

import otel_runtree
from benchmarks.row import Row
from otel_runtree.drivers.live.settings import MB
from tests.drivers.live.agents import helpers_of, items_in, replaying_run, tracer_with

BOUND_MB = 500
# The runs, the calls in each, how many run at once, and the seconds between calls.
CASES = {
    "600 runs of 30 calls, 200 at once": (600, 30, 200, 0.002),
    "16 runs of 200 calls at once": (16, 200, 16, 0.05),
    "one run of 1,000 calls": (1, 1000, 1, 0.0),
}


def measure() -> list[Row]:
    rows = []
    for name, case in CASES.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            peaks = pool.submit(_run_case, *case).result()
        for whose, peak in zip(("agent", "helper"), peaks, strict=True):
            rows.append(Row(f"Peak memory of the {whose}, {name}", peak, BOUND_MB, "MB", "the bound", "at most 1x"))
    return rows


def _run_case(runs: int, calls: int, at_once: int, pause: float) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        processor = otel_runtree.RunTreeSpanProcessor(folder)
        tracer, samples, done = tracer_with(processor), [], threading.Event()
        (sampler := threading.Thread(target=_sample, args=([psutil.Process(), *helpers_of()], samples, done))).start()
        with ThreadPoolExecutor(at_once) as pool:
            names = list(pool.map(lambda _: replaying_run(tracer, calls, pause=pause), range(runs)))
        processor.force_flush()
        done.set()
        sampler.join()
        processor.shutdown()
        items = items_in(folder)
    assert sorted(items) == sorted(names), processor.stats()
    assert all(item["complete"] and len(item["conversation"]) == 2 * calls + 1 for item in items.values())
    return [max(sizes) / MB for sizes in zip(*samples, strict=True)]


def _sample(processes: list[psutil.Process], samples: list[list[int]], done: threading.Event) -> None:
    while not done.wait(0.01):
        samples.append([process.memory_info().rss for process in processes])
