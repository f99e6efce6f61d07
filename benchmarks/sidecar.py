"""The sidecar's rate, memory and latency, beside Phoenix on SQLite and beside an earlier release; and a soak."""

import os
import random
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import urllib3
from msgspec.structs import replace

from benchmarks import baseline
from benchmarks.latency import Arrivals, item_files, paced
from benchmarks.row import Row
from benchmarks.traffic import capture, check
from integration.environments import ROOT, free_port, wait_for
from integration.phoenix import running_phoenix
from integration.servers import running
from otel_runtree.otlp.otlp_proto import decode_traces, encode_traces

CAPTURE = "pydantic-ai"
TRACES_A_REQUEST = 30  # About the 512 spans of a batch processor's export.
REQUESTS, PHOENIX_REQUESTS = 300, 6
OPEN_TRACES = 100_000
GRACE_MS, RETENTION_SECONDS = 2000, 60
SOAK_MINUTES, SOAK_SPANS_A_SECOND = 10, 2000
PEER = "Phoenix"
BASELINE_ROUNDS = 5

_http = urllib3.PoolManager(maxsize=2, retries=urllib3.Retry(20, allowed_methods=None, status_forcelist=[503]))


class _Sidecar(NamedTuple):
    pid: int
    port: int
    items: Path
    state: Path


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder, running_phoenix(Path(folder)) as phoenix:
        # Its first request is slow, and is not held against it.
        _rate(phoenix.http_port, 1, phoenix.stored_spans)
        warmed = phoenix.stored_spans()
        with peak_megabytes(phoenix.pid) as peers_peak:
            peers_rate = _rate(phoenix.http_port, PHOENIX_REQUESTS, lambda: phoenix.stored_spans() - warmed)

    with _sidecar() as sidecar, peak_megabytes(sidecar.pid) as peak:
        rate = _checked_rate(sidecar)
    with _sidecar() as sidecar, peak_megabytes(sidecar.pid) as peak_when_open:
        _open_traces(sidecar)
    with _sidecar() as sidecar:
        a_second = rate / capture(CAPTURE).spans / 10
        latency = _latency(sidecar, a_second)
    return [
        Row("Sidecar, from request to file, journal on", rate, peers_rate, "spans/s", PEER, "at least 50x"),
        Row("Sidecar, peak memory under that load", peak[0], peers_peak[0], "MB", PEER, "at most 0.33x"),
        Row(
            f"Sidecar, peak memory with {OPEN_TRACES:,} traces open",
            peak_when_open[0],
            peers_peak[0],
            "MB",
            PEER,
            "at most 0.33x",
        ),
        Row(
            f"Root's end to file in the sidecar, p99, at {a_second:.0f} traces/s",
            latency,
            GRACE_MS + 500,
            "ms",
            "the bound",
            "at most 1x",
        ),
    ]


def workers() -> list[Row]:
    rates = []
    for count in ("1", "2"):
        with _sidecar("--workers", count) as sidecar:
            rates.append(_checked_rate(sidecar))
    return [Row("Sidecar with two workers, from request to file", rates[1], rates[0], "spans/s", "one", "above 1x")]


def beside_baseline() -> list[Row]:
    rates = [], []
    with baseline.released_source() as released:
        for _ in range(BASELINE_ROUNDS):
            for source, its_rates in zip((ROOT, released), rates, strict=True):
                with _sidecar(source=source) as sidecar:
                    its_rates.append(_checked_rate(sidecar))
    return [Row.of_rounds("Sidecar, from request to file", *rates, "spans/s", baseline.PEER, "at least 1.2x")]


def _checked_rate(sidecar: _Sidecar) -> float:
    def stored_spans() -> int:
        # This runs ten times a second on the sidecar's cores, where a Path for each file would take a share of them.
        return sum(name[0] != "." for name in os.listdir(sidecar.items)) * capture(CAPTURE).spans  # noqa: PTH208

    rate = _rate(sidecar.port, REQUESTS, stored_spans)
    check((file.read_bytes() for file in item_files(sidecar.items)), REQUESTS * TRACES_A_REQUEST)
    return rate


