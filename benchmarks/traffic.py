"""The corpus as OTLP protobuf, with fresh ids and words that differ from trace to trace; and a long tool loop."""

import json
import random
import re
import string
from base64 import b64encode
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from integration.environments import ROOT
from otel_runtree.model.span import Span

CORPUS = ROOT / "tests/corpus"
CAPTURES = CORPUS / "captures"
# Placeholders of a fixed length, so that they can be replaced in the encoded bytes.
_WORD, _SPAN_PREFIX, _TRACE_ID = b"Qzqzqzqz", b"\xfa\xce\xfe\xed\xbe\xef", b"\xde\xc0\xde\xd1" * 4
_REQUESTS = {"traces": ExportTraceServiceRequest, "logs": ExportLogsServiceRequest}
_ID = re.compile(r'"(traceId|spanId|parentSpanId)": ?"([0-9a-fA-F]+)"')
_START_NS, _RESULT_SIZE = 1_798_192_800 * 10**9, 4000
_random = random.Random(0)


class Scenario:
    def __init__(self, file: Path, captures: Path) -> None:
        script = json.loads(file.read_text("utf-8"))
        steps = [step for agent in script["agents"].values() for step in agent["steps"]]
        self.captures, self.agents, self.answered_calls = captures, list(script["agents"]), len(steps)
        self.tokens = [sum(step["usage"][side] for step in steps) for side in ("input", "output")]
        self.texts = list(_texts([script.get("task"), script.get("user_turns"), steps]))


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)


TRIP_PLANNER = Scenario(CORPUS / "scenario.json", CAPTURES)
SUPPORT_DESK = Scenario(CORPUS / "support-desk/scenario.json", CORPUS / "support-desk")


class Capture:
    def __init__(self, name: str, scenario: Scenario = TRIP_PLANNER) -> None:
        self._scenario = scenario
        self._span_ids: dict[str, bytes] = {}
        self._bodies = {}
        for signal, request in _REQUESTS.items():
            file = scenario.captures / name / f"{signal}.jsonl"
            lines = file.read_text("utf-8").splitlines() if file.exists() else []
            parsed = (
                ParseDict(json.loads(self._marked(line)), request(), ignore_unknown_fields=True) for line in lines
            )
            self._bodies[signal] = b"".join(request.SerializeToString() for request in parsed)
        whole = ExportTraceServiceRequest.FromString(self._bodies["traces"])
        self.spans = sum(len(scope.spans) for resource in whole.resource_spans for scope in resource.scope_spans)

    def _marked(self, line: str) -> str:
        for text in self._scenario.texts:
            # Only the start of a text is sure to be spelled alike however often it was escaped.
            opening = re.split(r"[^ -~]", text)[0]
            line = line.replace(opening, opening.replace(" ", f" {_WORD.decode()} ", 1))
        for agent in self._scenario.agents:
            line = line.replace(f"call_{agent}", f"call_{_WORD.decode()}{agent}")
        return _ID.sub(self._marked_id, line)

    def _marked_id(self, match: re.Match[str]) -> str:
        numbered = self._span_ids.setdefault(match[2], _SPAN_PREFIX + (len(self._span_ids) + 1).to_bytes(2))
        return f'"{match[1]}":"{b64encode(_TRACE_ID if match[1] == "traceId" else numbered).decode()}"'

    def fresh(self) -> tuple[str, bytes, bytes]:
        """A new trace: its id, its spans and its log records. Requests can be joined by concatenation."""
        word = "".join(_random.choices(string.ascii_lowercase, k=len(_WORD))).encode()
        trace_id, prefix = _random.randbytes(16), _random.randbytes(len(_SPAN_PREFIX))
        spans, logs = (
            body.replace(_WORD, word).replace(_SPAN_PREFIX, prefix).replace(_TRACE_ID, trace_id)
            for body in self._bodies.values()
        )
        return trace_id.hex(), spans, logs


capture = cache(Capture)


def replaying_loop(calls: int) -> list[Span]:
    """A coding agent's run: each model call replays the history, and each tool returns 4 kB of this project's code."""
    trace_id, root_id, code = _random.randbytes(16).hex(), _random.randbytes(8).hex(), _source_code()

    def span(start: int, end: int, operation: str, attributes: dict) -> Span:
        ids = (_random.randbytes(8).hex(), root_id) if start else (root_id, None)
        attributes = {f"gen_ai.{key}": value for key, value in {"operation.name": operation, **attributes}.items()}
        return Span(trace_id, *ids, operation, _START_NS + start * 10**8, _START_NS + end * 10**8, attributes)

    spans = [span(0, 4 * calls + 1, "invoke_agent", {"agent.name": "coder"})]
    history = [{"role": "user", "parts": [{"type": "text", "content": f"Mend build {trace_id[:6]}."}]}]
    for at in range(calls):
        offset, call_id = _random.randrange(len(code) - _RESULT_SIZE), f"call_{_random.randbytes(8).hex()}"
        arguments, result = {"offset": offset}, code[offset : offset + _RESULT_SIZE]
        asked = {"type": "tool_call", "id": call_id, "name": "read", "arguments": arguments}
        reply = {"role": "assistant", "parts": [asked]}
        usage = {"request.model": "gpt-4.1-mini", "usage.input_tokens": 1000 * at + 20, "usage.output_tokens": 20}
        messages = {"input.messages": json.dumps(history), "output.messages": json.dumps([reply])}
        call = {"tool.call.id": call_id, "tool.call.arguments": json.dumps(arguments), "tool.call.result": result}
        spans.append(span(4 * at + 1, 4 * at + 2, "chat", usage | messages))
        spans.append(span(4 * at + 3, 4 * at + 4, "execute_tool", {"tool.name": "read"} | call))
        answer = {"type": "tool_call_response", "id": call_id, "response": result}
        history += [reply, {"role": "tool", "parts": [answer]}]
    return spans


@cache
def _source_code() -> str:
    return "".join(file.read_text("utf-8") for file in sorted((ROOT / "otel_runtree").rglob("*.py")))


def check(items: Iterable[bytes], expected: int, scenario: Scenario = TRIP_PLANNER) -> None:
    """Every item is there, and is the whole scenario with its tokens and a cost."""
    count = 0
    for item in map(json.loads, items):
        usage = item["usage"]
        assert [usage["input_tokens"], usage["output_tokens"]] == scenario.tokens, item["id"]
        assert usage["cost_usd"] > 0, item["id"]
        assert item["complete"], item["id"]
        answered = sum(run["run_type"] == "llm" and run["status"] != "error" for run in item["run_tree"])
        assert answered == scenario.answered_calls, item["id"]
        count += 1
    assert count == expected, f"{count} items, not {expected}"
