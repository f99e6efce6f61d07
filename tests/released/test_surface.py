"""What the last release's user docs show keeps working, and labels keep finding their turns.

A line leaves `surface.txt` only with an upgrade step in `CHANGELOG.md`.
"""

import json
import re
from pathlib import Path

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import otel_runtree
from otel_runtree.labels.subjects import Subjects
from otel_runtree.model.seen import SeenTurn
from tests.builders import CORPUS
from tests.drivers.sidecar.running import METHODS, serving
from tests.released.surface import surface

HERE = Path(__file__).parent
TURN_IDS = json.loads((HERE / "turn-ids.json").read_text("utf-8"))
COUNTERS = "received dropped rejected_requests traces_released traces_skipped errors"
TARGET_COUNTERS = "items_delivered delivery_failures items_refused"
GAUGES = "open_traces journal_bytes backlog_items backlog_bytes"


def test_every_documented_command_flag_setting_and_name_is_still_there():
    released = set((HERE / "surface.txt").read_text("utf-8").splitlines())
    assert sorted(released - surface().keys()) == []


def test_the_sidecar_keeps_its_routes_and_metrics(tmp_path):
    with serving(tmp_path) as sidecar:
        assert [sidecar.post(b"", signal=name).status for name in ("traces", "logs")] == [200, 200]
        assert [sidecar.call(b"", name) for name in METHODS] == [b"", b""]
        health = health_pb2_grpc.HealthStub(sidecar.channel).Check(health_pb2.HealthCheckRequest(), timeout=60)
        assert health.status == health_pb2.HealthCheckResponse.SERVING
        assert sidecar.http.request("GET", f"{sidecar.url}/healthz").status == 200
        page = sidecar.http.request("GET", f"{sidecar.url}/metrics").data.decode()
    released = {(f"{name}_total", "counter") for name in f"{COUNTERS} {TARGET_COUNTERS}".split()}
    released |= {(name, "gauge") for name in GAUGES.split()}
    assert released <= set(re.findall(r"# TYPE otel_runtree_(\w+) (\w+)", page))
    labelled = {(f"{name}_total", "target") for name in TARGET_COUNTERS.split()}
    labelled |= {("received_total", "signal"), ("backlog_items", "target"), ("backlog_bytes", "target")}
    assert labelled <= set(re.findall(r"^otel_runtree_(\w+)\{(\w+)=", page, re.MULTILINE))


@pytest.mark.parametrize("recording", TURN_IDS)
def test_turn_ids_stay_because_labels_hang_on_them(recording):
    items = otel_runtree.convert(*sorted((CORPUS / recording).glob("*.jsonl")))
    found = {item.id: Subjects(item) for item in items}
    # A turn keeps its id when its speaker is corrected, and a release may add turns between the old ones.
    for item_id, turns in TURN_IDS[recording].items():
        released = [turn.partition(" ")[0] for turn in turns.split(", ") if turn]
        assert [turn.id for turn in found[item_id].seen if turn.id in released] == released
        assert found[item_id].changes_since(tuple(map(SeenTurn, released))).unread == []
