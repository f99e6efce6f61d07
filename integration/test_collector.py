"""The committed Collector configs, run by the real Collector."""

import hashlib
import json
from contextlib import ExitStack

import pytest
import urllib3
from msgspec.structs import replace

from integration.collector import CONFIG, running_collector
from integration.environments import ROOT, free_port, wait_for
from integration.otlp_parts import CAPTURES, convert, files_of, replay, running_sidecar
from otel_runtree.otlp.otlp_proto import encode_traces
from tests.drivers.live.agents import record, tools_of
from tests.drivers.sidecar.running import PROTOBUF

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


def test_three_sidecars_behind_the_load_balancer_lose_nothing_when_one_is_killed(tmp_path):
    traces, ports = range(1, 91), [free_port() for _ in range(3)]
    ids = {number: hashlib.md5(bytes([number])).hexdigest() for number in traces}
    token = {"OTEL_RUNTREE_TOKEN": "token-for-the-test"}
    hosts = f"yaml:exporters::load_balancing::resolver::static::hostnames: {[f'127.0.0.1:{port}' for port in ports]}"
    configs = CONFIG, ROOT / "examples/deploy/collector-scale-out.yaml", hosts
    with_logs = "openai-otel-logs"

    def start(number):
        folder = tmp_path / f"sidecar-{number}"
        return stack.enter_context(running_sidecar(folder, grpc_port=ports[number], env=token))

    def send(span_number):
        body = encode_traces([replace(record(1, span_number), trace_id=trace_id) for trace_id in ids.values()])
        url, headers = f"http://127.0.0.1:{collector.http_port}/v1/traces", {"Content-Type": PROTOBUF}
        assert urllib3.request("POST", url, body=body, headers=headers, timeout=60).status == 200

    def send_logs():
        event = {"eventName": "gen_ai.evaluation.result", "spanId": f"{2:016x}", "timeUnixNano": "1"}
        score = {"gen_ai.evaluation.name": "fit", "gen_ai.evaluation.score.label": "good"}
        event["attributes"] = [{"key": key, "value": {"stringValue": value}} for key, value in score.items()]
        logs = [event | {"traceId": trace_id} for trace_id in ids.values()]
        request = {"resourceLogs": [{"scopeLogs": [{"logRecords": logs}]}]}
        url = f"http://127.0.0.1:{collector.http_port}/v1/logs"
        assert urllib3.request("POST", url, json=request, timeout=60).status == 200

    def whole_items():
        items = [item for sidecar in sidecars for item in sidecar.items().values()]
        scored = [item for item in items if item.get("scores")]
        return [item["id"] for item in scored if item["complete"] and tools_of(item) == ["tool2", "tool3"]]

    with ExitStack() as stack:
        sidecars = [start(number) for number in range(3)]
        collector = stack.enter_context(running_collector(tmp_path / "collector", *configs, env=token))
        send(2)
        wait_for(lambda: sum(sidecar.open_traces() for sidecar in sidecars) == len(traces), "the first spans")
        sidecars[1].process.kill()
        send(3)
        send(1)
        replay(with_logs, collector.http_port)
        send_logs()
        wait_for(whole_items, "the items of the other two")
        assert not sidecars[1].items()
        sidecars[1] = start(1)
        wait_for(lambda: set(whole_items()) == set(ids.values()), "all the items")
        (wanted,) = convert(*files_of(with_logs))
        wait_for(lambda: any(wanted["id"] in sidecar.items() for sidecar in sidecars), "the item with log records")
        next(sidecar for sidecar in sidecars if wanted["id"] in sidecar.items()).wait_for_item(wanted)
    assert all(sidecar.items() for sidecar in sidecars)
    assert sorted(name for sidecar in sidecars for name in sidecar.items()) == sorted([*ids.values(), wanted["id"]])


@pytest.mark.parametrize(("protocol", "compression"), [("http", "zstd"), ("http", "deflate"), ("grpc", "gzip")])
def test_the_collectors_compressions_are_taken(tmp_path, protocol, compression):
    with running_sidecar(tmp_path / "sidecar") as sidecar:
        endpoint = f"http://127.0.0.1:{sidecar.grpc_port if protocol == 'grpc' else sidecar.http_port}"
        name = f"otlp_{protocol}/chosen"
        exporter = {name: {"endpoint": endpoint, "compression": compression, "tls": {"insecure": True}}}
        pipelines = {signal: {"exporters": [name]} for signal in ("traces", "logs")}
        chosen = "yaml:" + json.dumps({"exporters": exporter, "service": {"pipelines": pipelines}})
        with running_collector(tmp_path / "collector", CONFIG, chosen) as collector:
            replay("pydantic-ai", collector.http_port)
            sidecar.wait_for_item(*convert(*files_of("pydantic-ai")))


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
