import json
import shutil
import subprocess
import sys

import pytest

import otel_runtree
from tests.sources.examples import CORPUS, PAYLOAD, items_of, lines

NESTED = json.loads((CORPUS / "langsmith/nested_runs.json").read_bytes())


def flattened(run, *without):
    own = {key: value for key, value in run.items() if key not in ("child_runs", *without)}
    return [own, *(inner for child in run["child_runs"] for inner in flattened(child, *without))]


def test_nested_runs_pass_the_corpus_checks(tmp_path):
    shutil.copy(CORPUS / "langsmith/nested_runs.json", tmp_path / "runs.jsonl")
    (tmp_path / "about.json").write_text("{}")
    command = f"{sys.executable} -m otel_runtree convert {{files}}"
    score = subprocess.run(
        [sys.executable, CORPUS / "score.py", "-v", "--captures", tmp_path, command], capture_output=True
    )
    assert score.returncode == 0, score.stdout.decode()


@pytest.mark.parametrize("without", [(), ("trace_id",), ("trace_id", "dotted_order")])
def test_flat_runs_in_any_order_give_the_same_item_as_nested_ones(tmp_path, without):
    runs = flattened(NESTED, *without)[::-1]
    expected = items_of(tmp_path, NESTED)
    assert expected[0].id == NESTED["id"].replace("-", "")
    assert items_of(tmp_path, runs) == items_of(tmp_path, lines(*runs)) == expected


def test_the_potato_trace_payload_keeps_its_order_without_times(tmp_path):
    [item] = items_of(tmp_path, PAYLOAD)
    assert [(run.name, run.run_type, run.status) for run in item.run_tree if run.run_type != "llm"] == [
        ("orchestrator", "chain", "success"),
        ("researcher", "chain", "success"),
        ("notes", "retriever", "success"),
        ("search", "tool", "success"),
        ("fetch", "tool", "error"),
    ]
    assert item.task_description == "Compare train and flight fares from Paris to Berlin."
    assert [(turn.step_type, turn.text) for turn in item.conversation] == [
        ("user", item.task_description),
        ("thought", "Ask the researcher for fares."),
        ("action", 'notes(query="fares Paris-Berlin")'),
        ("observation", "[1] Night trains run three times a week."),
        ("action", 'search("train Paris Berlin", limit=3)'),
        ("observation", '{"mode": "train", "eur": 89}'),
        ("action", 'fetch("flights")'),
        ("error", "no reply in 10 s"),
        ("answer", "Take the train. Train: 89 EUR; flights unknown."),
    ]
    assert (item.usage.input_tokens, item.usage.output_tokens, item.started_at) == (21, 9, None)


def with_researcher_as(run_type):
    return {"runs": [run | {"run_type": run_type} if run["name"] == "researcher" else run for run in PAYLOAD["runs"]]}


def test_a_run_typed_as_an_agent_owns_its_calls_and_gives_its_answer(tmp_path):
    [item] = items_of(tmp_path, with_researcher_as("agent"))
    assert [agent.id for agent in item.agents] == ["orchestrator", "researcher"]
    own = [(turn.step_type, turn.text) for turn in item.conversation if turn.agent_id == "researcher"]
    assert own[-2:] == [("error", "no reply in 10 s"), ("answer", "Train: 89 EUR; flights unknown.")]
    assert (item.conversation[-1].agent_id, item.conversation[-1].step_type) == ("orchestrator", "answer")


def test_a_run_of_an_unknown_type_is_a_chain(tmp_path):
    assert items_of(tmp_path, with_researcher_as("workflow")) == items_of(tmp_path, PAYLOAD)


def test_nested_trees_may_use_the_same_ids_for_their_children(tmp_path):
    def tree(name):
        tool = {"id": "1", "name": "find", "run_type": "tool", "inputs": {"city": name}}
        return {"id": name, "name": "top", "run_type": "chain", "child_runs": [tool]}

    items = items_of(tmp_path, [tree("Oslo"), tree("Lima")])
    assert {item.conversation[0].text for item in items} == {'find(city="Oslo")', 'find(city="Lima")'}


