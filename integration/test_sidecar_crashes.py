"""Every acknowledged span ends up in an item, whatever happens to the sidecar, its targets or its disk."""

import itertools
import random
import resource
import threading
import time
from collections import defaultdict
from contextlib import contextmanager

import grpc
import pytest
import urllib3

from integration.environments import free_port
from otel_runtree.otlp.otlp_proto import encode_traces
from tests.drivers.live.agents import eventually, items_in, record
from tests.drivers.sidecar.running import Served, serving

pytestmark = pytest.mark.timeout(900)

WAITS = ["--grace", "0.2", "--gap-wait", "0.5", "--idle-timeout", "1"]


class Load:
    """Four senders, two on each protocol. None sends a request again, so a lost span stays lost."""

    def __init__(self, served):
        self.served = served
        self.acknowledged = []
        self.turned_away = []
        self._numbers = itertools.count(1)
        self._stop = threading.Event()

    @contextmanager
    def running(self):
        senders = [threading.Thread(target=self._keep_sending, args=(seed,)) for seed in range(4)]
        for sender in senders:
            sender.start()
        try:
            yield self
        finally:
            self._stop.set()
            for sender in senders:
                sender.join()

    def wait_for_more(self, spans=200):
        wanted = len(self.acknowledged) + spans
        eventually(lambda: len(self.acknowledged) >= wanted, 120)

    def _keep_sending(self, seed):
        chance = random.Random(seed)
        while not self._stop.is_set():
            traces = [next(self._numbers) for _ in range(3)]
            spans = [record(trace, n, result=chance.randbytes(300).hex()) for trace in traces for n in range(1, 9)]
            chance.shuffle(spans)
            for piece in spans[:8], spans[8:16], spans[16:]:
                answer = self._send(encode_traces(piece), over_grpc=seed % 2)
                if answer == 200:
                    self.acknowledged += [(span.trace_id, span.span_id) for span in piece]
                else:
                    self.turned_away.append(answer)
                time.sleep(0.005 if answer == 200 else 0.2)

    def _send(self, body, over_grpc):
        try:
            return (self.served.call(body) or 200) if over_grpc else self.served.post(body).status
        except grpc.RpcError as error:
            return error.code()
        except urllib3.exceptions.HTTPError:
            return None

    def assert_all_arrived(self, *folders):
        eventually(lambda: not self.served.metric("open_traces") and not self.served.metric("backlog_items"), 300)
        assert self.served.stop() == 0
        for folder in folders:
            written = defaultdict(set)
            for item in items_in(folder).values():
                written[item.get("trace_id", item["id"])].update(node.get("span_id") for node in item["run_tree"])
            assert [(trace, span) for trace, span in self.acknowledged if span not in written[trace]] == []
        print(f"{len(self.acknowledged)} spans acknowledged, {len(self.turned_away)} requests not")


def test_twenty_kills_under_load_lose_no_acknowledged_span(tmp_path):
    chance, load = random.Random(0), Load(Served(tmp_path, *WAITS))
    try:
        with load.running():
            for _ in range(20):
                load.wait_for_more()
                time.sleep(chance.uniform(0, 1))
                load.served.kill()
                load.served = Served(tmp_path, *WAITS)
        load.assert_all_arrived(tmp_path / "runs")
    finally:
        load.served.kill()


def test_a_target_that_is_down_across_a_kill_gets_everything_in_the_end(tmp_path):
    port, backend_folder = free_port(), tmp_path / "backend"
    backend_folder.mkdir()
    flags = [*WAITS, "--to", f"otlp+http://127.0.0.1:{port}"]
    with serving(tmp_path, *flags) as first, (load := Load(first)).running():
        load.wait_for_more(1000)
        eventually(lambda: first.metric("delivery_failures_total") >= 2 and first.items())
        assert load.turned_away == []
    with serving(tmp_path, *flags) as load.served:
        eventually(lambda: load.served.metric("delivery_failures_total"))
        with serving(backend_folder, *WAITS, "--http", f"127.0.0.1:{port}") as backend:
            load.assert_all_arrived(tmp_path / "runs")
            load.served = backend
            load.assert_all_arrived(backend_folder / "runs")


@pytest.mark.parametrize("killed", [False, True], ids=["running", "killed while full"])
def test_a_journal_that_cannot_grow_turns_senders_away_and_recovers(tmp_path, killed):
    def limit_files(size):
        resource.prlimit(load.served.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    load = Load(Served(tmp_path, *WAITS))
    try:
        with load.running():
            load.wait_for_more()
            limit_files(4 << 20)
            eventually(lambda: {503, grpc.StatusCode.UNAVAILABLE} <= set(load.turned_away), 120)
            time.sleep(2)
            assert set(load.turned_away) == {503, grpc.StatusCode.UNAVAILABLE}
            assert load.served.metric("errors_total", place="journal")
            if killed:
                load.served.kill()
                load.served = Served(tmp_path, *WAITS)
            limit_files(resource.RLIM_INFINITY)
            load.wait_for_more()
        load.assert_all_arrived(tmp_path / "runs")
    finally:
        load.served.kill()
