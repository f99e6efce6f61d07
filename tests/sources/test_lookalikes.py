"""JSON that resembles a format that we read is refused by name, and is not read as that format."""

import pytest

from tests.builders import turns
from tests.sources.examples import items_of, lines, read

USER, ANSWER = {"role": "user", "content": "Weather?"}, {"role": "assistant", "content": "Rain."}
IDS, START = {"trace_id": "t", "span_id": "s"}, {"start_time": "2026-03-14T09:00:00Z"}
KINDS = [
    ("a tool's own spans", {"id": "s", "trace_id": "t", "name": "ask", "type": "llm", "input": [USER], **START}),
    ("a tool's own spans", {**IDS, "name": "ask", "start_ns": 5, "meta": {"input": {"messages": [USER]}}}),
    ("a tool's own spans", {**IDS, **START, "name": "a", "spanType": "agent_run", "attributes": {}, "output": "Rain."}),
    (
        "a tool's own spans",
        {**IDS, **START, "name": "a", "type": "a", "isEvent": False, "attributes": {}, "input": "?"},
    ),
    ("an application's log lines", {**IDS, "name": "app", "level": "INFO", "message": "Started.", "timestamp": 5}),
    ("events that name a span", {"span_id": "s", "event": "model", "timestamp": 5}),
    ("the rows of a Braintrust dataset", {"span_id": "s", "root_span_id": "s", "dataset_id": "d", "input": [USER]}),
    ("a session of Gemini CLI", {"projectHash": "p", "messages": [{"type": "user", "content": "Weather?"}]}),
    ("an Inspect AI log without samples", {"version": 2, "eval": {"task": "weather"}, "plan": {}}),
    ("an evaluation set", {"eval_set_id": "a", "eval_cases": []}),
    ("OpenHands' events", {"id": 0, "source": "user", "action": "message"}),
    ("OpenHands' events", {"id": 0, "source": "agent", "observation": "run"}),
    ("OpenHands' evaluation output", {"instance_id": "a", "test_result": {}, "history": [{"source": "user"}]}),
    ("Weave's calls", {"id": "s", "trace_id": "t", "op_name": "ask", "inputs": {"messages": [USER]}}),
    ("the OpenAI Agents SDK", {"data": [{"id": "t", "workflow_name": "w", "group_id": None}]}),
    ("the OpenAI Agents SDK", {"id": "s", "trace_id": "t", "span_data": {"input": [USER]}}),
    ("ShareGPT's chats", {"conversations": [{"from": "human", "value": "Weather?"}]}),
    ("preference pairs", {"prompt": [USER, ANSWER, USER], "chosen": "Rain.", "rejected": "Sun."}),
    ("a model's response", {"model": "m", "choices": [{"message": ANSWER}]}),
    ("a model's response", {"candidates": [], "usageMetadata": {}}),
    ("a model's response", {"output": [{"type": "reasoning"}, {"type": "message", **ANSWER}], "usage": {}}),
]


@pytest.mark.parametrize(("kind", "value"), KINDS)
def test_it_is_refused_with_what_it_seems_to_be(kind, value):
    records, [problem] = read(lines(value, value))
    assert (records, problem[: len(kind)]) == ([], kind)


def test_a_span_with_attributes_is_read_whatever_else_it_has():
    span = {**IDS, **START, "name": "ask", "span_type": "LLM", "input": "?", "attributes": {"input.value": "?"}}
    [record], problems = read(lines(span))
    assert (record.name, problems) == ("ask", [])


def test_the_response_beside_a_requests_messages_is_its_answer(tmp_path):
    response = {"choices": [{"message": ANSWER}], "usage": {"prompt_tokens": 9, "completion_tokens": 2}}
    [item] = items_of(tmp_path, {"model": "gpt-4.1-mini", "messages": [USER], "response": response})
    assert (turns(item), item.usage.input_tokens) == ([("user", "Weather?"), ("answer", "Rain.")], 9)


def test_a_root_span_is_read_although_only_its_children_have_dotted_attributes():
    root = {**IDS, **START, "name": "shop", "type": "agent", "input": "?", "attributes": {}}
    child = {**START, "span_id": "c", "name": "ask", "attributes": {"input.value": "?"}}
    records, problems = read(lines(root | {"children": [child]}))
    assert ([record.name for record in records], problems) == (["shop", "ask"], [])


@pytest.mark.parametrize(
    "roles", [("Tool_Call", "Tool_Response"), ("Action", "Observation"), ("助手", "工具"), ("", "A")]
)
def test_unknown_roles_that_are_no_names_are_not_taken_for_agents(roles):
    records, [problem] = read(lines({"messages": [USER, *({"role": role, "content": "Rain."} for role in roles)]}))
    assert (records, "message 2 has the role" in problem) == ([], True)
