import pytest

from otel_runtree.model.span import FLAG_PARENT_IS_REMOTE, STATUS_ERROR, Event, Origin
from tests.builders import agent, assistant, build, codes, llm, outline, run_of, span, tool, turns, user

ABSENT = "9" * 16
HTTP = {"http.request.method": "POST"}


def hello(parent, start=1, end=2):
    return llm(parent, start, end, [user("Hello")], assistant("Hi"))


def test_a_lone_model_call_gets_an_agent():
    item = build(hello(None))
    assert (outline(item), item.complete, item.status) == (["agent", " llm-1"], True, "success")
    assert [(turn.run_id, turn.agent_id) for turn in item.conversation] == [("run-agent", None), ("run-llm-1", "agent")]


def test_a_health_check_and_an_indexing_job_have_no_item():
    top = span("GET /health", None, 0, 5, HTTP)
    assert build(top) == "no_agent_work"
    assert build(top, span("embed", top, 1, 2, {"gen_ai.operation.name": "embeddings"})) == "no_agent_work"


def test_the_applications_own_step_stays_and_empty_or_transport_spans_fold():
    top = agent("helper", None, 0, 100)
    step = span("draft reply", top, 1, 10)
    call = hello(step, 2, 9)
    spans = top, step, call, span("POST", call, 3, 4, HTTP, error="429"), span("cache lookup", top, 11, 12)
    item = build(*spans)
    assert (outline(item), turns(item)) == (
        ["helper", " draft-reply", "  llm-1"],
        [("user", "Hello"), ("answer", "Hi")],
    )
    assert {run.span_id for run in build(*spans, detail="spans").run_tree} == {record.span_id for record in spans}


def test_a_root_that_only_wraps_one_agent_gives_way_unless_it_failed_itself():
    for error, expected in ((None, "helper"), ("could not save", "handle")):
        top = span("handle", None, 0, 100, error=error)
        inner = agent("helper", top, 1, 50)
        assert outline(build(top, inner, hello(inner)))[0] == expected


def test_the_loop_of_an_unknown_framework_folds():
    library = {"origin": Origin(scope_name="newkit.tracing", scope_version="1.0")}
    top = agent("helper", None, 0, 100, **library)
    rounds = [span(f"round {at}", top, at * 10, at * 10 + 9, **library) for at in (1, 2)]
    calls = [llm(parent, at * 10 + 11, at * 10 + 12, **library) for at, parent in enumerate(rounds)]
    assert outline(build(top, *rounds, *calls)) == ["helper", " llm-1", " llm-2"]


def test_an_error_that_climbs_to_the_root_is_told_once():
    top = agent("helper", None, 0, 100, error="Tool failed: disk is full")
    item = build(top, tool("save", top, 1, 2, error="disk is full"))
    assert (item.status, turns(item)) == ("error", [("action", "save()"), ("error", "disk is full")])


def test_a_pause_for_approval_is_no_failure():
    pause = [Event("exception", 0, {"exception.type": "langgraph.errors.GraphInterrupt"})]
    top = agent("helper", None, 0, 100, status=STATUS_ERROR, events=pause)
    item = build(top, tool("pay", top, 1, 2, status=STATUS_ERROR, status_message="GraphInterrupt((Interrupt(),))"))
    assert ([run.status for run in item.run_tree], codes(item), turns(item)) == (
        [None, None],
        {"paused"},
        [("action", "pay()")],
    )


@pytest.mark.parametrize(("flags", "complete"), [(FLAG_PARENT_IS_REMOTE, True), (0, False)])
def test_a_top_span_with_an_absent_parent_is_the_root(flags, complete):
    top = agent("helper", ABSENT, 0, 100, flags=flags)
    item = build(top, hello(top))
    assert (outline(item), item.complete) == (["helper", " llm-1"], complete)


def test_an_orphan_hangs_under_the_tightest_run_around_it():
    top = agent("lead", None, 0, 100)
    inner = agent("helper", top, 10, 50)
    item = build(top, inner, hello(ABSENT, 20, 30), tool("late", "8" * 16, 200, 210))
    assert (outline(item), item.complete) == (["lead", " helper", "  llm-1", " late-1"], False)
    assert [(warning.code, warning.run_id) for warning in item.warnings] == [
        ("missing_parent", "run-llm-1"),
        ("missing_parent", "run-late-1"),
    ]


def test_finished_steps_whose_root_never_ended_get_a_made_up_one():
    item = build(hello(ABSENT), tool("save", ABSENT, 3, 4))
    assert (outline(item), item.complete, item.status) == (["agent", " llm-1", " save-1"], False, None)
    assert codes(item) == {"missing_root"}


def test_a_span_that_never_ended_has_no_status_or_duration():
    top = agent("helper", None, 0, 100)
    item = build(top, tool("wait", top, 1, None))
    assert (item.complete, run_of(item, "wait-1").status, run_of(item, "wait-1").duration_ms) == (False, None, None)


def test_a_cycle_is_cut_above_its_earliest_span():
    top = agent("helper", None, 0, 100)
    call = hello(top)
    top.parent_id = call.span_id
    assert outline(build(top, call)) == ["helper", " llm-1"]


def test_traces_of_a_resumed_workflow_stay_apart_and_keep_their_session():
    items = [build(agent("flow", None, 0, 9, {"session.id": "s-1"}, trace_id=digit * 32)) for digit in "12"]
    assert [(item.id, item.session_id, item.complete) for item in items] == [(d * 32, "s-1", True) for d in "12"]


def test_a_chain_thousands_deep_is_listed_within_the_depth_limit():
    spans = [agent("helper", None, 0, 10_000)]
    for depth in range(1, 3000):
        spans.append(span(f"step {depth}", spans[-1], depth, 10_000 - depth))
    item = build(*spans, hello(spans[-1], 4000, 4001))
    assert (len(item.run_tree), max(len(line) - len(line.lstrip()) for line in outline(item))) == (3001, 99)
    assert codes(item) == {"tree_too_deep"}


def test_run_ids_are_plain_and_never_collide():
    top = agent("Trip Planner, v2", None, 0, 100)
    item = build(top, agent("llm-1", top, 1, 2), hello(top, 3, 4), tool("../etc", top, 5, 6))
    assert outline(item) == ["Trip-Planner-v2", " llm-1", " llm-2", " ..-etc-1"]


def test_context_and_chosen_attributes_reach_the_item():
    resource = {"service.name": "shop", "service.version": "2", "deployment.environment.name": "test", "app.team": "a"}
    stated = {"user.id": 7, "tag.tags": ("new",), "app.plan": "pro", "other": 1}
    item = build(agent("helper", None, 0, 9, stated, origin=Origin(resource)), keep_attributes="app.*")
    assert (item.service, item.version, item.environment, item.user_id, item.tags) == (
        "shop",
        "2",
        "test",
        "7",
        ["new"],
    )
    assert item.attributes == {"app.plan": "pro", "app.team": "a"}


def test_a_span_with_no_start_has_no_duration():
    top = agent("helper", None, 0, 100)
    top.start_ns = 0
    assert build(top).duration_ms is None


def test_a_nameless_span_that_looks_like_a_model_call_but_holds_the_calls_is_a_named_agent():
    top = span("", None, 0, 10, {"gen_ai.request.model": "gpt-4.1-mini"})
    item = build(top, hello(top), tool("search", top, 3, 4), llm(top, 5, 6, [user("And now?")], assistant("Done")))
    assert item.agent_name
    assert all(run.name for run in item.run_tree)
