"""Formats that record a conversation and no spans: chat logs and ATIF. Also LangSmith's bodies, and MLflow's traces."""

import pytest

from otel_runtree import ConvertError, convert
from tests.sources.examples import items_of, lines

USER, ANSWER = {"role": "user", "content": "Weather?"}, {"role": "assistant", "content": "Rain."}
TURNS = [("user", "Weather?"), ("action", 'look(city="Oslo")'), ("observation", "wet"), ("answer", "Rain.")]
FUNCTION = {"name": "look", "arguments": '{"city": "Oslo"}'}


def said(item):
    return [(turn.step_type, turn.text) for turn in item.conversation]


@pytest.mark.parametrize(
    "middle",
    [
        [
            {"role": "assistant", "content": None, "tool_calls": [{"id": "c", "function": FUNCTION}]},
            {"role": "tool", "tool_call_id": "c", "content": "wet"},
        ],
        [
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "c", "name": "look", "input": {"city": "Oslo"}}],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "wet"}]},
        ],
        [
            {"type": "function_call", "call_id": "c", **FUNCTION},
            {"type": "function_call_output", "call_id": "c", "output": "wet"},
        ],
    ],
    ids=["openai", "anthropic", "responses"],
)
def test_a_chat_keeps_its_turns_and_its_other_keys(tmp_path, middle):
    [item] = items_of(tmp_path, {"id": 7, "messages": [USER, *middle, ANSWER], "reward": 0.0, "meta": {"a": [1]}})
    assert said(item) == TURNS
    assert item.attributes == {"id": 7, "reward": 0.0, "meta": {"a": [1]}}
    assert (item.started_at, item.duration_ms, item.warnings) == (None, None, [])


def test_equal_lines_stay_apart_and_a_new_score_keeps_the_id(tmp_path):
    assert len(items_of(tmp_path, lines([USER, ANSWER], [USER, ANSWER]))) == 2
    first, second = (items_of(tmp_path, {"id": "a", "messages": [USER, ANSWER], "reward": n})[0] for n in (0, 1))
    assert first.id == second.id


def test_chats_keep_the_order_of_the_file(tmp_path):
    items = items_of(tmp_path, lines(*({"id": number, "messages": [USER, ANSWER]} for number in range(8))))
    assert [item.attributes["id"] for item in items] == list(range(8))


def test_an_unknown_role_is_not_taken_for_the_user(tmp_path):
    with pytest.raises(ConvertError, match='message 2 has the role "clerk"'):
        items_of(tmp_path, {"messages": [USER, {"role": "clerk", "content": "Rain."}]})


def test_a_trajectory_pairs_results_without_ids_and_says_what_is_in_another_file(tmp_path):
    call = {"tool_call_id": "c", "function_name": "look", "arguments": {"city": "Oslo"}}
    result = {"content": "wet", "subagent_trajectory_ref": [{"trajectory_path": "sub.json"}]}
    steps = [
        {"source": "user", "message": [{"type": "text", "text": "Weather?"}]},
        {"source": "agent", "message": "", "tool_calls": [call], "observation": {"results": [result]}},
        {"source": "agent", "message": "Rain."},
    ]
    totals = {"total_prompt_tokens": 90}
    [item] = items_of(tmp_path, {"agent": {"name": "clerk"}, "steps": steps, "final_metrics": totals})
    assert (said(item), item.usage.input_tokens) == (TURNS, 90)
    assert "subagent_elsewhere" in [warning.code for warning in item.warnings]


def test_a_patch_finds_its_post_in_another_file(tmp_path):
    post = {"id": "r", "name": "chat", "run_type": "llm", "start_time": "2026-09-21", "inputs": {"messages": [USER]}}
    patch = {"id": "r", "end_time": "2026-09-22", "inputs": {}, "outputs": {"choices": [{"message": ANSWER}]}}
    (tmp_path / "1.json").write_bytes(lines({"patch": [patch]}))
    with pytest.raises(ConvertError, match="no `post`"):
        list(convert(tmp_path))
    (tmp_path / "2.json").write_bytes(lines({"post": [post]}))
    assert [said(item) for item in convert(tmp_path)] == [[TURNS[0], TURNS[-1]]]


