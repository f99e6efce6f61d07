"""Spans that are one piece of work, and spans that only look so."""

import pytest
from msgspec.structs import replace

from tests.builders import EPOCH_NS, agent, assistant, build, call, llm, outline, span, tool, totals, turns, user

RESPONSE_ID = "gen_ai.response.id"


@pytest.mark.parametrize("step_ns", [0, 20_000])
def test_quick_calls_with_equal_counts_are_not_twins(step_ns):
    top = agent("helper", None, 0, 100)
    calls = [
        replace(
            llm(top, 0, 0, name=name), start_ns=EPOCH_NS + 2 * at * step_ns, end_ns=EPOCH_NS + (2 * at + 1) * step_ns
        )
        for at, name in enumerate(("plan", "act", "answer"))
    ]
    assert totals(build(top, *calls)) == (30, 6)


def test_parallel_agents_may_give_the_same_answer():
    top = agent("boss", None, 0, 100)
    one, two = agent("one", top, 1, 9), agent("two", top, 1, 9)
    calls = llm(one, 2, 8, said=assistant("ok"), scope="a"), llm(two, 3, 7, said=assistant("ok"), scope="b")
    assert totals(build(top, one, two, *calls)) == (20, 4)


@pytest.mark.parametrize(("names", "questions"), [(("sample 1", "sample 2"), "aa"), (("left", "right"), "ab")])
def test_parallel_calls_of_one_tracer_may_give_the_same_answer(names, questions):
    top = agent("helper", None, 0, 100)
    calls = [llm(top, 1 + at, 9 - at, [user(questions[at])], assistant("4"), name=names[at]) for at in (0, 1)]
    assert totals(build(top, *calls)) == (20, 4)


@pytest.mark.parametrize(("start", "name"), [(2, "chat"), (20, "client.create")])
def test_one_tracer_may_record_a_response_twice(start, name):
    top, exchange = agent("helper", None, 0, 100), ([user("Hello")], assistant("Hi"), (10, 2), {RESPONSE_ID: "r1"})
    assert totals(build(top, llm(top, 1, 9, *exchange), llm(top, start, start + 5, *exchange, name=name))) == (10, 2)


def test_a_frameworks_own_run_id_and_spacing_do_not_part_twins():
    top = agent("helper", None, 0, 100)
    outer = llm(top, 1, 9, said=assistant('{"a": 1}'), attributes={RESPONSE_ID: "lc_run--1"}, scope="framework")
    inner = llm(outer, 2, 8, said=assistant('{"a":1}'), attributes={RESPONSE_ID: "chatcmpl-1"})
    assert totals(build(top, outer, inner)) == (10, 2)


def test_a_model_span_around_parallel_calls_is_their_roll_up():
    top = agent("helper", None, 0, 100)
    batch = llm(top, 1, 9, usage=(20, 4))
    assert totals(build(top, batch, llm(batch, 2, 6), llm(batch, 3, 7))) == (20, 4)


def test_a_failed_attempt_inside_a_call_comes_before_its_answer():
    top = agent("helper", None, 0, 100)
    outer = llm(top, 1, 9, [user("Hello")], assistant("Hi"), scope="framework")
    attempts = (
        llm(outer, 2, 3, [user("Hello")], usage=None, error="429"),
        llm(outer, 4, 8, [user("Hello")], assistant("Hi")),
    )
    assert turns(build(top, outer, *attempts)) == [("user", "Hello"), ("error", "429"), ("answer", "Hi")]


@pytest.mark.parametrize("inner_name", ["weather", "plan"])
def test_a_tool_that_calls_another_is_two_runs(inner_name):
    def observed(name, parent, start, end, given, returned):
        content = {"input.value": given, "output.value": returned}
        return span(name, parent, start, end, {"openinference.span.kind": "TOOL"} | content)

    top = agent("helper", None, 0, 100)
    outer = observed("plan", top, 1, 9, '{"days": 2}', "A plan")
    item = build(top, outer, observed(inner_name, outer, 2, 3, '{"city": "Oslo"}', "Rain"))
    assert [text for _, text in turns(item)] == ["plan(days=2)", f'{inner_name}(city="Oslo")', "Rain", "A plan"]


@pytest.mark.parametrize(("error", "expected"), [(None, 1), ("no such agent", 2)])
def test_a_blank_agent_span_beside_its_namesake_is_its_twin(error, expected):
    top = agent("boss", None, 0, 100)
    helper = agent("helper", top, 1, 9)
    item = build(top, helper, agent("helper", top, 1, 9, error=error), llm(helper, 2, 3, said=assistant("Hi")))
    assert sum(run.name == "helper" for run in item.run_tree) == expected


def test_nested_records_of_one_agent_may_each_hold_some_calls():
    outer = agent("helper", None, 0, 100)
    inner = agent("helper", outer, 1, 90, scope="other")
    item = build(outer, inner, llm(inner, 2, 3, said=assistant(call("look", "c1"))), tool("look", outer, 4, 5, "c1"))
    assert outline(item) == ["helper", " llm-1", " look-1"]


QUESTION, ANSWER = (" ".join(f"{word} {number}." for number in range(40)) for word in ("Check shelf", "Kettles on"))
CUTS = {"silent": lambda text: text[:-150], "marked": lambda text: text[:-150] + "...[truncated]"}


@pytest.mark.parametrize("cut", CUTS.values(), ids=CUTS)
@pytest.mark.parametrize("is_json_cut", [False, True])
@pytest.mark.parametrize("cut_span", [0, 1])
def test_the_whole_record_of_a_model_call_beats_a_cut_one(cut, is_json_cut, cut_span):
    top = agent("helper", None, 0, 100)
    whole = [user(QUESTION)], assistant(ANSWER)
    short = whole if is_json_cut else ([user(cut(QUESTION))], assistant(cut(ANSWER)))
    outer = llm(top, 1, 9, *(whole if cut_span else short), scope="framework")
    inner = llm(outer, 2, 8, *(short if cut_span else whole), scope="sdk")
    attributes = (outer, inner)[cut_span].attributes
    for key in ("gen_ai.input.messages", "gen_ai.output.messages") if is_json_cut else ():
        attributes[key] = cut(attributes[key])
    item = build(top, outer, inner)
    assert (turns(item), totals(item), item.warnings) == ([("user", QUESTION), ("answer", ANSWER)], (10, 2), [])


@pytest.mark.parametrize("cut", CUTS.values(), ids=CUTS)
def test_the_whole_result_of_a_tool_beats_a_cut_one(cut):
    top = agent("helper", None, 0, 100)
    outer = tool("stock", top, 1, 9, "c1", cut(ANSWER), scope="framework")
    item = build(top, outer, tool("stock", outer, 2, 8, "c1", ANSWER, scope="sdk"))
    assert [text for kind, text in turns(item) if kind == "observation"] == [ANSWER]
