"""The real `serve` under traffic, traces and journals that once stopped it. `benchmarks/` measures the memory."""

import gzip
import json
import re
import resource
import sqlite3
import sys
import threading
from contextlib import closing

import grpc
import psutil
import pytest
import zstandard

from integration import hard_traffic as hard
from otel_runtree.drivers.live.journal.database import PAGE_SIZE
from otel_runtree.otlp import otlp_json
from otel_runtree.otlp.otlp_proto import encode_traces
from tests.drivers.live.agents import eventually, items_in, record, script, tools_of
from tests.drivers.sidecar.running import JSON, METHODS, Served, runtree, serving

pytestmark = pytest.mark.timeout(600)

# A predicate runs in the worker. This one does what a file named after the trace says.
FAULTS = """
import os, pathlib, signal, time

def act(item):
    print("a user's function may print")
    order = pathlib.Path(item.id)
    if order.exists():
        order.with_suffix(".begun").touch()
    while order.exists():
        if order.read_text() == "kill the sidecar":
            os.kill(os.getppid(), signal.SIGKILL)
        if order.read_text().startswith("kill"):
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.02)
    return True
"""
WITH_FAULTS = "--predicate", "faults:act"


def name(number):
    return f"{number:032x}"


def whole(*numbers):
    return [record(number, span) for number in numbers for span in (1, 2)]


def order(folder, number, what):
    (folder / "faults.py").write_text(FAULTS)
    (folder / name(number)).write_text(what)
    return folder / name(number)


def refused(folder, *flags):
    listed = runtree(folder, "refused", "--state", "state", "--json", *flags).stdout.splitlines()
    return {row["id"]: row["cause"] for row in map(json.loads, listed)}


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_long_conversion_holds_up_nothing_and_takes_late_spans_afterwards(tmp_path):
    waiting = order(tmp_path, 1, "wait")
    with serving(tmp_path, *WITH_FAULTS, "--workers", "2") as served:
        served.send(*whole(1))
        eventually(waiting.with_suffix(".begun").exists, 100)
        served.send(record(1, 3), *whole(2))
        served.item(2)
        assert list(served.items()) == [name(2)]
        waiting.unlink()
        assert tools_of(served.item(1, revision=2)) == ["tool2", "tool3"]


def test_spans_that_pass_the_limit_while_a_trace_waits_are_its_remainder(tmp_path):
    waiting = order(tmp_path, 1, "wait")
    with serving(tmp_path, *WITH_FAULTS, "--max-spans", "3", "--gap-wait", "0.2") as served:
        served.send(*whole(1), record(1, 3))
        eventually(waiting.with_suffix(".begun").exists, 100)
        for numbers in (4, 5), (6,), (7,):
            served.send(*(record(1, number) for number in numbers))
        waiting.unlink()
        eventually(lambda: len(served.items()) == 3)
        tools = sorted(map(tools_of, served.items().values()))
        assert tools == [["tool2", "tool3"], ["tool4", "tool5", "tool6"], ["tool7"]]


@pytest.mark.parametrize(("what", "cause"), [("kill the worker", "killed"), ("wait", "conversion_timeout")])
def test_a_trace_that_kills_or_stalls_its_worker_is_set_aside_and_its_batch_is_not(tmp_path, what, cause):
    deadly = order(tmp_path, 3, what)
    with serving(tmp_path, *WITH_FAULTS, "--conversion-timeout", "4" if what == "wait" else "600") as served:
        served.send(*whole(1, 2, 3, 4, 5))
        eventually(lambda: len(served.items()) == 4 and "set aside" in served.log(), 200)
        assert served.metric("errors_total", place="worker") == 3
        deadly.unlink()
        assert cause in refused(tmp_path, "--retry")[name(3)]
        assert served.item(3)["complete"]


def test_a_trace_that_kills_the_whole_sidecar_is_set_aside_after_five_starts(tmp_path):
    order(tmp_path, 2, "kill the sidecar")
    with serving(tmp_path, *WITH_FAULTS) as served:
        served.send(*whole(1, 2, 3))
        assert served.process.wait(100) == -9
    for _ in range(4):
        with serving(tmp_path, *WITH_FAULTS, "--grace", "1") as served:
            assert served.process.wait(100) == -9
    with serving(tmp_path, *WITH_FAULTS) as served:
        eventually(lambda: served.items().keys() == {name(1), name(3)} and "set aside" in served.log(), 100)
        assert list(refused(tmp_path)) == [name(2)]


