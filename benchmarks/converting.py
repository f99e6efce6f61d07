"""CPU per span of `convert` from protobuf, beside a floor that only decodes."""

import statistics
import tempfile
import time
from pathlib import Path

import orjson
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import otel_runtree
from benchmarks.row import Row
from benchmarks.traffic import CAPTURES, capture, check

COPIES, ROUNDS = 10, 9
# These start further traces of their own, which one fresh id cannot stand for.
_SEVERAL_TRACES = ("autogen",)
# Some of the other captures record their messages as Python reprs, which the floor does not parse.
_REFERENCE = """
    anthropic-openllmetry crewai-openinference google-adk google-adk-legacy langgraph-double langgraph-langsmith
    langgraph-openinference langgraph-openllmetry openai-agents-openinference openai-langfuse openai-mlflow
    openai-no-tool-spans openai-otel-logs openai-otel-logs-legacy pydantic-ai smolagents-openinference strands
    vercel-ai vercel-ai-legacy
"""


def measure() -> list[Row]:
    every = sorted(path.name for path in CAPTURES.iterdir() if not path.name.startswith(_SEVERAL_TRACES))
    return [_row(_REFERENCE.split(), "reference captures"), _row(every, "captures")]


def _row(names: list[str], which: str) -> Row:
    spans = COPIES * sum(capture(name).spans for name in names)
    ours, floor = [], []
    for _ in range(ROUNDS + 1):
        with tempfile.TemporaryDirectory() as folder:
            files = _write(Path(folder), names)
            started = time.process_time()
            items = [item.to_json() for item in otel_runtree.convert(*files)]
            converted = time.process_time()
            for file in files:
                _only_decode(file)
            ours.append(converted - started)
            floor.append(time.process_time() - converted)
            check(items, COPIES * len(names))
    per_span = (statistics.median(times[1:]) * 1e6 / spans for times in (ours, floor))
    return Row(
        f"`convert` from protobuf, CPU per span, {len(names)} {which}", *per_span, "µs", "decoding alone", "at most 3x"
    )


def _write(folder: Path, names: list[str]) -> list[Path]:
    for name in names:
        _, spans, logs = zip(*(capture(name).fresh() for _ in range(COPIES)), strict=True)
        for signal, bodies in (("traces", spans), ("logs", logs)):
            if any(bodies):
                (folder / f"{name}.{signal}.pb").write_bytes(b"".join(bodies))
    return sorted(folder.iterdir())


def _only_decode(file: Path) -> None:
    """Decode, read every attribute, and parse those that are JSON."""
    if file.name.endswith(".logs.pb"):
        request = ExportLogsServiceRequest.FromString(file.read_bytes())
        for log in (
            log for resource in request.resource_logs for scope in resource.scope_logs for log in scope.log_records
        ):
            _value(log.body), _attributes(log.attributes)
        return
    request = ExportTraceServiceRequest.FromString(file.read_bytes())
    for span in (span for resource in request.resource_spans for scope in resource.scope_spans for span in scope.spans):
        _attributes(span.attributes)
        for event in span.events:
            _attributes(event.attributes)


def _attributes(pairs) -> dict:
    return {pair.key: _value(pair.value) for pair in pairs}


def _value(value):
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_value(one) for one in value.array_value.values]
    if kind == "kvlist_value":
        return _attributes(value.kvlist_value.values)
    plain = kind and getattr(value, kind)
    if kind == "string_value" and plain[:1] in ("{", "["):
        try:
            return orjson.loads(plain)
        except ValueError:
            return plain
    return plain
