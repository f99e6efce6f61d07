"""Real frameworks' recordings: of the known scenario, and of what it lacks."""

import json
from collections import defaultdict
from importlib import import_module

import pytest

import otel_runtree
from tests.builders import CORPUS, captures, codes, outline, run_of, totals, turns, valid
from tests.corpus import score
from tests.corpus.catalogue import score as catalogue
from tests.slow import mostly_slow

desk = import_module("tests.corpus.support-desk.score")
DESK_CAPTURES = sorted(about.parent for about in CORPUS.glob("support-desk/*/about.json"))
CATALOGUE = sorted(about.parent for about in CORPUS.glob("catalogue/*/about.json"))


def items_of(folder, **settings):
    return [valid(item) for item in otel_runtree.convert(*sorted(folder.glob("*.jsonl")), **settings)]


def situation(name, **settings):
    return items_of(CORPUS / "situations" / name, **settings)


def spoken(item):
    return [(kind, text) for kind, text in turns(item) if kind != "system"]


@pytest.mark.parametrize("capture", captures(), ids=lambda path: path.name)
def test_capture_passes_every_check(capture):
    about = json.loads((capture / "about.json").read_text("utf-8"))
    raw = "".join(file.read_text("utf-8") for file in capture.glob("*.jsonl"))
    scored = score.Result([item.to_dict() for item in items_of(capture)], raw, about.get("cached_counts", True))
    checks = [check for check in score.CHECKS if check.__name__ not in about.get("skip", {})]
    assert [fault for check in checks for fault in check(scored)] == []


@pytest.mark.parametrize("capture", DESK_CAPTURES, ids=lambda path: path.name)
def test_support_desk_capture_passes_every_check(capture):
    about = json.loads((capture / "about.json").read_text("utf-8"))
    scored = desk.Result([item.to_dict() for item in items_of(capture)], about)
    checks = [check for check in desk.CHECKS if check.__name__ not in about.get("skip", {})]
    assert [fault for check in checks for fault in check(scored)] == []


@pytest.mark.parametrize("recording", CATALOGUE, ids=lambda path: path.name)
def test_a_recorded_situation_has_its_right_answer(recording):
    about = json.loads((recording / "about.json").read_text("utf-8"))
    scored = catalogue.Result([item.to_dict() for item in items_of(recording)], about)
    checks = [check for check in catalogue.CHECKS if check.__name__ not in about.get("skip", {})]
    assert [fault for check in checks for fault in check(scored)] == []


def test_the_catalogue_has_each_situation_on_two_frameworks():
    frameworks = defaultdict(set)
    for recording in CATALOGUE:
        about = json.loads((recording / "about.json").read_text("utf-8"))
        for name in about["situations"]:
            frameworks[name].add(about["framework"])
    assert len(frameworks) >= 20
    assert [name for name, recorded_on in frameworks.items() if len(recorded_on) < 2] == []


@pytest.mark.parametrize("capture", mostly_slow(captures()), ids=lambda path: path.name)
def test_detail_changes_the_tree_and_nothing_else(capture):
    (calls,), (agents,), (spans,) = (items_of(capture, detail=detail) for detail in ("calls", "agents", "spans"))
    for other in (agents, spans):
        assert [(turn.turn_id, turn.text) for turn in other.conversation] == [
            (turn.turn_id, turn.text) for turn in calls.conversation
        ]
        assert other.usage == calls.usage
    assert not any(run.run_type == "llm" for run in agents.run_tree)
    said = [turn for turn in agents.conversation if turn.step_type in ("thought", "answer")]
    assert {turn.run_id for turn in said if turn.agent_id == "researcher"} == {"run-researcher"}


@pytest.mark.parametrize(
    "name", ["handoff-openinference", "handoff-openllmetry", "handoff-logfire", "google-adk-transfer"]
)
def test_a_handoff_is_one_action_and_repeats_no_history(name):
    (item,) = situation(name)
    assert [kind for kind, _ in spoken(item)] == [
        "user",
        "thought",
        "action",
        "thought",
        "action",
        "observation",
        "answer",
    ]
    handoff = next(turn for turn in item.conversation if turn.addressee)
    assert (handoff.addressee, handoff.run_id) == ("cashier", "run-cashier")
    assert item.conversation[-1].agent_id == "cashier" != handoff.agent_id


