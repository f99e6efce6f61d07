"""The memory of an attached process whose runs replay their history, at default settings. Each case has a process."""

import multiprocessing
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import psutil

import otel_runtree
from benchmarks.row import Row
from otel_runtree.drivers.inprocess.event_handler import InProcessSettings
from otel_runtree.drivers.live.settings import MB
from tests.drivers.live.agents import items_in, replaying_run, run, tracer_with

_DEFAULTS = InProcessSettings()
BOUND = _DEFAULTS.max_queue_mb + _DEFAULTS.max_open_mb + _DEFAULTS.retention_mb + _DEFAULTS.max_backlog_mb
# The runs, the calls in each, how many run at once, the seconds between calls, and the redactor's seconds for a text.
CASES = {
    "600 runs of 30 calls behind a redactor that takes 2 ms a text": (600, 30, 4, 0.002, 0.002),
    "2 runs of 200 calls at once": (2, 200, 2, 0.0, 0.0),
    "16 runs of 200 calls at once": (16, 200, 16, 0.05, 0.0),
}


def measure() -> list[Row]:
    rows = []
    for name, case in CASES.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            growth, outcome = pool.submit(_run_case, *case).result()
        rows.append(Row(f"Growth of the host, {name}: {outcome}", growth, BOUND, "MB", "the bound", "at most 1x"))
    return rows


def _run_case(runs: int, calls: int, at_once: int, pause: float, redactor_seconds: float) -> tuple[float, str]:
    redactor = (lambda text: time.sleep(redactor_seconds) or text) if redactor_seconds else None
    with tempfile.TemporaryDirectory() as folder:
        processor = otel_runtree.RunTreeSpanProcessor(folder, redactor=redactor)
        tracer = tracer_with(processor)
        run(tracer)
        processor.force_flush()
        samples, done = [psutil.Process().memory_info().rss], threading.Event()
        threading.Thread(target=_sample, args=(samples, done)).start()
        with ThreadPoolExecutor(at_once) as pool:
            names = list(pool.map(lambda _: replaying_run(tracer, calls, pause=pause), range(runs)))
        processor.shutdown(300_000)
        done.set()
        items = items_in(folder)
    written = [items[name] for name in names if name in items]
    shed = processor.stats().get("dropped.traces", 0)
    assert all(item["complete"] and len(item["conversation"]) == 2 * calls + 1 for item in written)
    assert len(written) + shed == runs == len(items) - 1 + shed, processor.stats()
    return (max(samples) - samples[0]) / MB, f"{len(written)} whole, {shed} shed"


def _sample(samples: list[int], done: threading.Event) -> None:
    process = psutil.Process()
    while not done.wait(0.01):
        samples.append(process.memory_info().rss)