def test_hand_written_runs_need_no_ids_or_times(tmp_path):
    tool = {"name": "add", "run_type": "tool", "inputs": {"a": 1}, "outputs": {"output": "2"}}
    top = {"name": "sums", "run_type": "chain", "inputs": {"input": "Add one."}, "child_runs": [tool, tool]}
    [item] = items_of(tmp_path, top)
    assert [turn.text for turn in item.conversation] == ["Add one.", "add(a=1)", "2", "add(a=1)", "2"]
    assert item.complete


def test_totals_on_a_chain_are_not_counted_again(tmp_path):
    counts = {"prompt_tokens": 5, "completion_tokens": 2, "total_cost": "0.25"}
    call = {"name": "m", "run_type": "llm", "outputs": {"output": "hi"}, **counts}
    [item] = items_of(tmp_path, {"name": "top", "run_type": "chain", "child_runs": [call], **counts})
    assert (item.usage.input_tokens, item.usage.output_tokens, item.usage.cost_usd) == (5, 2, 0.25)


def test_a_run_that_is_still_going_is_incomplete(tmp_path):
    run = {"id": "r", "name": "slow", "run_type": "tool", "start_time": "2027-01-01T00:00:00", "status": "pending"}
    [item] = items_of(tmp_path, run)
    assert (item.complete, item.run_tree[-1].status) == (False, None)


def test_runs_that_name_each_other_as_parents_make_one_item(tmp_path):
    links = [("leaf", "a"), ("a", "b"), ("b", "a")]
    runs = [{"id": own, "parent_run_id": parent, "name": own, "run_type": "tool"} for own, parent in links]
    [item] = items_of(tmp_path, runs)
    assert {run.name for run in item.run_tree} >= {"leaf", "a", "b"}


def test_a_post_and_its_patch_on_lines_of_their_own_are_one_run(tmp_path):
    run = {"id": "019c5e97-f228-7e20-93ef-61ee3479e880", "trace_id": "019c5e97-f228-7e20-93ef-61ee3479e880"}
    post = {"name": "chat", "run_type": "llm", "start_time": "2026-02-14T10:00:00", "inputs": {"prompt": "Hello"}}
    patch = {"end_time": "2026-02-14T10:00:01", "outputs": {"text": "Good morning"}}
    rows = [run | {"operation": "post"} | post, run | {"operation": "patch"} | patch]
    (path := tmp_path / "runs.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (item,) = otel_runtree.convert(path)
    assert [turn.text for turn in item.conversation] == ["Hello", "Good morning"]


@pytest.mark.parametrize("without", [("dotted_order",), ("dotted_order", "trace_id"), ("parent_run_ids",)])
def test_a_run_may_name_all_its_ancestors_in_place_of_its_parent(tmp_path, without):
    runs, ancestors = flattened(NESTED), {None: []}
    for run in runs:
        run["parent_run_ids"] = ancestors[run.pop("parent_run_id", None)]
        ancestors[run["id"]] = [*run["parent_run_ids"], run["id"]]
    flat = [{key: value for key, value in run.items() if key not in without} for run in runs]
    assert items_of(tmp_path, {"items": flat[::-1]}) == items_of(tmp_path, NESTED)


def test_the_present_api_has_metadata_and_token_details_at_the_top(tmp_path):
    run = {
        "id": "a",
        "run_type": "LLM",
        "start_time": "2026-03-14T09:00:00Z",
        "inputs": {"messages": [{"role": "user", "content": "Weather?"}]},
        "outputs": {"role": "assistant", "content": "Rain."},
        "metadata": {"ls_model_name": "gpt-4.1-mini"},
        "thread_id": "chat-1",
        "latency_seconds": 2,
        "prompt_tokens": 100,
        "prompt_token_details": {"raw": {"cache_read": 40}},
    }
    [item] = items_of(tmp_path, run)
    assert (item.session_id, item.duration_ms, item.usage.cache_read_tokens) == ("chat-1", 2000, 40)
    assert item.usage.cost_usd > 0


def test_a_patch_without_an_id_finds_its_post_by_dotted_order(tmp_path):
    place = {"trace_id": "a", "dotted_order": "20260314T090000000001Za"}
    post = {"id": "a", "run_type": "llm", "start_time": 1790000000, "inputs": {"prompt": "Weather?"}, **place}
    patch = {"end_time": 1790000002, "outputs": {"role": "assistant", "content": "Rain."}, **place}
    [item] = items_of(tmp_path, {"post": [post], "patch": [patch]})
    assert [turn.text for turn in item.conversation] == ["Weather?", "Rain."]
