"""The sidecar's memory under the traffic that strains it most, and how it answers beside a heavy trace."""

import gzip
import itertools
import resource
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.row import Row
from benchmarks.sidecar import peak_megabytes
from integration import hard_traffic as hard
from integration.environments import wait_for
from otel_runtree.otlp import otlp_json
from otel_runtree.otlp.otlp_proto import encode_traces
from tests.drivers.live.agents import record
from tests.drivers.sidecar.running import JSON, Served, serving

INTAKE_MB, HEAVY_MB, ANSWER_MS = 400, 768, 250
SENDERS, CALLS_IN_28_MB, CALLS_IN_190_MB = 40, 115, 300
HEAVY_TRACE = 1 << 100


def measure() -> list[Row]:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    rows = []
    for name, case in CASES.items():
        with _sidecar() as served, peak_megabytes(served.process.pid) as peak:
            case(served)
            served.send(record(HEAVY_TRACE, 1), record(HEAVY_TRACE, 2))
            served.item(HEAVY_TRACE)
        rows.append(Row(f"Sidecar's peak memory: {name}", peak[0], INTAKE_MB, "MB", "the bound", "at most 1x"))
    return rows + heavy_trace()


def heavy_trace() -> list[Row]:
    bodies = list(hard.in_requests(hard.coding_loop(HEAVY_TRACE, CALLS_IN_190_MB), 28 * hard.MB))
    with _sidecar() as served, peak_megabytes(served.process.pid) as peak:
        waits, done = [], threading.Event()

        def send_small_ones() -> None:
            for number in itertools.count(1):
                started = time.monotonic()
                served.send(record(number, 1), record(number, 2))
                waits.append((time.monotonic() - started) * 1000)
                if done.wait(0.01):
                    return

        (sender := threading.Thread(target=send_small_ones)).start()
        try:
            assert all(served.post(body).status == 200 for body in bodies)
            wait_for((served.folder / f"runs/{HEAVY_TRACE:032x}.json").exists, "the heavy trace", seconds=600)
        finally:
            done.set()
            sender.join()
        item = served.item(HEAVY_TRACE)
        assert item["complete"]
        assert sum(run["run_type"] == "llm" for run in item["run_tree"]) == CALLS_IN_190_MB
    trace = f"a trace of {sum(map(len, bodies)) / hard.MB:.0f} MB with an emoji"
    slow = statistics.quantiles(waits, n=100, method="inclusive")[-1]
    return [
        Row(f"Sidecar's peak memory: {trace}", peak[0], HEAVY_MB, "MB", "the bound", "at most 1x"),
        Row(f"Answers to {len(waits)} small requests beside it, p99", slow, ANSWER_MS, "ms", "the bound", "at most 1x"),
    ]


@contextmanager
def _sidecar() -> Iterator[Served]:
    with tempfile.TemporaryDirectory() as folder, serving(Path(folder), "--grace", "2") as served:
        yield served


def _wait_for_items(served: Served, count: int) -> None:
    wait_for(lambda: len(list(served.folder.glob("runs/*.json"))) == count, "the items", seconds=900)


def _large_requests(served: Served, *, over_grpc: bool = False) -> None:
    hard.send_at_once(served, hard.large_requests(SENDERS, CALLS_IN_28_MB), over_grpc=over_grpc)
    _wait_for_items(served, SENDERS)


def _large_spans(served: Served) -> None:
    text = hard.words(28 * hard.MB, 0)
    traces = [[record(number, 1), record(number, 2, result=text)] for number in range(1, SENDERS + 1)]
    hard.send_at_once(served, [partial(encode_traces, trace) for trace in traces])
    _wait_for_items(served, SENDERS)


def _largest_json(served: Served) -> None:
    body = otlp_json.encode_traces(list(hard.coding_loop(1, 170)))
    assert served.post(body, JSON).status == 200
    _wait_for_items(served, 1)


def _stalled_uploads(served: Served) -> None:
    with hard.connections(served.url, SENDERS, hard.stalled_upload(28 * hard.MB)):
        served.send(record(1, 1), record(1, 2))
        served.item(1)


def _tiny_spans(served: Served) -> None:
    assert served.post(hard.tiny_spans(10**6), Content_Encoding="gzip").status == 413
    empty_events = hard.field(1, hard.field(2, hard.field(2, b"\x5a\x00" * 30 * hard.MB)))
    assert served.post(gzip.compress(empty_events), Content_Encoding="gzip").status == 413


def _idle_connections(served: Served) -> None:
    with hard.connections(served.url, 1050), hard.connections(served.grpc_address, 1050):
        served.send(record(1, 1), record(1, 2))
        served.item(1)


CASES = {
    "forty 28 MB posts at once, until all are items": _large_requests,
    "the same over gRPC": lambda served: _large_requests(served, over_grpc=True),
    "the same, with each post one span": _large_spans,
    "one post of 63 MB of JSON": _largest_json,
    "forty stalled 28 MB uploads": _stalled_uploads,
    "gzip of a million tiny spans, and of 30 million events": _tiny_spans,
    "1,050 idle connections to each port": _idle_connections,
}