def test_kills_for_another_reason_do_not_all_fall_on_one_trace(tmp_path):
    orders = [order(tmp_path, number, "wait") for number in (1, 2, 3)]
    for start in range(7):
        with serving(tmp_path, *WITH_FAULTS) as served:
            if not start:
                served.send(*whole(1, 2, 3))
            eventually(lambda: list(tmp_path.glob("*.begun")), 100)[0].unlink()
    for waiting in orders:
        waiting.unlink()
    with serving(tmp_path, *WITH_FAULTS) as served:
        eventually(lambda: len(served.items()) + len(refused(tmp_path)) == 3, 100)
        assert refused(tmp_path) == {}


def test_workers_end_with_the_sidecar_and_a_stop_blames_no_trace(tmp_path):
    waiting = order(tmp_path, 1, "wait")
    for end in Served.kill, Served.stop, Served.stop:
        waiting.with_suffix(".begun").unlink(missing_ok=True)
        with serving(tmp_path, *WITH_FAULTS, "--shutdown-timeout", "0.2") as served:
            served.send(*whole(1))
            eventually(waiting.with_suffix(".begun").exists, 100)
            workers = psutil.Process(served.process.pid).children()
            end(served)
            eventually(lambda: all(map(has_ended, workers)))  # noqa: B023
    waiting.unlink()
    with serving(tmp_path) as served:
        assert served.item(1)["complete"]


def test_a_heavy_trace_with_an_emoji_converts_in_a_worker_that_is_held_to_512_mb(tmp_path):
    with serving(tmp_path, "--workers", "1") as served:
        (worker,) = eventually(psutil.Process(served.process.pid).children)
        resource.prlimit(worker.pid, resource.RLIMIT_DATA, (512 << 20,) * 2)
        for body in hard.in_requests(hard.coding_loop(1, 300), 28 * hard.MB):
            assert served.post(body).status == 200
        item = eventually(served.items, 300)[name(1)]
        assert (item["complete"], len(tools_of(item)), len(item["conversation"])) == (True, 300, 601)
        assert item["task_description"] == "Mend the build 🙂"


@pytest.fixture(scope="module")
def tight(tmp_path_factory):
    flags = ["--max-request-mb", "8", "--max-inflight-mb", "16", "--max-connections", "100", "--read-timeout", "5"]
    with serving(tmp_path_factory.mktemp("tight"), *flags) as served:
        yield served
        assert "Traceback" not in served.log()


@pytest.mark.parametrize("over_grpc", [False, True])
def test_more_large_requests_than_fit_are_all_taken_in_the_end(tight, over_grpc):
    before = tight.metric("received_total")
    hard.send_at_once(tight, hard.large_requests(10, 50), over_grpc=over_grpc)
    assert tight.metric("received_total") - before == 10 * 101
    assert [len(tools_of(tight.item(number))) for number in range(1, 11)] == [50] * 10


def test_stalled_uploads_are_bounded_and_timed_out_while_small_requests_pass(tight):
    with hard.connections(tight.url, 4, hard.stalled_upload(7 * hard.MB)) as stalled:
        tight.send(*whole(100))
        statuses = [int(connection.recv(100).split()[1]) for connection in stalled]
    assert set(statuses) == {408, 503}
    assert tight.post(hard.large_requests(1, 55)[0]()).status == 200


def test_a_stalled_grpc_call_is_timed_out(tight):
    over = threading.Event()

    def nothing():
        over.wait()
        yield from ()

    with pytest.raises(grpc.RpcError) as caught:
        tight.channel.stream_unary(METHODS["traces"])(nothing(), timeout=100)
    over.set()
    assert (caught.value.code(), "read_timeout" in caught.value.details()) == (grpc.StatusCode.DEADLINE_EXCEEDED, True)


def test_connections_that_say_nothing_are_closed(tight):
    with hard.connections(tight.url, 2, b"POST /v1/tra") as silent:
        assert [connection.recv(100) for connection in silent] == [b"", b""]


def test_small_bodies_that_unpack_to_too_much_are_refused(tmp_path):
    tiny = {"resourceSpans": [{"scopeSpans": [{"spans": [{}] * 10**6}]}]}
    with serving(tmp_path) as served:
        replies = [
            served.post(hard.tiny_spans(10**6), Content_Encoding="gzip"),
            served.post(gzip.compress(json.dumps(tiny).encode()), JSON, Content_Encoding="gzip"),
            served.post(zstandard.compress(bytes(10**9)), Content_Encoding="zstd"),
        ]
        assert [reply.status for reply in replies] == [413] * 3
        assert b"max_request_spans" in replies[0].data
        with pytest.raises(grpc.RpcError, match="max_request_spans"):
            served.call(gzip.decompress(hard.tiny_spans(10**6)), compression=grpc.Compression.Gzip)
        body = otlp_json.encode_traces(list(hard.coding_loop(1, 60)))
        assert served.post(zstandard.compress(body), JSON, Content_Encoding="zstd").status == 200
        assert len(tools_of(served.item(1))) == 60