def soak() -> list[Row]:
    """The largest of each figure in the last minute, beside that in the third, when the retention has filled."""
    a_second = SOAK_SPANS_A_SECOND / (TRACES_A_REQUEST * capture(CAPTURE).spans)
    count = int(SOAK_MINUTES * 60 * a_second)
    memory, journal, checked = [0.0] * SOAK_MINUTES, [0.0] * SOAK_MINUTES, 0
    with _sidecar("--retention", str(RETENTION_SECONDS)) as sidecar:

        def check_and_clear() -> bool:
            nonlocal checked
            for file in item_files(sidecar.items):
                check([file.read_bytes()], 1)
                file.unlink()
                checked += 1
            return checked == count * TRACES_A_REQUEST

        for at in paced(range(count), a_second):
            _post(sidecar.port, _request())
            check_and_clear()
            minute = at * SOAK_MINUTES // count
            memory[minute] = max(memory[minute], _megabytes(psutil.Process(sidecar.pid)))
            journal[minute] = max(journal[minute], sum(file.stat().st_size for file in sidecar.state.iterdir()) / 1e6)
        wait_for(check_and_clear, "the last items")
    return [
        Row(f"Sidecar's {what} in minute {SOAK_MINUTES} of a soak", sizes[-1], sizes[2], "MB", "minute 3", "flat")
        for what, sizes in (("memory", memory), ("journal", journal))
    ]


@contextmanager
def _sidecar(*flags: str, source: Path = ROOT) -> Iterator[_Sidecar]:
    port = free_port()
    with tempfile.TemporaryDirectory() as name:
        items, state = Path(name, "items"), Path(name, "state")
        items.mkdir()
        listening = ("--http", f"127.0.0.1:{port}", "--grpc", "127.0.0.1:0")
        command = [sys.executable, "-m", "otel_runtree", "serve", "--to", items, "--state", state, *listening, *flags]
        with running(command, Path(name), [port], {"PYTHONPATH": str(source)}) as process:
            yield _Sidecar(process.pid, port, items, state)


def _request() -> bytes:
    return b"".join(capture(CAPTURE).fresh()[1] for _ in range(TRACES_A_REQUEST))


def _post(port: int, body: bytes) -> None:
    url, headers = f"http://127.0.0.1:{port}/v1/traces", {"Content-Type": "application/x-protobuf"}
    assert _http.request("POST", url, body=body, headers=headers).status == 200


def _rate(port: int, requests: int, stored_spans) -> float:
    """From the first request until the last span is stored, with two senders."""
    bodies = [_request() for _ in range(requests)]
    spans = requests * TRACES_A_REQUEST * capture(CAPTURE).spans
    started = time.monotonic()
    with ThreadPoolExecutor(2) as senders:
        list(senders.map(lambda body: _post(port, body), bodies))
    wait_for(lambda: stored_spans() >= spans, "the spans to be stored", seconds=900)
    return spans / (time.monotonic() - started)


def _open_traces(sidecar: _Sidecar) -> None:
    """Each is one model call whose root has not arrived."""
    call = decode_traces(capture(CAPTURE).fresh()[1]).records[0]
    for _ in range(OPEN_TRACES // 500):
        _post(sidecar.port, encode_traces([replace(call, trace_id=random.randbytes(16).hex()) for _ in range(500)]))
    metrics = _http.request("GET", f"http://127.0.0.1:{sidecar.port}/metrics").data.decode()
    assert f"otel_runtree_open_traces {OPEN_TRACES}" in metrics


def _latency(sidecar: _Sidecar, a_second: float) -> float:
    arrivals = Arrivals(sidecar.items)
    for trace_id, body, _ in paced((capture(CAPTURE).fresh() for _ in range(int(a_second * 20))), a_second):
        arrivals.sent(trace_id)
        _post(sidecar.port, body)
    return arrivals.percentile_99()


def _megabytes(process: psutil.Process) -> float:
    total = 0
    for member in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += member.memory_info().rss
    return total / 1e6


@contextmanager
def peak_megabytes(pid: int) -> Iterator[list[float]]:
    peak, done = [0.0], threading.Event()

    def watch() -> None:
        while not done.wait(0.02):
            peak[0] = max(peak[0], _megabytes(psutil.Process(pid)))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()
