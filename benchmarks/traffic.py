"""The corpus as OTLP protobuf, with fresh ids and words that differ from trace to trace."""

import json
import random
import re
import string
from base64 import b64encode
from collections.abc import Iterable
from functools import cache

from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from integration.environments import ROOT

CAPTURES = ROOT / "tests/corpus/captures"
_SCENARIO = json.loads((CAPTURES.parent / "scenario.json").read_text("utf-8"))
_STEPS = [step for agent in _SCENARIO["agents"].values() for step in agent["steps"]]
_TOKENS = [sum(step["usage"][side] for step in _STEPS) for side in ("input", "output")]
# Placeholders of a fixed length, so that they can be replaced in the encoded bytes.
_WORD, _SPAN_PREFIX, _TRACE_ID = b"Qzqzqzqz", b"\xfa\xce\xfe\xed\xbe\xef", b"\xde\xc0\xde\xd1" * 4
_REQUESTS = {"traces": ExportTraceServiceRequest, "logs": ExportLogsServiceRequest}
_ID = re.compile(r'"(traceId|spanId|parentSpanId)": ?"([0-9a-fA-F]+)"')
_random = random.Random(0)


class Capture:
    def __init__(self, name: str) -> None:
        self._span_ids: dict[str, bytes] = {}
        self._bodies = {}
        for signal, request in _REQUESTS.items():
            file = CAPTURES / name / f"{signal}.jsonl"
            lines = file.read_text("utf-8").splitlines() if file.exists() else []
            parsed = (
                ParseDict(json.loads(self._marked(line)), request(), ignore_unknown_fields=True) for line in lines
            )
            self._bodies[signal] = b"".join(one.SerializeToString() for one in parsed)
        whole = ExportTraceServiceRequest.FromString(self._bodies["traces"])
        self.spans = sum(len(scope.spans) for resource in whole.resource_spans for scope in resource.scope_spans)

    def _marked(self, line: str) -> str:
        calls = (call for step in _STEPS for call in step["calls"])
        said = [text for call in calls for key, text in call.items() if key != "tool"]
        for text in (_SCENARIO["task"], *(step["say"] for step in _STEPS), *said):
            opening = re.split(r"[^\x00-\x7f]", text)[0]
            line = line.replace(opening, opening.replace(" ", f" {_WORD.decode()} ", 1))
        for agent in _SCENARIO["agents"]:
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


def check(items: Iterable[bytes], expected: int) -> None:
    """Every item is there, and is the whole scenario with its tokens and a cost."""
    count = 0
    for item in map(json.loads, items):
        usage = item["usage"]
        assert [usage["input_tokens"], usage["output_tokens"]] == _TOKENS, item["id"]
        assert usage["cost_usd"] > 0, item["id"]
        assert item["complete"], item["id"]
        assert sum(run["run_type"] == "llm" for run in item["run_tree"]) == len(_STEPS), item["id"]
        count += 1
    assert count == expected, f"{count} items, not {expected}"
