"""Claude Code and Codex send log events with no trace id while their tracing is off."""

import json

import pytest

from otel_runtree import convert
from tests.drivers.live.agents import eventually
from tests.drivers.sidecar.running import TRANSPORTS, serving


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
