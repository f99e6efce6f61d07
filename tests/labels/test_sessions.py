"""Traces and sessions see each other's labels."""

import json
import shutil

import pytest
from msgspec.structs import replace

import otel_runtree
from otel_runtree.labels.store import Answer
from tests.builders import CORPUS, assistant, user, valid
from tests.labels.chats import chosen, counted, judge, message, store, trace_id, write_spans
from tests.labels.stores import command, labels, rows, save_answers

BY_SESSION = "--by", "session"
ONE, TWO, THREE = map(trace_id, (1, 2, 3))


def chat():
    history = [user("Hello"), assistant("Hello.")]
    return message(1, "Hello", "Hello."), message(2, "Refund A.", "Done.", history=history, orders="A")


@pytest.fixture(params=["items", "spans"])
def runs(request, tmp_path):
    traces = *chat(), message(3, "Hi", "Hi.", session="s2")
    store(tmp_path / "runs", *traces) if request.param == "items" else write_spans(tmp_path / "runs/t.jsonl", *traces)
    return tmp_path / "runs"


def verdicts(folder, *values, name="gpt"):
    judge(folder, name, *({"item_id": trace_id(at), "verdict": value} for at, value in enumerate(values, 1) if value))


@pytest.mark.parametrize(
    ("values", "condition", "sessions"),
    [
        ((None, "failure"), "IS NOT 'failure'", ["s2"]),
        (("success", "failure"), "= 'failure'", ["s1"]),
        (("success", None), "= 'success'", []),
        (("success", "partial"), "= 'success'", []),
        (("success", "partial"), "IS NOT 'partial'", ["s2"]),
        (("success", "partial"), "IN ('success', 'partial')", ["s1"]),
        (("success", "success"), "= 'success'", ["s1"]),
    ],
)
def test_a_session_is_judged_by_all_of_its_traces(runs, values, condition, sessions):
    verdicts(runs, *values)
    assert chosen(runs, f"judge('verdict') {condition}", *BY_SESSION) == sessions


def test_a_sessions_labels_are_on_its_traces_and_count_once(runs):
    session = next(otel_runtree.load(runs, by="session"))
    [action] = [turn.turn_id for turn in session.conversation if turn.step_type == "action"]
    save_answers(runs, "ann", session, [Answer("verdict", "success"), Answer("step_errors", ["unsafe"], action)])
    assert chosen(runs, "label('verdict') = 'success'") == [ONE, TWO]
    assert chosen(runs, "votes('step_errors', 'unsafe')") == [TWO]
    assert counted(runs) == counted(runs, *BY_SESSION) == {"step_errors": {"unsafe": 1}, "verdict": {"success": 1}}
    assert json.loads(command("select", runs).stdout)["id"] == THREE
    assert rows(labels(runs), "item_id", "trace_id", "missing")[1] == ("s1", TWO, None)


@pytest.mark.parametrize(("on_session", "on_trace"), [("partial", "success"), ("success", "partial")])
def test_an_answer_on_a_trace_and_one_on_its_session_both_count(runs, on_session, on_trace):
    judge(runs, "gpt", {"item_id": "s1", "verdict": on_session}, {"item_id": TWO, "verdict": on_trace})
    assert chosen(runs, f"judge('verdict') = '{on_session}'") == [ONE]
    assert chosen(runs, "judge('verdict') = 'success'", *BY_SESSION) == []
    assert chosen(runs, "judge('verdict') IN ('success', 'partial')", *BY_SESSION) == ["s1"]


def test_a_yes_to_a_fault_on_one_trace_finds_its_session(runs):
    judge(runs, "gpt", {"item_id": TWO, "scheme": "toxic", "value": "yes"})
    assert chosen(runs, "judge('toxic') = 'yes'", *BY_SESSION) == ["s1"]


def test_a_session_is_left_for_people_until_each_trace_is_labelled(runs):
    first, second, _ = otel_runtree.load(runs)
    for item, left in (first, 2), (second, 1):
        save_answers(runs, "ann", item, [Answer("verdict", "success")])
        assert len(command("select", runs, *BY_SESSION).stdout.splitlines()) == left
    assert counted(runs, *BY_SESSION) == {"verdict": {"success": 2}}


def test_a_traces_labels_are_found_in_a_folder_that_has_only_its_session(tmp_path):
    traces = chat()
    save_answers(tmp_path, "ann", store(tmp_path / "old", *traces)[TWO], [Answer("verdict", "failure")])
    store(runs := tmp_path / "runs", *traces, by="session")
    shutil.move(tmp_path / ".labels", runs)
    assert rows(labels(runs), "missing", "stale", "trace_id") == [(None, False, TWO)]
    assert chosen(runs, "label('verdict') = 'failure'") == ["s1"]


@pytest.mark.parametrize("name", ["approval-langchain-langfuse", "back-office-router-langgraph-openinference"])
def test_labels_hold_in_both_shapes_where_a_call_and_its_result_are_in_different_traces(tmp_path, name):
    (runs := tmp_path / "runs").mkdir()
    shutil.copy(CORPUS / "catalogue" / name / "traces.jsonl", runs)
    traces, [session] = list(otel_runtree.load(runs)), otel_runtree.load(runs, by="session")
    judge(runs, "gpt", *({"item_id": item.id, "verdict": "success"} for item in traces))
    save_answers(runs, "ann", session, [Answer("verdict", "success")])
    both = "--where", "judge('verdict') = 'success' AND label('verdict') = 'success'"
    assert counted(runs, *both) == counted(runs, *both, *BY_SESSION) != {}
    assert {stale for [stale] in rows(labels(runs), "stale")} == {False}


@pytest.mark.parametrize("from_items", [True, False])
def test_versions_that_reuse_a_session_id_are_sessions_of_their_own(tmp_path, from_items):
    parts = [("shop", "1"), ("search", "7"), ("shop", "2"), ("shop", None), ("shop", "1")]
    traces = [message(at, f"Q{at}", "A", service=name, version=version) for at, (name, version) in enumerate(parts, 1)]
    store(runs := tmp_path / "runs", *traces)
    sessions = otel_runtree.load(runs if from_items else tmp_path / "spans.jsonl", by="session")
    assert {item.id: (item.version, [turn.text for turn in item.conversation[::2]]) for item in sessions} == {
        "s1": ("1", ["Q1", "Q2", "Q5"]),
        "s1@2": ("2", ["Q3", "Q4"]),
    }


def test_a_later_versions_session_keeps_its_labels_when_the_earlier_is_deleted(tmp_path):
    store(runs := tmp_path / "runs", message(1, "Q", "Old", version="1"), message(2, "Q", "New", version="app@2"))
    judge(runs, "gpt", {"item_id": "s1@app@2", "verdict": "success"})
    assert chosen(runs, "judge('verdict') = 'success'") == [TWO]
    (runs / f"{ONE}.json").unlink()
    assert chosen(runs, "judge('verdict') = 'success'", *BY_SESSION) == ["s1"]
    assert rows(labels(runs), "missing", "stale") == [(None, False)]


def test_traces_that_use_the_same_span_ids_give_a_session_distinct_turn_ids(tmp_path):
    first, second = message(1, "Hi", "Hello."), message(2, "Bye", "Goodbye.")
    second = [
        replace(new, span_id=old.span_id, parent_id=old.parent_id) for old, new in zip(first, second, strict=True)
    ]
    assert len(valid(store(tmp_path / "runs", first, second, by="session")["s1"]).conversation) == 4