def test_idle_connections_do_not_stop_a_sidecar_that_may_open_1024_files(tmp_path):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    limited = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))"
    command = [sys.executable, "-c", f"{limited}; from otel_runtree.cli import main; main()"]
    with serving(tmp_path, command=command) as served, hard.connections(served.url, 1050):
        served.call(encode_traces(whole(1)))
        with hard.connections(served.grpc_address, 1050):
            served.send(*whole(2))
            assert served.item(1) and served.item(2)
        assert len(served.log().splitlines()) < 10, served.log()[:2000]


def test_it_starts_and_stops_without_what_windows_lacks(tmp_path):
    program = """
import asyncio, os, signal
def missing(*arguments): raise NotImplementedError
asyncio.SelectorEventLoop.add_signal_handler = missing
del os.sched_getaffinity, os.fork, signal.SIGKILL
from otel_runtree.cli import main
main()
"""
    with serving(tmp_path, "--grace", "3600", command=[sys.executable, "-c", program]) as served:
        served.send(*whole(1))
        assert (served.stop(), list(served.items())) == (0, [name(1)])


class WithDefaultState(Served):
    STATE = ()


def test_a_restart_with_other_targets_takes_over_the_journal_or_names_it(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "states"))
    with serving(tmp_path, kind=WithDefaultState) as served:
        served.send(*(record(1, number) for number in range(1, 12)), record(2, 2), record(3, 2))
        first = served.item(1)
    with serving(tmp_path, "--to", "more", kind=WithDefaultState) as served:
        served.send(record(1, 1), record(1, 11), record(2, 1))
        assert (served.item(2)["complete"], tools_of(served.item(2))) == (True, ["tool2"])
        eventually(lambda: served.metric("traces_skipped_total", reason="nothing_new"))
        assert (served.item(1), "Took over" in served.log()) == (first, True)
    with serving(tmp_path, "--to", "other", kind=WithDefaultState) as served:
        stranded = re.search(r"1 open traces .* --state (.*)", served.log())[1]
        served.send(record(1, 1), record(1, 11))
        eventually(lambda: "already has more" in served.log())
        assert served.item(1) == first
    with serving(tmp_path, "--state", stranded, "--idle-timeout", "0.1") as served:
        assert tools_of(served.item(3)) == ["tool2"]


def damage(file, table):
    with closing(sqlite3.connect(file)) as database:
        rows = database.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", (table,)).fetchall()
    with file.open("r+b") as opened:
        opened.seek((rows[0][0] - 1) * PAGE_SIZE if rows else 0)
        opened.write(b"\xa5" * PAGE_SIZE)


@pytest.mark.parametrize("table", ["the schema", "traces", "chunks", "parcels"])
def test_a_sidecar_goes_on_after_damage_to_its_journal(tmp_path, table):
    with serving(tmp_path) as served:
        served.send(record(1, 2))
        served.stop()
    damage(tmp_path / "state/journal.sqlite", table)
    with serving(tmp_path) as served:
        served.send(record(1, 1), record(1, 3), *whole(2))
        item = served.item(1)
        assert served.item(2)["complete"]
        assert (tools_of(item), item["complete"]) == (
            (["tool3"], False) if table == "chunks" else (["tool2", "tool3"], True)
        )
        assert "repaired" in served.http.request("GET", f"{served.url}/healthz").data.decode()
        (kept,) = tmp_path.glob("state/damaged-*.sqlite")
        assert (str(kept) in served.log(), "Traceback" in served.log()) == (True, False)


@pytest.mark.parametrize("table", ["the schema", "traces", "chunks", "parcels"])
def test_an_agent_goes_on_after_damage_to_its_journal(tmp_path, table):
    code = "otel_runtree.attach('runs', state='state'); run(tracer)"
    script(tmp_path, code)
    damage(tmp_path / "state/slot-0/journal.sqlite", table)
    assert "has been repaired" in script(tmp_path, code).stderr
    assert [item["complete"] for item in items_in(tmp_path / "runs").values()] == [True, True]
