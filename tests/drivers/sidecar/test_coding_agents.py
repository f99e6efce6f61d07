"""Claude Code and Codex send log events with no trace id while their tracing is off."""

import json
import re
from itertools import zip_longest
from pathlib import Path

import pytest

from otel_runtree import convert
from otel_runtree.otlp.decoded import trace_id_for
from tests.drivers.live.agents import eventually
from tests.drivers.sidecar.running import TRANSPORTS, serving

pytestmark = pytest.mark.slow


def claude(name, prompt_id, **stated):
    return {"event.name": name, "session.id": "s", "prompt.id": prompt_id} | stated


def codex(name, **stated):
    return {"event.name": f"codex.{name}", "conversation.id": "c", "model": "gpt-5.4"} | stated


EVENTS = [
    claude("user_prompt", "p1", prompt="Run the tests."),
    codex("user_prompt", prompt="List the files."),
    claude("api_request", "p1", model="claude-opus-4-8", input_tokens="2000", output_tokens="10", duration_ms="500"),
    codex("sse_event", input_token_count="1000", output_token_count="20"),
    claude("tool_result", "p1", tool_name="Bash", success="true", duration_ms="500"),
    codex("tool_result", tool_name="shell", call_id="k", success="true", output="a.py", duration_ms="500"),
    claude("user_prompt", "p2", prompt="Fix them."),
    claude("api_request", "p2", model="claude-opus-4-8", input_tokens="3000", output_tokens="10", duration_ms="500"),
    {"event.name": "an application's own event"},
]


def request(second, stated):
    attributes = [{"key": key, "value": {"stringValue": value}} for key, value in stated.items()]
    log = {"timeUnixNano": str((1_782_900_000 + second) * 10**9), "attributes": attributes}
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": [log]}]}]}


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_each_prompt_or_conversation_is_the_item_that_convert_gives(tmp_path, transport):
    requests = [request(second, stated) for second, stated in enumerate(EVENTS)]
    (tmp_path / "logs.json").write_text(json.dumps(requests))
    expected = {item.id: item.to_dict() for item in convert(tmp_path / "logs.json")}
    tasks = {item["task_description"]: item["usage"]["input_tokens"] for item in expected.values()}
    assert tasks == {"Run the tests.": 2000, "List the files.": 1000, "Fix them.": 3000}
    with serving(tmp_path, "--idle-timeout", "0.05") as served:
        # A pause after each, so that every item is also revised.
        for body in requests:
            TRANSPORTS[transport](served, "logs", body)
            eventually(lambda: not served.metric("open_traces"))
        assert served.metric("dropped_total", reason="no_trace_id") == 1
        assert served.stop() == 0
        assert {name: item | {"revision": 1} for name, item in served.items().items()} == expected


def requests_of(case, later_by=0):
    """A case's spans and events as requests of one record each, by signal.

    With `later_by`, they are those of another prompt of the session, that many minutes later.
    """
    text = (Path(__file__).parents[2] / "cases" / "inputs" / f"{case}.jsonl").read_text("utf-8")
    if later_by:
        text = re.sub(r"17970000\d{11}", lambda time: str(int(time[0]) + later_by * 60 * 10**9), text)
        text = text.replace('"p-1"', '"p-2"').replace('"req_', '"req_2_')
    text = text.replace("ab" * 16, trace_id_for((case, later_by)))
    requests = {}
    for line, signal, (resources, scopes, records) in zip(text.splitlines(), ("traces", "logs"), NESTING, strict=True):
        (resource,) = json.loads(line)[resources]
        (scope,) = resource[scopes]
        # Spans are sent as they end.
        in_order = sorted(scope[records], key=lambda record: record.get("endTimeUnixNano", ""))
        requests[signal] = [
            (signal, {resources: [resource | {scopes: [scope | {records: [record]}]}]}) for record in in_order
        ]
    return requests


NESTING = ("resourceSpans", "scopeSpans", "spans"), ("resourceLogs", "scopeLogs", "logRecords")
WITHOUT_IDS = {"claude-logs-without-ids": 18070, "codex-logs-and-traces-no-ids": 18100}
ORDERS = {
    "logs first": lambda logs, traces: logs + traces,
    "spans first": lambda logs, traces: traces + logs,
    "in turn": lambda logs, traces: [one for pair in zip_longest(logs, traces) for one in pair if one],
}


