"""What a real Phoenix shows of our export, asked through the API that its own pages use."""

from collections import Counter

import pytest
import urllib3

from integration.environments import wait_for
from integration.otlp_parts import CAPTURES, convert, files_of
from integration.phoenix import running_phoenix
from otel_runtree.model.span import Span
from otel_runtree.otlp.otlp_json import decode_traces, encode_traces

QUERY = """query ($id: String!) { getTraceByOtelId(traceId: $id) {
  rootSpan { cumulativeTokenCountPrompt cumulativeTokenCountCompletion input { value } output { value } }
  spans(first: 1000) { edges { node { spanKind tokenCountPrompt tokenCountCompletion } } }
} }"""


@pytest.fixture(scope="module")
def phoenix(tmp_path_factory):
    with running_phoenix(tmp_path_factory.mktemp("phoenix")) as phoenix:
        yield phoenix


def shown(phoenix, trace_id, span_count):
    """The trace's root and its spans, once Phoenix has stored them all."""

    def whole_trace():
        request = {"query": QUERY, "variables": {"id": trace_id}}
        reply = urllib3.request(
            "POST", f"http://127.0.0.1:{phoenix.http_port}/graphql", json=request, timeout=60
        ).json()
        assert "errors" not in reply, reply
        trace = reply["data"]["getTraceByOtelId"]
        return trace if trace and len(trace["spans"]["edges"]) >= span_count else None

    trace = wait_for(whole_trace, "Phoenix to store the trace")
    return trace["rootSpan"], [edge["node"] for edge in trace["spans"]["edges"]]


def send(phoenix, capture, target):
    """Forward a capture. Returns its item, and what Phoenix shows."""
    [item] = convert(*files_of(capture), "--to", target, "--to", "-")
    lines = (CAPTURES[capture] / "traces.jsonl").read_bytes().splitlines()
    ids = {span.span_id for line in lines for span in decode_traces(line).records if span.trace_id == item["id"]}
    return item, *shown(phoenix, item["id"], len(ids))


@pytest.mark.parametrize(("capture", "scheme"), [("langgraph-double", "http"), ("vercel-ai", "grpc")])
def test_kinds_are_right_and_tokens_count_once(phoenix, capture, scheme):
    port = phoenix.grpc_port if scheme == "grpc" else phoenix.http_port
    _, root, spans = send(phoenix, capture, f"otlp+{scheme}://127.0.0.1:{port}")
    kinds = Counter(span["spanKind"] for span in spans)
    assert kinds == {"agent": 3, "llm": 8, "tool": 4, "chain": len(spans) - 15}
    assert (root["cumulativeTokenCountPrompt"], root["cumulativeTokenCountCompletion"]) == (5410, 256)
    assert sum(span["tokenCountPrompt"] or 0 for span in spans) == 5410
    assert "Plan two days in Lisbon" in root["input"]["value"]
    assert "Your trip is set" in root["output"]["value"]


def test_usage_that_only_an_agent_recorded_counts(phoenix, tmp_path):
    usage = {"gen_ai.usage.input_tokens": 700, "gen_ai.usage.output_tokens": 9}
    agent = Span(
        "5" * 32, "6" * 16, None, "clerk", 10**18, 10**18 + 10**9, {"gen_ai.operation.name": "invoke_agent"} | usage
    )
    (tmp_path / "agent.json").write_bytes(encode_traces([agent]))
    convert(tmp_path / "agent.json", "--to", f"otlp+http://127.0.0.1:{phoenix.http_port}")
    root, _ = shown(phoenix, agent.trace_id, 2)
    assert (root["cumulativeTokenCountPrompt"], root["cumulativeTokenCountCompletion"]) == (700, 9)