def test_an_mlflow_trace_keeps_its_session_and_feedback(tmp_path):
    stored = {"mlflow.spanType": '"AGENT"', "mlflow.spanInputs": '"Weather?"', "mlflow.spanOutputs": '"Rain."'}
    span = {"trace_id": "5a", "span_id": "a1", "name": "clerk", "start_time": 1, "end_time": 2, "attributes": stored}
    feedback = {"assessment_name": "right", "feedback": {"value": "yes"}}
    info = {"trace_metadata": {"mlflow.trace.session": "s1"}, "assessments": [feedback, feedback | {"valid": False}]}
    [item] = items_of(tmp_path, {"info": info, "data": {"spans": [span]}})
    assert (said(item), item.session_id) == ([TURNS[0], TURNS[-1]], "s1")
    assert [(score.name, score.label) for score in item.scores] == [("right", "yes")]


@pytest.mark.parametrize(
    "others",
    [
        {"items": ["sku-1"], "data": []},
        {"run_type": "eval"},
        {"trace_id": "t", "body": "x"},
        {"annotator": "ann", "item_id": 3},
        {"name": "n", "value": 1, "source": "web", "trace_id": "t"},
        {"id": 1, "timestamp": "2026-01-01T00:00:00Z", "project_id": "p"},
    ],
)
def test_a_chat_is_a_chat_whatever_its_other_keys_are_called(tmp_path, others):
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    [item] = items_of(tmp_path, lines({"messages": chat} | others))
    assert (item.messages(), item.attributes) == (chat, others)


@pytest.mark.parametrize("key", ["history", "traj", "dialogue"])
def test_a_conversation_is_found_under_any_key(tmp_path, key):
    [item] = items_of(tmp_path, {key: [USER, ANSWER], "reward": 1, "tags": [{"type": "a"}]})
    assert said(item) == [("user", "Weather?"), ("answer", "Rain.")]
    assert item.attributes == {"reward": 1, "tags": [{"type": "a"}]}


@pytest.mark.parametrize(
    "value",
    [
        {"members": [{"role": "user", "name": "Ada"}, {"role": "assistant", "name": "Bo"}]},
        {"prompt": [{"role": "system", "content": "Be brief."}, USER]},
        {"chosen": [USER, ANSWER], "rejected": [USER, ANSWER | {"content": "Sun."}]},
        {"history": [USER, ANSWER, USER], "output": "Still rain."},
        {"id": "case-1", "input": [USER, ANSWER, USER]},
    ],
)
def test_a_list_that_may_not_be_the_conversation_is_refused(tmp_path, value):
    with pytest.raises(ConvertError, match="it looks like"):
        items_of(tmp_path, value)


@pytest.mark.parametrize(
    "chat",
    [
        {"history": [USER, {"role": "Planner (to Scout)", "content": "Look out."}, ANSWER | {"role": "Scout"}]},
        {
            "question": "Weather?",
            "system_prompt": {"Planner": "You plan."},
            "history": [
                {"role": "assistant", "name": "Planner", "content": "Look out."},
                {"role": "user", "name": "Scout", "content": "Rain."},
            ],
        },
    ],
    ids=["names as roles", "one agent's view"],
)
def test_each_message_of_a_group_chat_is_its_own_agents(tmp_path, chat):
    [item] = items_of(tmp_path, chat)
    assert [(turn.agent_id, turn.text) for turn in item.conversation[1:]] == [
        ("Planner", "Look out."),
        ("Scout", "Rain."),
    ]
    assert said(item)[0] == ("user", "Weather?")


def test_swe_agents_commands_are_calls_and_its_totals_are_the_items(tmp_path):
    history = [
        {"role": "user", "content": "An example.", "is_demo": True},
        USER,
        {"role": "assistant", "content": "I will look.\n```\nls\n```", "thought": "I will look.", "action": "ls\n"},
        {"role": "user", "content": "rain.txt"},
        {"role": "assistant", "content": "```\nsubmit\n```", "thought": "", "action": "submit"},
    ]
    raw = {
        "history": [message | {"agent": "main"} for message in history],
        "trajectory": [{"action": "ls\n", "observation": "rain.txt"}, {"action": "submit", "observation": "A diff."}],
        "info": {"model_stats": {"tokens_sent": 900, "tokens_received": 30, "instance_cost": 0.5}},
    }
    (tmp_path / "run.traj").write_bytes(lines(raw))
    [item] = convert(tmp_path)
    assert said(item) == [
        ("system", "An example."),
        ("user", "Weather?"),
        ("thought", "I will look."),
        ("action", 'bash(command="ls")'),
        ("observation", "rain.txt"),
        ("action", 'bash(command="submit")'),
        ("observation", "A diff."),
    ]
    assert (item.usage.input_tokens, item.usage.output_tokens, item.usage.cost_usd) == (900, 30, 0.5)
    assert sum(run.run_type == "llm" for run in item.run_tree) == 2