@pytest.mark.parametrize("order", ORDERS)
def test_events_without_trace_ids_join_their_spans_as_in_convert(tmp_path, order):
    sent = []
    for case in WITHOUT_IDS:
        first, second = requests_of(case), requests_of(case, later_by=1)
        # A prompt's events may all come before the spans of the prompt before it.
        sent += ORDERS[order](first["logs"] + second["logs"], first["traces"] + second["traces"])
    (tmp_path / "sent.json").write_text(json.dumps([body for _, body in sent]))
    expected = {item.id: item.to_dict() for item in convert(tmp_path / "sent.json")}
    assert sorted(item["usage"]["input_tokens"] for item in expected.values()) == sorted([*WITHOUT_IDS.values()] * 2)
    with serving(tmp_path) as served:
        for signal, body in sent:
            next(iter(TRANSPORTS.values()))(served, signal, body)
        assert served.stop() == 0
        assert {name: item | {"revision": 1} for name, item in served.items().items()} == expected


@pytest.mark.parametrize("case", WITHOUT_IDS)
@pytest.mark.parametrize("signals", [("logs", "traces"), ("traces", "logs")])
def test_an_item_that_was_written_before_the_other_signal_came_is_revised(tmp_path, case, signals):
    with serving(tmp_path, "--idle-timeout", "0.05", "--gap-wait", "0.05") as served:
        for signal in signals:
            for request in requests_of(case)[signal]:
                next(iter(TRANSPORTS.values()))(served, *request)
            eventually(lambda: not served.metric("open_traces"))
        assert served.stop() == 0
        (item,) = served.items().values()
    assert (item["usage"]["input_tokens"], item["task_description"]) == (
        WITHOUT_IDS[case],
        "When is high tide in Brest?",
    )
    assert any("06:10" in turn["text"] for turn in item["conversation"] if turn["step_type"] == "observation")


@pytest.mark.parametrize("signals", [("logs", "traces"), ("traces", "logs")])
def test_a_restart_between_the_two_signals_counts_nothing_twice(tmp_path, signals):
    for signal in signals:
        with serving(tmp_path, "--idle-timeout", "0.05", "--gap-wait", "0.05") as served:
            for request in (request for case in WITHOUT_IDS for request in requests_of(case)[signal]):
                next(iter(TRANSPORTS.values()))(served, *request)
            eventually(lambda: not served.metric("open_traces"))
            assert served.stop() == 0
    assert sorted(item["usage"]["input_tokens"] for item in served.items().values()) == sorted(WITHOUT_IDS.values())


def codex_run(name):
    """The requests of a Codex run that differs from another only in its ids and its question."""
    text = json.dumps(requests_of("codex-logs-and-traces-no-ids"))
    text = text.replace(trace_id_for(("codex-logs-and-traces-no-ids", 0)), trace_id_for(("trace", name)))
    requests = json.loads(text.replace("019e0000-0000-7000-8000-000000000001", name).replace("Brest", name))
    return requests["logs"], requests["traces"]


PARALLEL_ORDERS = {
    "logs first": lambda logs, spans, other_logs, other_spans: logs + other_logs + spans + other_spans,
    "spans first": lambda logs, spans, other_logs, other_spans: spans + other_spans + logs + other_logs,
    "crossed": lambda logs, spans, other_logs, other_spans: spans + other_logs + other_spans + logs,
    "one log is late": lambda logs, spans, other_logs, other_spans: (
        logs[:3] + other_logs + spans + logs[3:] + other_spans
    ),
}


@pytest.mark.parametrize("order", PARALLEL_ORDERS)
def test_parallel_codex_runs_with_equal_token_counts_stay_apart(tmp_path, order):
    with serving(tmp_path) as served:
        for signal, body in PARALLEL_ORDERS[order](*codex_run("Brest"), *codex_run("Cork")):
            next(iter(TRANSPORTS.values()))(served, signal, body)
        assert served.stop() == 0
    found = {name: (item["task_description"], item["usage"]["input_tokens"]) for name, item in served.items().items()}
    assert found == {
        trace_id_for(("trace", name)): (f"When is high tide in {name}?", 18100) for name in ("Brest", "Cork")
    }


def test_a_codex_run_whose_turn_never_ends_is_joined_by_its_token_counts(tmp_path):
    logs, spans = codex_run("Cork")
    with serving(tmp_path) as served:
        for signal, body in logs + [span for span in spans if "turn.id" not in json.dumps(span)]:
            next(iter(TRANSPORTS.values()))(served, signal, body)
        assert served.stop() == 0
    assert [item["usage"]["input_tokens"] for item in served.items().values()] == [18100]
