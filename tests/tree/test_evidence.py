"""Ids outrank content, content outranks nesting, and time comes last, however many runs there are."""

import json
import random

import pytest

from otel_runtree.tree.search import MAX_CANDIDATES
from tests.builders import agent, assistant, build, call, codes, llm, outline, result, span, tool, totals, turns, user

MODEL = "gen_ai.request.model"
MANY = MAX_CANDIDATES + 44


def count(item, run_type):
    return sum(run.run_type == run_type for run in item.run_tree)


@pytest.mark.parametrize(
    ("model", "question", "usage"),
    [
        ("claude-sonnet-4-5", "Is the knife safe?", (500, 2)),
        ("claude-sonnet-4-5", "Is the knife safe?", (90, 2)),
        ("claude-sonnet-4-5", "Is the spoon safe?", (500, 2)),
        ("gpt-4.1-mini", "Is the knife safe?", (90, 2)),
    ],
)
def test_another_model_or_question_parts_calls_whose_answers_hold_each_other(model, question, usage):
    top = agent("jury", None, 0, 100)
    one = llm(top, 1, 50, [user(question)], assistant("not safe"), usage, {MODEL: model}, scope="one")
    other = llm(top, 20, 30, [user("Is the spoon safe?")], assistant("safe"), (90, 2), scope="other")
    assert totals(build(top, one, other)) == (usage[0] + 90, 4)


@pytest.mark.parametrize("is_nested", [True, False])
def test_a_deployments_alias_does_not_part_twins(is_nested):
    top, exchange = agent("helper", None, 0, 100), ([user("Hello")], assistant("Hi"), (10, 2))
    outer = llm(top, 1, 9, *exchange, {MODEL: "prod-east"}, scope="framework")
    assert totals(build(top, outer, llm(outer if is_nested else top, 2, 8, *exchange, scope="sdk"))) == (10, 2)


@pytest.mark.parametrize("has_ids", [True, False])
@pytest.mark.parametrize("width", [20, MANY])
def test_parallel_tools_that_are_recorded_twice_count_once(width, has_ids):
    top = agent("clerk", None, 0, 9000)
    spans = [
        tool("fetch", top, start + at, end + at, f"c{at}" if has_ids else None, f"page {at}.", scope=scope)
        for at in range(width)
        for scope, start, end in (("framework", 1, 5000), ("sdk", 1000, 4000))
    ]
    item = build(top, *spans)
    assert (count(item, "tool"), codes(item)) == (width, set())


def test_parallel_model_calls_that_are_recorded_twice_count_once():
    top = agent("clerk", None, 0, 9000)
    spans = [
        llm(top, start + at, end + at, [user(f"Question {at}.")], assistant(f"Answer {at}."), scope=scope)
        for at in range(MANY)
        for scope, start, end in (("framework", 1, 5000), ("sdk", 1000, 4000))
    ]
    item = build(top, *spans)
    assert (totals(item), codes(item)) == ((10 * MANY, 2 * MANY), set())


def test_equal_call_ids_merge_tool_spans_whose_clocks_disagree():
    top = agent("clerk", None, 0, 9000)
    spans = (
        tool("fetch", top, 10, 20, "c1", "A", scope="client"),
        tool("fetch", top, 2000, 2005, "c1", "A", scope="server"),
    )
    assert count(build(top, *spans), "tool") == 1


def test_a_retry_keeps_its_call_id_and_is_a_run_of_its_own():
    top = agent("clerk", None, 0, 100)
    assert (
        count(build(top, tool("fetch", top, 1, 2, "c1", error="down"), tool("fetch", top, 3, 4, "c1", "A")), "tool")
        == 2
    )


@pytest.mark.parametrize("width", [70, MANY])
def test_parallel_delegations_each_find_their_agent(width):
    top, tasks = agent("boss", None, 0, 9000), [f"Summarise document {at} for me" for at in range(width)]
    asked = assistant(*(call("ask", f"c{at}", task=task) for at, task in enumerate(tasks)))
    spans = [top, llm(top, 1, 2, [user("Summarise them all.")], asked)]
    for at in random.Random(1).sample(range(width), width):
        worker = agent("worker", top, 1000 + at, 4000)
        answer = llm(worker, 2000 + at, 3000, [user(tasks[at])], assistant(f"Summary {at}"))
        spans += [tool("ask", top, 3 + at, 5000, f"c{at}", f"Summary {at}"), worker, answer]
    item = build(*spans)
    said = [
        line
        for at, task in enumerate(tasks)
        for line in (("action", f'ask(task="{task}")'), ("answer", f"Summary {at}"))
    ]
    assert (turns(item), codes(item)) == ([("user", "Summarise them all."), *said], set())


@pytest.mark.parametrize("has_ids", [True, False])
@pytest.mark.parametrize("skew", [-15, 25])
def test_ids_or_arguments_outrank_a_tool_clock_that_is_off_by_more_than_a_step(skew, has_ids):
    top, history, spans, expected = agent("clerk", None, 0, 900), [user("Go")], [], []
    for at in range(4):
        said, start = assistant(call("shelf", f"c{at}", number=at)), 100 + at * 20
        ran = tool(
            "shelf",
            top,
            start + 10 + skew,
            start + 19 + skew,
            f"c{at}" if has_ids else None,
            f"{at} boxes",
            f'{{"number": {at}}}',
        )
        spans += [llm(top, start, start + 9, history, said), ran]
        history = [*history, said, result(f"c{at}", f"{at} boxes")]
        expected += [f"shelf(number={at})", f"{at} boxes"]
    item = build(top, *spans, llm(top, 180, 189, history, assistant("Done")))
    assert ([text for _, text in turns(item)], count(item, "tool")) == (["Go", *expected, "Done"], 4)


