"""CPU per span of `convert` from protobuf, beside a floor and an earlier release; the command beside the library."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from subprocess import PIPE

import orjson
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import otel_runtree
from benchmarks import baseline
from benchmarks.row import Row
from benchmarks.traffic import CAPTURES, capture, check
from integration.environments import ROOT

COPIES, ROUNDS = 10, 9
BASELINE_COPIES, BASELINE_ROUNDS = 2, 45
COMMAND_BYTES, COMMAND_ROUNDS = 200 * 10**6, 5
_LIBRARY = """
import sys, otel_runtree
with open(sys.argv[2], "wb") as lines:
    for item in otel_runtree.convert(sys.argv[1]):
        lines.write(item.to_json() + b"\\n")
"""
# For each folder that it is told, this prints the CPU time of converting it, and then the items.
_TIMED = """
import json, pathlib, sys, time, otel_runtree
for folder in sys.stdin:
    started = time.process_time()
    items = [item.to_json() for item in otel_runtree.convert(*sorted(pathlib.Path(folder.strip()).iterdir()))]
    print(json.dumps([time.process_time() - started, *map(bytes.decode, items)]), flush=True)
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
    """A host's speed changes within seconds, so the two take many short turns. The first only warms them up."""
    names, times = _every_capture(), ([], [])
    spans = BASELINE_COPIES * sum(capture(name).spans for name in names)
    with baseline.released_source() as released, ExitStack() as stack:
        start = partial(subprocess.Popen, [sys.executable, "-c", _TIMED], stdin=PIPE, stdout=PIPE, text=True, bufsize=1)
        processes = [stack.enter_context(start(cwd=source)) for source in (ROOT, released)]
        for _ in range(BASELINE_ROUNDS + 1):
            with tempfile.TemporaryDirectory() as folder:
                _write(Path(folder), names, BASELINE_COPIES)
                for process, its_times in zip(processes, times, strict=True):
                    print(folder, file=process.stdin)
                    seconds, *items = json.loads(process.stdout.readline())
                    check(items, BASELINE_COPIES * len(names))
                    its_times.append(seconds * 1e6 / spans)
    what = f"`convert` from protobuf, CPU per span, {len(names)} captures"
    return Row.of_rounds(what, times[0][1:], times[1][1:], "µs", baseline.PEER, "at most 0.8x")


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
