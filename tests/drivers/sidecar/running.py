"""The real `otel-runtree serve` in a process of its own, and senders for it."""

import base64
import gzip
import json
import re
import subprocess
import sys
from contextlib import contextmanager

import grpc
import urllib3
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from otel_runtree.otlp.otlp_proto import encode_traces
from tests.drivers.live.agents import eventually, items_in

RUNTREE = [sys.executable, "-m", "otel_runtree"]
ANY_PORTS = ["--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0"]
PROTOBUF, JSON = "application/x-protobuf", "application/json"
METHODS = {
    "traces": "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
    "logs": "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
}
TRANSPORTS = {
    "grpc": lambda to, signal, request: to.call(as_protobuf(request), signal, compression=grpc.Compression.Gzip),
    "protobuf": lambda to, signal, request: to.post(as_protobuf(request), signal=signal),
    "json": lambda to, signal, request: to.post(
        iter([gzip.compress(json.dumps(request).encode())]), JSON, signal, Content_Encoding="gzip"
    ),
}


class Served:
    STATE = "--state", "state"

    def __init__(self, folder, *flags, command=RUNTREE):
        self.folder = folder
        arguments = ["serve", "--to", "runs", *self.STATE, "--grace", "0.05", *ANY_PORTS, *flags]
        with (folder / "log").open("wb") as log:
            self.process = subprocess.Popen([*command, *arguments], cwd=folder, stderr=log)
        eventually(lambda: self.process.poll() is not None or re.search(r"OTLP/HTTP on .*\n", self.log()), 100)
        assert self.process.poll() is None, self.log()
        self.url = re.search(r"OTLP/HTTP on (\S+)", self.log())[1]
        self.grpc_address = re.search(r"OTLP/gRPC on \w+://(\S+)", self.log())[1]
        self.channel = grpc.insecure_channel(self.grpc_address)
        self.http = urllib3.PoolManager(retries=False, timeout=60, maxsize=8)

    def log(self):
        return (self.folder / "log").read_text("utf-8")

    def post(self, body, content_type=PROTOBUF, signal="traces", **headers):
        headers = {"Content-Type": content_type} | {name.replace("_", "-"): value for name, value in headers.items()}
        return self.http.request("POST", f"{self.url}/v1/{signal}", body=body, headers=headers)

    def send(self, *spans):
        assert self.post(encode_traces(spans)).status == 200

    def call(self, body, signal="traces", **options):
        return self.channel.unary_unary(METHODS[signal])(body, timeout=60, **options)

    def metric(self, name, **labels):
        page = self.http.request("GET", f"{self.url}/metrics").data.decode()
        samples = [sample for family in text_string_to_metric_families(page) for sample in family.samples]
        wanted = [
            sample
            for sample in samples
            if sample.name == f"otel_runtree_{name}" and labels.items() <= sample.labels.items()
        ]
        return sum(sample.value for sample in wanted)

    def items(self):
        return items_in(self.folder / "runs")

    def item(self, trace_number, revision=1):
        name = f"{trace_number:032x}"
        return eventually(lambda: (item := self.items().get(name)) and item["revision"] >= revision and item)

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def serving(folder, *flags, kind=Served, **options):
    served = kind(folder, *flags, **options)
    try:
        yield served
    finally:
        served.kill()


def runtree(folder, *arguments):
    return subprocess.run([*RUNTREE, *arguments], cwd=folder, capture_output=True, text=True, timeout=90)


def as_protobuf(request):
    """An OTLP JSON request, encoded by protobuf's own code rather than ours."""

    def base64_ids(row):
        ids = {"traceId", "spanId", "parentSpanId"} & row.keys()
        return row | {key: base64.b64encode(bytes.fromhex(row[key])).decode() for key in ids}

    message = ExportTraceServiceRequest() if "resourceSpans" in request else ExportLogsServiceRequest()
    plain = json.loads(json.dumps(request), object_hook=base64_ids)
    ParseDict(plain, message, ignore_unknown_fields=True)
    for r, resource in enumerate(request.get("resourceLogs", ())):
        for s, scope in enumerate(resource["scopeLogs"]):
            for log, row in zip(message.resource_logs[r].scope_logs[s].log_records, scope["logRecords"], strict=True):
                # By its field number, since opentelemetry-proto 1.30 does not know the event name.
                name = row.get("eventName", "").encode()
                log.MergeFromString(bytes([12 << 3 | 2, len(name)]) + name)
    return message.SerializeToString()
