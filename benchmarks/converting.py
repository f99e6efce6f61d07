"""CPU per span of `convert` from protobuf, beside a floor and an earlier release; the command beside the library."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import orjson
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import otel_runtree
from benchmarks import baseline
from benchmarks.row import Row
from benchmarks.traffic import CAPTURES, capture, check
from integration.environments import ROOT

COPIES, ROUNDS = 10, 9
COMMAND_BYTES, COMMAND_ROUNDS = 200 * 10**6, 5
_LIBRARY = """
import sys, otel_runtree
with open(sys.argv[2], "wb") as lines:
    for item in otel_runtree.convert(sys.argv[1]):
        lines.write(item.to_json() + b"\\n")
"""
# The first folder only warms the process up, so that imports and the price table count for neither side.
_TIMED = """
import pathlib, sys, time, otel_runtree
for folder in sys.argv[1:]:
    started = time.process_time()
    items = [item.to_json() for item in otel_runtree.convert(*sorted(pathlib.Path(folder).iterdir()))]
    seconds = time.process_time() - started
sys.stdout.buffer.write(b"\\n".join([str(seconds).encode(), *items]))
"""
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
    return [_row(_REFERENCE.split(), "reference captures"), _row(_every_capture(), "captures"), _beside_baseline()]


def command() -> list[Row]:
    """Each is a fresh process that writes JSON Lines. The command's CPU includes that of its workers."""
    names, ours, library = _every_capture(), [], []
    copies = max(1, round(COMMAND_BYTES / sum(len(body) for name in names for body in capture(name).fresh()[1:])))
    with tempfile.TemporaryDirectory() as folder:
        traces, items = Path(folder, "traces"), Path(folder, "items.jsonl")
        traces.mkdir()
        size = sum(file.stat().st_size for file in _write(traces, names, copies))
        programs = ["-m", "otel_runtree", "convert", traces, "--to", items], ["-c", _LIBRARY, traces, items]
        for _ in range(COMMAND_ROUNDS):
            for seconds, arguments in zip((ours, library), programs, strict=True):
                process = subprocess.Popen([sys.executable, *arguments], stderr=subprocess.DEVNULL)
                _, status, used = os.wait4(process.pid, 0)
                assert status == 0, arguments
                seconds.append(used.ru_utime + used.ru_stime)
                with items.open("rb") as lines:
                    check(lines, copies * len(names))
                items.unlink()
    what = f"The `convert` command on {size / 1e6:.0f} MB of protobuf"
    return [Row.of_rounds(what, ours, library, "s of CPU", "the library", "at most 1.15x")]


def _every_capture() -> list[str]:
    return sorted(path.name for path in CAPTURES.iterdir() if not path.name.startswith(_SEVERAL_TRACES))


def _row(names: list[str], which: str) -> Row:
    spans = COPIES * sum(capture(name).spans for name in names)
    ours, floor = [], []
    for _ in range(ROUNDS + 1):
        with tempfile.TemporaryDirectory() as folder:
            files = _write(Path(folder), names, COPIES)
            started = time.process_time()
            items = [item.to_json() for item in otel_runtree.convert(*files)]
            converted = time.process_time()
            for file in files:
                _only_decode(file)
            ours.append(converted - started)
            floor.append(time.process_time() - converted)
            check(items, COPIES * len(names))
    per_span = ([seconds * 1e6 / spans for seconds in times[1:]] for times in (ours, floor))
    return Row.of_rounds(
        f"`convert` from protobuf, CPU per span, {len(names)} {which}", *per_span, "µs", "decoding alone", "at most 3x"
    )


def _beside_baseline() -> Row:
    names, times = _every_capture(), ([], [])
    spans = COPIES * sum(capture(name).spans for name in names)
    with baseline.released_source() as released:
        for _ in range(ROUNDS):
            with tempfile.TemporaryDirectory() as warm_up, tempfile.TemporaryDirectory() as timed:
                _write(Path(warm_up), names, 1)
                _write(Path(timed), names, COPIES)
                for source, its_times in zip((ROOT, released), times, strict=True):
                    output = subprocess.check_output([sys.executable, "-c", _TIMED, warm_up, timed], cwd=source)
                    seconds, *items = output.splitlines()
                    check(items, COPIES * len(names))
                    its_times.append(float(seconds) * 1e6 / spans)
    what = f"`convert` from protobuf, CPU per span, {len(names)} captures"
    return Row.of_rounds(what, *times, "µs", baseline.PEER, "at most 0.8x")


def _write(folder: Path, names: list[str], copies: int) -> list[Path]:
    for name in names:
        _, spans, logs = zip(*(capture(name).fresh() for _ in range(copies)), strict=True)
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
        return [_value(entry) for entry in value.array_value.values]
    if kind == "kvlist_value":
        return _attributes(value.kvlist_value.values)
    plain = kind and getattr(value, kind)
    if kind == "string_value" and plain[:1] in ("{", "["):
        try:
            return orjson.loads(plain)
        except ValueError:
            return plain
    return plain
