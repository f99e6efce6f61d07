"""The committed Collector configs, run by the real Collector."""

import pytest

from integration.collector import CONFIG, running_collector
from integration.environments import ROOT, free_port, wait_for
from integration.otlp_parts import CAPTURES, convert, files_of, replay, running_sidecar

CORPUS = [file for capture in CAPTURES for file in files_of(capture)]
ALSO_TO_FILE = """yaml:
exporters: {file: {path: exported.jsonl}}
service: {pipelines: {traces: {exporters: [file, otlp_grpc/runtree]}}}
"""


def test_two_sidecars_get_each_trace_exactly_once_and_whole(tmp_path):
    wanted = {item["id"]: item for item in convert(*CORPUS)}
    token = {"OTEL_RUNTREE_TOKEN": "token-for-the-test"}
    with running_sidecar(tmp_path / "low", env=token) as low, running_sidecar(tmp_path / "high", env=token) as high:
        onward = {
            "RUNTREE_ENDPOINT": f"127.0.0.1:{low.grpc_port}",
            "RUNTREE_HIGH_ENDPOINT": f"127.0.0.1:{high.grpc_port}",
        }
        shards = ROOT / "examples/deploy/collector-two-shards.yaml"
        with running_collector(tmp_path / "collector", CONFIG, shards, env=onward | token) as collector:
            for capture in CAPTURES:
                replay(capture, collector.http_port)
            for trace_id, item in wanted.items():
                (low if trace_id[-1] < "8" else high).wait_for_item(item)
    assert low.items() and high.items()
    assert sorted([*low.items(), *high.items()]) == sorted(wanted)


def test_what_the_collector_acknowledged_survives_its_kill_while_the_sidecar_is_down(tmp_path):
    port = free_port()
    onward = {"RUNTREE_ENDPOINT": f"127.0.0.1:{port}"}
    with running_collector(tmp_path / "collector", CONFIG, env=onward) as collector:
        replay("openai-otel-logs", collector.http_port)
        collector.process.kill()
    with (
        running_sidecar(tmp_path / "sidecar", grpc_port=port) as sidecar,
        running_collector(tmp_path / "collector", CONFIG, env=onward),
    ):
        sidecar.wait_for_item(*convert(*files_of("openai-otel-logs")))


@pytest.mark.parametrize("protocol", ["grpc", "protobuf", "json"])
def test_our_export_gives_the_same_items_again_in_a_sidecar_and_in_convert(tmp_path, protocol):
    with running_sidecar(tmp_path / "sidecar") as sidecar:
        onward = {"RUNTREE_ENDPOINT": f"127.0.0.1:{sidecar.grpc_port}"}
        with running_collector(tmp_path / "collector", CONFIG, ALSO_TO_FILE, env=onward) as collector:
            if protocol == "grpc":
                target = [f"otlp+grpc://127.0.0.1:{collector.grpc_port}"]
            else:
                target = [f"otlp+http://127.0.0.1:{collector.http_port}", "--otlp-protocol", protocol]
            items = convert(*CORPUS, "--to", "-", "--to", *target)
            for item in items:
                sidecar.wait_for_item(item)
    again = convert(tmp_path / "collector/exported.jsonl")
    assert len(items) >= len(CAPTURES)
    assert {item["id"]: item for item in again} == {item["id"]: item for item in items}


def test_an_export_that_comes_back_through_the_collector_is_noticed_and_left_out(tmp_path):
    port = free_port()
    with running_collector(tmp_path / "collector", CONFIG, env={"RUNTREE_ENDPOINT": f"127.0.0.1:{port}"}) as collector:
        back = f"otlp+grpc://127.0.0.1:{collector.grpc_port}"
        with running_sidecar(tmp_path / "sidecar", "--to", back, grpc_port=port) as sidecar:
            replay("pydantic-ai", collector.http_port)
            wait_for(lambda: "leads back" in (sidecar.folder / "log").read_text("utf-8"), "the warning")
            sidecar.wait_for_item(*convert(*files_of("pydantic-ai")))