@pytest.mark.parametrize("way", ["langfuse", "langsmith", "openinference", "openllmetry"])
def test_a_graph_keeps_the_applications_nodes_and_shows_its_retrieval(way):
    (item,) = situation(f"langgraph-rag-{way}")
    question = "How long do I have to send something back?"
    assert outline(item)[1:] == [" tidy_question", " look_up", "  VectorStoreRetriever-1", " write_answer", "  llm-1"]
    assert spoken(item) == [
        ("user", question),
        ("action", f'VectorStoreRetriever(query="{question}")'),
        (
            "observation",
            "[1] Returns are free within 30 days of delivery.\n\n[2] Parcels leave the warehouse on weekdays.",
        ),
        ("answer", "Returns are free for thirty days."),
    ]


def test_a_query_engine_has_one_retriever_one_model_call_and_the_bare_question():
    (item,) = situation("llama-index-rag")
    assert [run.run_type for run in item.run_tree] == ["chain", "retriever", "llm"]
    assert spoken(item)[0] == ("user", "How long do I have to send something back?")


@pytest.mark.parametrize("way", ["langfuse", "langsmith", "openinference", "openllmetry"])
def test_an_approval_pauses_one_trace_and_the_next_resumes_it(way):
    paused, resumed = situation(f"langgraph-interrupt-{way}")
    assert run_of(paused, "issue_refund-1").status is None
    assert not any(run.status == "error" for run in paused.run_tree)
    assert [(turn.step_type, turn.context) for turn in resumed.conversation[1:]] == [
        ("user", True),
        ("thought", True),
        ("action", False),
        ("observation", False),
        ("answer", False),
    ]


@pytest.mark.parametrize("name", ["langgraph-chat-openinference", "pydantic-ai-chat"])
def test_a_chat_with_a_trace_per_turn_marks_its_history_or_joins_by_session(name):
    separate = situation(name)
    assert [item.task_description for item in separate] == ["Hello.", "Where is order A-17?", "Thanks."]
    (joined,) = situation(name, by="session")
    new = [
        turn.text for item in separate for turn in item.conversation if not turn.context and turn.speaker != "System"
    ]
    assert [text for _, text in spoken(joined)] == new
    assert totals(joined) == (740, 74)


@pytest.mark.parametrize(
    ("way", "switch"),
    [
        ("openinference", "OPENINFERENCE_HIDE_INPUTS"),
        ("openllmetry", "TRACELOOP_TRACE_CONTENT"),
        ("otel", "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"),
    ],
)
def test_without_content_the_tree_is_whole_and_a_warning_names_the_switch(way, switch):
    (item,) = situation(f"content-off-{way}")
    assert (len(item.run_tree), totals(item), codes(item)) == (15, (5410, 256), {"no_content"})
    assert switch in item.warnings[0].message


def test_a_team_member_beside_its_delegating_tool_is_one_run():
    (item,) = situation("agno-team")
    assert outline(item) == ["manager", " llm-1", " writer", "  llm-2", " llm-3"]


def test_a_crews_first_task_is_the_users_and_its_second_the_applications():
    (item,) = situation("crewai-two-tasks")
    assert [text for kind, text in turns(item) if kind == "user"] == ["Write a slogan for a kettle."]
    assert ["Polish the slogan." in turn.text for turn in item.conversation if turn.origin == "prompt"] == [True]


def test_a_runtime_that_splits_its_trace_gives_an_item_for_each_part_with_a_model_call():
    assert [item.agent_name for item in situation("autogen-round-robin")] == ["writer", "editor"]


def test_reasoning_comes_before_the_words():
    (item,) = situation("pydantic-ai-reasoning")
    assert spoken(item)[-2:] == [("thought", "The record answers the question."), ("answer", "It was sent on Monday.")]


def test_a_refused_model_call_fails_the_item_and_is_told_once():
    (item,) = situation("pydantic-ai-refused")
    assert (item.status, [kind for kind, _ in spoken(item)]) == ("error", ["user", "error"])


def test_a_structured_answer_is_the_models_and_no_tool_run():
    (item,) = situation("pydantic-ai-structured")
    assert (outline(item), turns(item)[-1]) == (["extractor", " llm-1"], ("answer", '{"order": "A-17"}'))
