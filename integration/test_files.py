"""`convert` on the real Collector's files, and under a memory cap."""

import json
import resource
import subprocess
import sys
from urllib.request import Request, urlopen

import pytest
from msgspec.structs import replace

from integration.collector import running_collector
from integration.environments import wait_for
from otel_runtree import convert
from otel_runtree.otlp import otlp_json
from tests.sources.examples import CORPUS, agent_run

CAPTURE = CORPUS / "captures" / "google-adk"
FILE_EXPORTERS = {
    "json": {"format": "json"},
    "proto": {"format": "proto"},
    "json-zstd": {"format": "json", "compression": "zstd"},
    "proto-zstd": {"format": "proto", "compression": "zstd"},
}


@pytest.mark.timeout(1800)
def test_each_format_of_the_collectors_file_exporter_gives_the_same_item(tmp_path):
    exporters = {f"file/{name}": {"path": str(tmp_path / name), **options} for name, options in FILE_EXPORTERS.items()}
    pipeline = {"receivers": ["otlp"], "exporters": list(exporters)}
    config = {
        "receivers": {
            "otlp": {
                "protocols": {
                    "grpc": {"endpoint": "${env:COLLECTOR_GRPC}"},
                    "http": {"endpoint": "${env:COLLECTOR_HTTP}"},
                }
            }
        },
        "exporters": exporters,
        "service": {"pipelines": dict.fromkeys(("traces", "logs", "metrics"), pipeline)},
    }
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    metric = {"name": "requests", "gauge": {"dataPoints": [{"asInt": "1", "timeUnixNano": "1"}]}}
    bodies = {"metrics": [json.dumps({"resourceMetrics": [{"scopeMetrics": [{"metrics": [metric]}]}]}).encode()]}
    bodies |= {signal: (CAPTURE / f"{signal}.jsonl").read_bytes().splitlines() for signal in ("traces", "logs")}
    with running_collector(tmp_path, tmp_path / "config.yaml") as collector:
        for signal, lines in bodies.items():
            for line in lines:
                url = f"http://127.0.0.1:{collector.http_port}/v1/{signal}"
                urlopen(Request(url, line, {"Content-Type": "application/json"})).close()
        expected = list(convert(CAPTURE))
        for name in FILE_EXPORTERS:
            # The exporter flushes once a second, so until then a file may be empty or torn.
            wait_for(lambda name=name: list(convert(tmp_path / name, on_error=str)) == expected, f"the {name} file", 60)
    assert len(expected) == 1
    assert all(list(convert(tmp_path / name)) == expected for name in FILE_EXPORTERS)


@pytest.mark.timeout(900)
def test_two_gigabytes_of_interleaved_traces_convert_in_one_gigabyte_of_memory():
    def cap_memory():
        resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))

    count, command = 10_000, [sys.executable, "-m", "otel_runtree", "convert", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, preexec_fn=cap_memory) as process:
        # Every root comes last, so that no trace can be finished early.
        for part in (slice(1, None), slice(1)):
            for number in range(1, count + 1):
                spans = agent_run(number)[part]
                spans[0] = replace(spans[0], attributes=spans[0].attributes | {"padding": f"{number:010} " * 10_000})
                process.stdin.write(otlp_json.encode_traces(spans) + b"\n")
        process.stdin.close()
        answers = [item["conversation"][-1]["text"] for item in map(json.loads, process.stdout) if item["complete"]]
    assert process.returncode == 0
    assert answers == [f"Aisle {number}." for number in range(1, count + 1)]
