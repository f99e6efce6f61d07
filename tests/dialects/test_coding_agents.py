"""Claude Code's and Codex's own OTLP, in their documented schemas."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import otel_runtree
from otel_runtree.model.settings import resolve
from otel_runtree.model.span import Trace
from otel_runtree.otlp import otlp_json
from otel_runtree.pipeline.build import ItemBuilder, ItemSettings, Skipped
from tests.transcript_lines import turns

TRACE, SECOND = "ab" * 16, 10**9
START = 1_782_900_000 * SECOND


def attributes(stated):
    kinds = {bool: "boolValue", int: "intValue", float: "doubleValue", str: "stringValue"}
    return [{"key": key, "value": {kinds[type(value)]: value}} for key, value in stated.items()]


def span(number, parent, name, start, end, stated=(), events=()):
    return {
        "traceId": TRACE,
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": name,
        "startTimeUnixNano": START + start * SECOND,
        "endTimeUnixNano": START + end * SECOND,
        "attributes": attributes(dict(stated)),
        "events": list(events),
    }


def log(at, stated, within=None, body=""):
    context = {"traceId": TRACE, "spanId": f"{within:016x}"} if within else {}
    record = {"timeUnixNano": START + at * SECOND, "body": {"stringValue": body}, "attributes": attributes(stated)}
    return record | context


def event(at, name, stated):
    return {"timeUnixNano": START + at * SECOND, "name": name, "attributes": attributes(stated)}


@pytest.fixture
def convert(tmp_path):
    def items(spans=(), logs=(), scope="", **settings):
        requests = [
            {"resourceSpans": [{"scopeSpans": [{"scope": {"name": scope}, "spans": list(spans)}]}]},
            {"resourceLogs": [{"scopeLogs": [{"scope": {"name": scope}, "logRecords": list(logs)}]}]},
        ]
        (tmp_path / "otlp.jsonl").write_text("\n".join(map(json.dumps, requests)))
        return list(otel_runtree.convert(tmp_path / "otlp.jsonl", **settings))

    return items


def parents(item):
    return {run.id: run.parent_id for run in item.run_tree}


def claude_span(number, parent, kind, start, end, events=(), **stated):
    return span(
        number, parent, f"claude_code.{kind}", start, end, {"span.type": kind, "session.id": "s"} | stated, events
    )


def claude_log(at, name, within=None, prompt_id="p1", **stated):
    about = {"event.name": name, "session.id": "s", "prompt.id": prompt_id}
    return log(at, about | stated, within, f"claude_code.{name}")


def request(request_id, **more):
    counts = {"input_tokens": 2000, "output_tokens": 10, "cache_read_tokens": 1000, "cache_creation_tokens": 0}
    return {"model": "claude-opus-4-8", "request_id": request_id, "query_source": "repl_main_thread"} | counts | more


def claude_events(within=None):
    failed = {"tool_name": "Bash", "tool_use_id": "t1", "success": "false", "error": "exit 1", "duration_ms": "1000"}
    return [
        claude_log(0, "user_prompt", within, prompt="Run the tests."),
        claude_log(2, "api_request", within, duration_ms=1000, cost_usd=0.5, **request("r1")),
        claude_log(4, "tool_result", within, tool_input='{"command": "pytest"}', **failed),
        claude_log(6, "api_request", within, duration_ms=1000, cost_usd=0.25, **request("r2")),
        claude_log(6, "assistant_response", within, request_id="r2", response="They fail."),
    ]


CLAUDE_SPANS = [
    claude_span(1, None, "interaction", 0, 7, user_prompt="Run the tests."),
    claude_span(2, 1, "llm_request", 1, 2, **request("r1")),
    claude_span(3, 1, "tool", 3, 4, tool_name="Bash", tool_use_id="t1", full_command="pytest"),
    claude_span(4, 3, "tool.blocked_on_user", 3, 3, decision="accept"),
    claude_span(5, 3, "tool.execution", 3, 4, tool_use_id="t1", success=False, error="exit 1"),
    claude_span(6, 1, "llm_request", 5, 6, **request("r2")),
]
CLAUDE_TURNS = [("user", "Run the tests."), ("action", 'Bash(command="pytest")'), ("error", "exit 1")]
CLAUDE_TREE = {"run-claude-code": None} | dict.fromkeys(("run-llm-1", "run-Bash-1", "run-llm-2"), "run-claude-code")


@pytest.mark.parametrize(("spans", "within"), [((), None), (CLAUDE_SPANS, 1)], ids=["events alone", "with spans"])
def test_claude_codes_events_give_words_and_cost_once(convert, spans, within):
    (item,) = convert(spans, claude_events(within))
    assert turns(item) == [*CLAUDE_TURNS, ("answer", "They fail.")]
    assert parents(item) == CLAUDE_TREE
    assert (item.usage.input_tokens, item.usage.cost_usd, item.session_id, item.complete) == (6000, 0.75, "s", True)


def test_claude_codes_spans_alone_are_priced_with_the_cache_added_to_the_input(convert):
    (item,) = convert(CLAUDE_SPANS)
    assert (turns(item), parents(item)) == (CLAUDE_TURNS, CLAUDE_TREE)
    assert (item.usage.input_tokens, item.usage.cost_usd) == (6000, 0.0215)


def test_the_order_and_repeats_of_events_do_not_matter(convert):
    mixed = random.Random(1).sample(claude_events() * 2, 10)
    assert convert(logs=mixed)[0].to_json() == convert(logs=claude_events())[0].to_json()


def test_a_sub_agent_is_the_run_of_the_tool_that_started_it(convert):
    output = event(5, "tool.output", {"content": "import os"})
    (item,) = convert(
        [
            claude_span(1, None, "interaction", 0, 9, user_prompt="Look around."),
            claude_span(2, 1, "tool", 1, 8, tool_name="Agent", subagent_type="Explore"),
            claude_span(3, 2, "tool.execution", 1, 8, success=True),
            claude_span(4, 3, "llm_request", 2, 3, agent_id="a", **request("r1")),
            claude_span(5, 3, "tool", 4, 5, [output], agent_id="a", tool_name="Read", file_path="a.py"),
            claude_span(6, 3, "llm_request", 6, 7, agent_id="a", **request("r2")),
        ]
    )
    assert parents(item)["run-Read-1"] == "run-Explore"
    assert turns(item)[2:] == [("action", 'Read(file_path="a.py")'), ("observation", "import os")]


def test_without_spans_a_sub_agents_calls_are_found_by_their_source(convert):
    started = {"tool_name": "Agent", "tool_input": '{"subagent_type": "Explore"}', "success": "true"}
    (item,) = convert(
        logs=[
            claude_log(1, "api_request", **request("r1")),
            claude_log(4, "api_request", **request("r2", query_source="agent:builtin:Explore")),
            claude_log(5, "tool_result", duration_ms=3000, **started),
        ]
    )
    assert [run.id for run in item.run_tree] == ["run-claude-code", "run-llm-1", "run-Explore", "run-llm-2"]


def test_a_rejected_call_and_a_failed_request_are_errors(convert):
    rejected = claude_log(1, "tool_decision", tool_name="Edit", decision="reject")
    (item,) = convert(logs=[rejected, claude_log(2, "api_error", model="claude-opus-4-8", error="Overloaded")])
    assert turns(item) == [("action", "Edit()"), ("error", "The call was rejected."), ("error", "Overloaded")]


def test_each_prompt_is_an_item_and_a_session_joins_them(convert):
    later = [claude_log(8, "user_prompt", None, "p2", prompt="Fix them."), claude_log(9, "api_request", None, "p2")]
    assert len(convert(logs=claude_events() + later)) == 2
    (item,) = convert(logs=claude_events() + later, by="session")
    assert [text for kind, text in turns(item) if kind == "user"] == ["Run the tests.", "Fix them."]


def test_withheld_content_names_the_switch(convert):
    (item,) = convert(
        scope="com.anthropic.claude_code.events",
        logs=[claude_log(0, "user_prompt", prompt="<REDACTED>"), claude_log(1, "api_request", **request("r"))],
    )
    assert "OTEL_LOG_USER_PROMPTS" in item.warnings[0].message


def codex(name, **stated):
    return {"event.name": f"codex.{name}", "conversation.id": "c1", "model": "gpt-5.4"} | stated


COMPLETED = codex("sse_event", input_token_count="1000", output_token_count="20", cached_token_count=400)
SHELL = codex("tool_result", tool_name="shell", call_id="k", duration_ms="500", success="true")
USAGE = {"gen_ai.usage.input_tokens": 1000, "gen_ai.usage.output_tokens": 20, "codex.usage.total_tokens": 1020}


def codex_events(within=None):
    return [
        log(0, codex("user_prompt", prompt="List the files."), within),
        log(1, codex("api_request", duration_ms="300"), within),
        log(2, codex("sse_event", **{"event.kind": "response.output_text.delta"}), within),
        log(3, COMPLETED, within),
        log(5, SHELL | {"arguments": '{"cmd": "ls"}', "output": "a.py"}, within),
    ]


CODEX_SPANS = [
    span(1, None, "session_task.turn", 0, 6, {"codex.turn.token_usage.input_tokens": 1000, "model": "gpt-5.4"}),
    span(2, 1, "stream_request", 1, 3, events=[event(3, "event otel/src/events.rs:9", COMPLETED)]),
    span(3, 2, "completed", 2, 3, USAGE),
    span(4, 1, "dispatch_tool_call", 4, 5, {"tool_name": "shell"}, [event(5, "event otel/src/events.rs:7", SHELL)]),
]


@pytest.mark.parametrize(("spans", "within"), [((), None), (CODEX_SPANS, 1)], ids=["events alone", "with spans"])
def test_codexs_events_give_its_prompt_calls_and_usage_once(convert, spans, within):
    (item,) = convert(spans, codex_events(within), "codex_cli_rs")
    assert turns(item) == [("user", "List the files."), ("action", 'shell(cmd="ls")'), ("observation", "a.py")]
    assert parents(item) == {"run-codex": None, "run-llm-1": "run-codex", "run-shell-1": "run-codex"}
    assert (item.usage.input_tokens, item.usage.cost_usd, item.session_id) == (1000, 0.0019, "c1")


def test_a_usage_span_gets_its_session_and_model_from_the_traces_events(convert):
    (item,) = convert(CODEX_SPANS, scope="codex_cli_rs", by="session")
    assert (item.session_id, item.usage.input_tokens, item.usage.cost_usd) == ("c1", 1000, 0.0019)


def test_a_turns_total_counts_when_no_call_has_usage(convert):
    (item,) = convert(CODEX_SPANS[:1], scope="codex_cli_rs")
    assert (item.agent_name, item.usage.input_tokens, item.usage.cost_usd) == ("codex", 1000, 0.0025)


@given(st.sampled_from([(CLAUDE_SPANS, claude_events(1)), (CODEX_SPANS, codex_events(1))]), st.data())
def test_missing_records_and_wrong_types_still_give_an_item_or_none(recorded, data):
    spans, logs = recorded
    records = [
        *otlp_json.decode_traces(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode()).records,
        *otlp_json.decode_logs(json.dumps({"resourceLogs": [{"scopeLogs": [{"logRecords": logs}]}]}).encode()).records,
    ]
    records = data.draw(st.lists(st.sampled_from(records), min_size=1, max_size=12))
    for record in records:
        wrong = st.sampled_from([None, -1, 1e300, "", "\ud83d", b"x", [1], {"a": []}])
        record.attributes |= data.draw(
            st.dictionaries(st.sampled_from([*record.attributes, "model"]), wrong, max_size=2)
        )
    built = ItemBuilder(resolve(ItemSettings, {}), with_spans=True).build(Trace(TRACE, records))
    assert isinstance(built, Skipped) or json.loads(built.item.to_json())["run_tree"]


def test_a_prompt_whose_last_request_failed_has_failed_unless_it_recovered(convert):
    asked, refused = claude_log(0, "user_prompt", prompt="Go."), claude_log(1, "api_error", error="Overloaded")
    assert convert(logs=[asked, refused])[0].status == "error"
    assert convert(logs=[asked, refused, claude_log(2, "api_request", **request("r2"))])[0].status == "success"
    assert convert(logs=[log(1, codex("api_request", **{"error.message": "Overloaded"}))])[0].status == "error"
