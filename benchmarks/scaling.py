"""Large inputs through the real command, under a cap of 1 GB: the CPU for the whole beside that for a tenth."""

import json
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.row import Row
from benchmarks.traffic import capture
from otel_runtree.model.span import Span
from otel_runtree.otlp.otlp_json import encode_traces
from otel_runtree.otlp.otlp_proto import decode_traces

MEMORY_CAP = 10**9
_START_NS = 1_798_192_800 * 10**9


def measure() -> list[Row]:
    return [
        _row("A trace of 50,000 spans", _wide, 25_000, 2_500),
        _row("A chain 5,000 deep", _deep, 5_000, 500),
        # Its size grows with the square of its length.
        _row("A conversation of 1,000 calls that replay their history", _replaying, 1_000, 316),
        _row("The same, with an attribute for each field of each message", _replaying_indexed, 1_000, 316),
        _row("A JSON Lines file of 2 GB", _many, 30_000, 3_000),
    ]


def _row(what: str, make: Callable[[int], Iterator[list[Span]]], whole: int, tenth: int) -> Row:
    (seconds, megabytes), (peers_seconds, _) = _convert(make, whole), _convert(make, tenth)
    return Row(f"{what} (peak {megabytes:.0f} MB)", seconds, peers_seconds, "s of CPU", "a tenth of it", "at most 12x")


def _convert(make: Callable[[int], Iterator[list[Span]]], size: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        source, items, calls = Path(folder, "traces.jsonl"), Path(folder, "items.jsonl"), 0
        with source.open("wb") as lines:
            for spans in make(size):
                calls += sum(span.attributes.get("gen_ai.operation.name") == "chat" for span in spans)
                lines.write(encode_traces(spans) + b"\n")
        command = [sys.executable, "-m", "otel_runtree", "convert", source, "--to", items]
        capped = subprocess.Popen(command, stderr=subprocess.DEVNULL, preexec_fn=_cap_memory)
        _, status, used = os.wait4(capped.pid, 0)
        assert status == 0, f"{make.__name__}({size}) failed"
        with items.open("rb") as lines:
            assert sum(run["run_type"] == "llm" for line in lines for run in json.loads(line)["run_tree"]) == calls
    return used.ru_utime + used.ru_stime, used.ru_maxrss / 1000


def _cap_memory() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))


def _span(number: int, parent: int, operation: str, attributes: dict, end: int | None = None) -> Span:
    start_ns, end_ns = _START_NS + number * 10**7, _START_NS + (end or number) * 10**7 + 10**6
    attributes = {"gen_ai.operation.name": operation} | {f"gen_ai.{key}": value for key, value in attributes.items()}
    return Span(
        "ab" * 16, f"{number:016x}", f"{parent:016x}" if parent else None, operation, start_ns, end_ns, attributes
    )


def _call(number: int, parent: int, heard: list[dict], said: dict) -> Span:
    content = {"input.messages": json.dumps(heard), "output.messages": json.dumps([said])}
    usage = {"request.model": "gpt-4.1-mini", "usage.input_tokens": 100, "usage.output_tokens": 10}
    return _span(number, parent, "chat", content | usage)


def _says(role: str, text: str) -> dict:
    return {"role": role, "content": text}


def _wide(calls: int) -> Iterator[list[Span]]:
    yield [_span(1, 0, "invoke_agent", {"agent.name": "worker"}, end=2 * calls + 2)]
    for at in range(calls):
        asks = {"role": "assistant", "tool_calls": [{"name": "look", "arguments": {"page": at}}]}
        result = {"tool.name": "look", "tool.call.arguments": {"page": at}, "tool.call.result": f"Page {at}"}
        yield [
            _call(2 * at + 2, 1, [_says("user", f"Read page {at}")], asks),
            _span(2 * at + 3, 1, "execute_tool", result),
        ]


def _deep(depth: int) -> Iterator[list[Span]]:
    yield [_span(at + 1, at, "step", {}, end=3 * depth - at) for at in range(depth)]
    yield [_call(depth + 1, depth, [_says("user", "Hello")], _says("assistant", "Hi"))]


def _replaying(calls: int) -> Iterator[list[Span]]:
    yield [_span(1, 0, "invoke_agent", {"agent.name": "talker"}, end=calls + 2)]
    history = []
    for at in range(calls):
        history.append(_says("user", f"Question {at}: " + "words of the user " * 8))
        said = _says("assistant", f"Answer {at}: " + "words of the model " * 12)
        yield [_call(at + 2, 1, history, said)]
        history.append(said)


def _replaying_indexed(calls: int) -> Iterator[list[Span]]:
    for (span,) in _replaying(calls):
        for at, message in enumerate(json.loads(span.attributes.pop("gen_ai.input.messages", "[]"))):
            span.attributes |= {f"llm.input_messages.{at}.message.{key}": value for key, value in message.items()}
        yield [span]


def _many(traces: int) -> Iterator[list[Span]]:
    for _ in range(traces):
        yield decode_traces(capture("pydantic-ai").fresh()[1]).records
