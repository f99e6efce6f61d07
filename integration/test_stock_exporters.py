"""Stock exporters reach the sidecar, directly and through the Collector running the committed config."""

import shutil
import subprocess
from pathlib import Path

import grpc
import pytest
from opentelemetry.exporter.otlp.proto.grpc.log_exporter import OTLPLogExporter as GrpcLogs
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcSpans
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter as HttpLogs
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpSpans
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from integration.collector import CONFIG, running_collector
from integration.environments import wait_for
from integration.otlp_parts import running_sidecar

ASKED, ANSWERED = "Say hello in Greek.", "Γειά σου"  # noqa: RUF001


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    with running_sidecar(tmp_path_factory.mktemp("sidecar")) as sidecar:
        yield sidecar


@pytest.fixture(scope="module", params=["direct", "collector"])
def door(request, sidecar, tmp_path_factory):
    """What the agent sends to."""
    if request.param == "direct":
        yield sidecar
        return
    onward = {"RUNTREE_ENDPOINT": f"127.0.0.1:{sidecar.grpc_port}"}
    with running_collector(tmp_path_factory.mktemp("collector"), CONFIG, env=onward) as collector:
        yield collector


@pytest.fixture(scope="module")
def node_agent(tmp_path_factory):
    folder = shutil.copytree(Path(__file__).parent / "node_agent", tmp_path_factory.mktemp("node") / "agent")
    subprocess.run(["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund"], cwd=folder, check=True)
    return folder / "agent.mjs"


def expect_greeting(sidecar, trace_id):
    def whole_item():
        item = sidecar.items().get(trace_id)
        return item if item and item["complete"] and len(item["conversation"]) > 1 else None

    item = wait_for(whole_item, "the item")
    assert [turn["text"] for turn in item["conversation"]] == [ASKED, ANSWERED]
    assert [run["id"] for run in item["run_tree"]] == ["run-greeter", "run-llm-1"]
    assert (item["usage"]["input_tokens"], item["usage"]["output_tokens"]) == (12, 3)


def run_python_agent(span_exporter, log_exporter, padding=""):
    """Its messages exist only as log records."""
    spans, logs = TracerProvider(), LoggerProvider()
    spans.add_span_processor(BatchSpanProcessor(span_exporter))
    logs.add_log_record_processor(BatchLogRecordProcessor(log_exporter))
    tracer, logger = spans.get_tracer("agent"), logs.get_logger("agent")
    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "greeter", "padding": padding}
    chat = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 12, "gen_ai.usage.output_tokens": 3}
    with (
        tracer.start_as_current_span("invoke_agent greeter", attributes=agent) as root,
        tracer.start_as_current_span("chat", attributes=chat),
    ):
        logger.emit(event_name="gen_ai.user.message", body={"content": ASKED})
        logger.emit(event_name="gen_ai.choice", body={"index": 0, "message": {"content": ANSWERED}})
    logs.shutdown()
    spans.shutdown()
    return f"{root.get_span_context().trace_id:032x}"


def python_exporters(protocol, door, gzip=False):
    if protocol == "grpc":
        options = {"insecure": True, "timeout": 60, "compression": grpc.Compression.Gzip if gzip else None}
        return [exporter(f"127.0.0.1:{door.grpc_port}", **options) for exporter in (GrpcSpans, GrpcLogs)]
    url, options = f"http://127.0.0.1:{door.http_port}/v1", {"compression": Compression.Gzip if gzip else None}
    return HttpSpans(f"{url}/traces", timeout=60, **options), HttpLogs(f"{url}/logs", timeout=60, **options)


@pytest.mark.parametrize("gzip", [False, True])
@pytest.mark.parametrize("protocol", ["grpc", "http"])
def test_python_exporters(sidecar, door, protocol, gzip):
    expect_greeting(sidecar, run_python_agent(*python_exporters(protocol, door, gzip)))


@pytest.mark.parametrize("protocol", ["grpc", "http"])
def test_a_request_past_the_collectors_default_caps(sidecar, door, protocol):
    expect_greeting(sidecar, run_python_agent(*python_exporters(protocol, door), padding="page " * 5_000_000))


@pytest.mark.parametrize("flavour", ["grpc", "http", "proto"])
def test_node_exporters(sidecar, door, node_agent, flavour):
    url = f"http://127.0.0.1:{door.grpc_port}" if flavour == "grpc" else f"http://127.0.0.1:{door.http_port}/v1/traces"
    trace_id = subprocess.check_output(["node", node_agent, flavour, url], text=True).strip()
    expect_greeting(sidecar, trace_id)