@pytest.mark.parametrize(
    ("span_id", "arguments", "runs"),
    [("call_b", None, 2), (None, '{"city": "Rome"}', 2), ("adk-1f0c", None, 1), (None, '{"input": "x"}', 1)],
)
def test_another_id_or_other_arguments_veto_a_name_and_a_time(span_id, arguments, runs):
    top = agent("helper", None, 0, 100)
    asking = llm(top, 1, 2, said=assistant(call("look", "call_a", city="Oslo")))
    assert count(build(top, asking, tool("look", top, 3, 4, span_id, "Sun", arguments)), "tool") == runs


def test_one_id_on_all_parallel_calls_is_settled_by_their_arguments():
    top = agent("helper", None, 0, 100)
    asking = llm(top, 1, 2, said=assistant(call("look", "look", city="Oslo"), call("look", "look", city="Rome")))
    spans = (
        tool("look", top, 3, 9, "look", "Sun", '{"city": "Rome"}'),
        tool("look", top, 4, 9, "look", "Rain", '{"city": "Oslo"}'),
    )
    assert [text for _, text in turns(build(top, asking, *spans))] == [
        'look(city="Oslo")',
        "Rain",
        'look(city="Rome")',
        "Sun",
    ]


def test_parallel_calls_without_ids_are_paired_by_arguments_past_the_search_limit():
    top = agent("helper", None, 0, 9000)
    asking = llm(top, 1, 2, said=assistant(*(call("page", n=at) for at in range(MANY))))
    spans = [tool("page", top, 1000 - at, 2000, None, f"p{at}", json.dumps({"n": at})) for at in range(MANY)]
    item = build(top, asking, *spans)
    assert [text for _, text in turns(item)] == [text for at in range(MANY) for text in (f"page(n={at})", f"p{at}")]
    assert not codes(item)


@pytest.mark.parametrize(("width", "warns"), [(200, False), (MANY, True)])
def test_a_search_that_overflows_says_so(width, warns):
    top = agent("helper", None, 0, 9000)
    asking = llm(top, 1, 2, said=assistant(*(call("page", n=at) for at in range(width))))
    spans = [
        tool("page", top, 1000 - at, 2000, None, f"p{at}", json.dumps({"n": at, "cache": True})) for at in range(width)
    ]
    item = build(top, asking, *spans)
    assert ("search_limit" in codes(item), count(item, "tool")) == (warns, width)
    assert [text for _, text in turns(item)][-2:] == [f"page(n={width - 1})", f"p{width - 1}"]


@pytest.mark.parametrize(("error", "shown"), [("Disk number 0 is full", MANY), ("Gave up", MANY + 1)])
def test_a_failure_is_shown_once_however_many_siblings_failed_too(error, shown):
    top = agent("helper", None, 0, 1000, error=error)
    failed = [tool("write", top, 1 + at, 500, error=f"Disk number {at} is full") for at in range(MANY)]
    item = build(top, *failed)
    assert (sum(kind == "error" for kind, _ in turns(item)), codes(item)) == (shown, set())


def test_the_bare_question_is_found_beneath_many_steps_with_inputs_of_their_own():
    steps = [agent("helper", None, 0, 100, {"input.value": "Is it raining in Oslo?"})]
    for at in range(1, 9):
        steps.append(span(f"step {at}", steps[-1], at, 100 - at, {"input.value": f"state number {at}"}))
    item = build(*steps, llm(steps[-1], 20, 30, [user("Answer briefly: Is it raining in Oslo?")], assistant("Yes")))
    assert (turns(item), len(outline(item))) == ([("user", "Is it raining in Oslo?"), ("answer", "Yes")], 10)


@pytest.mark.parametrize(
    ("asked", "given"),
    [
        ({"a": 1}, {"a": 1, "b": None}),
        ("./a.txt", "/work/a.txt"),
        ("paris", "Paris"),
        ("celsius", "Unit.C"),
        ("[1,2]", [1, 2]),
        ({"a": 1}, "Filter(a=1)"),
        ("hunter2", "[REDACTED]"),
    ],
)
def test_arguments_that_a_framework_validated_are_not_other_arguments(asked, given):
    top = agent("helper", None, 0, 100)
    asking = llm(top, 1, 2, said=assistant(call("look", "call_a", value=asked)))
    assert count(build(top, asking, tool("look", top, 3, 4, None, "Sun", json.dumps({"value": given}))), "tool") == 1


def test_two_uuids_are_not_known_to_come_from_one_source():
    top = agent("helper", None, 0, 100)
    asking = llm(top, 1, 2, said=assistant(call("look", "1b9d6bcd-bbfd-4b2d-9b5d-ab8dfbbd4bed")))
    assert count(build(top, asking, tool("look", top, 3, 4, "6ec0bd7f-11c0-43da-975e-2a8ad9ebae0b")), "tool") == 1


@pytest.mark.parametrize(
    ("heard", "usage", "attributes"),
    [
        ([user("Mail <EMAIL> now")], (110, 2), {}),
        ([user("Mail ada@example.com now"), user("Reply in JSON")], (110, 2), {}),
        ([user("Mail ada@example.com now")], (10, 2), {MODEL: "prod"}),
    ],
)
def test_sibling_twins_may_mask_the_prompt_add_to_it_or_leave_the_cache_out(heard, usage, attributes):
    top, said = agent("helper", None, 0, 100), assistant("The mail is on its way.")
    cached = {"gen_ai.usage.cache_read.input_tokens": 100}
    one = llm(top, 1, 40, [user("Mail ada@example.com now")], said, (110, 2), cached, scope="one")
    assert totals(build(top, one, llm(top, 2, 39, heard, said, usage, attributes, scope="other"))) == (110, 2)
