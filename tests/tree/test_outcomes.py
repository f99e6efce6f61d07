"""Calls that were rejected, gave nothing back, or carried the answer."""

import json

import pytest

from tests.builders import agent, assistant, build, call, codes, llm, outline, result, run_of, tool, turns, user


def loop(top, *steps, answer="Done."):
    """A model call for each step, which is a call and the result that is then read, and one for the answer."""
    history, spans = [user("Book a table")], []
    for at, (asked, given) in enumerate(steps):
        spans.append(llm(top, 10 * at + 1, 10 * at + 2, history, assistant(asked)))
        history = [*history, assistant(asked), result(asked["id"], given)]
    return [*spans, llm(top, 90, 91, history, assistant(answer))]


def test_a_call_that_got_no_span_though_its_tool_has_them_failed_by_any_hint():
    top = agent("host", None, 0, 99)
    calls = loop(
        top, (call("book", "c1", seats="two"), "seats: a number is expected"), (call("book", "c2", seats=2), "held")
    )
    item = build(top, *calls, tool("book", top, 13, 14, None, "held", '{"seats": 2}'))
    assert turns(item)[1:5] == [
        ("action", 'book(seats="two")'),
        ("error", "seats: a number is expected"),
        ("action", "book(seats=2)"),
        ("observation", "held"),
    ]
    assert (run_of(item, "book-1").status, codes(item)) == ("error", set())


@pytest.mark.parametrize(
    ("given", "status"),
    [
        ("Tool 'book' not found.", "error"),
        ("User rejected the tool call.", "error"),
        ("1 validation error for book", "error"),
        ("The card was declined at the till.", "success"),
        ("No table found, so try another day.", "success"),
    ],
)
def test_without_any_tool_span_only_the_loops_own_words_make_a_failure(given, status):
    top = agent("host", None, 0, 99)
    assert run_of(build(top, *loop(top, (call("book", "c1"), given))), "book-1").status == status


def test_an_empty_result_has_a_turn_and_is_empty_again_in_an_export():
    top = agent("host", None, 0, 99)
    item = build(top, *loop(top, (call("search", "c1"), "")), tool("search", top, 3, 4, "c1", ""))
    assert (turns(item)[2], item.tool_calls()[0].result) == (("observation", "[empty result]"), "")


def test_a_withheld_result_is_not_called_empty():
    top = agent("host", None, 0, 99)
    assert "observation" not in dict(turns(build(top, *loop(top, (call("search", "c1"), "__REDACTED__")))))


@pytest.mark.parametrize("recorded", ['{"table": 4}', "Booking(table=4)", '{"messages": [], "report": {"table": 4}}'])
def test_a_last_call_whose_arguments_are_the_agents_output_is_its_answer(recorded):
    top = agent("host", None, 0, 9, {"output.value": recorded})
    item = build(top, llm(top, 1, 2, [user("Book a table")], assistant(call("hand_in", "c1", table=4))))
    assert (turns(item)[-1], outline(item)) == (("answer", '{"table": 4}'), ["host", " llm-1"])


def test_a_last_call_that_waits_for_the_client_is_no_answer():
    top = agent("host", None, 0, 9, {"output.value": json.dumps({"pending": [{"id": "c1", "args": {"table": 4}}]})})
    item = build(top, llm(top, 1, 2, [user("Book a table")], assistant(call("book", "c1", table=4))))
    assert (turns(item)[-1], run_of(item, "book-1").status) == (("action", "book(table=4)"), None)


def test_a_call_that_was_paused_and_then_carried_out_is_one_run():
    top = agent("host", None, 0, 99)
    attempts = tool("book", top, 3, 4, "c1"), tool("book", top, 50, 51, "c1", "held")
    assert outline(build(top, *loop(top, (call("book", "c1"), "held")), *attempts)) == [
        "host",
        " llm-1",
        " book-1",
        " llm-2",
    ]


@pytest.mark.parametrize(
    ("given", "status"),
    [
        ("The manager declined: we are closed.", "error"),
        ('{"denied": true}', "error"),
        ('{"denied": false}', "success"),
        ("Table 4 is held, and the guest declined a menu.", "success"),
    ],
)
def test_a_denial_is_a_failure_where_only_the_other_tools_left_spans(given, status):
    top = agent("host", None, 0, 99)
    calls = loop(top, (call("look", "c1"), "free"), (call("book", "c2"), given))
    assert run_of(build(top, *calls, tool("look", top, 3, 4, "c1", "free")), "book-1").status == status


@pytest.mark.parametrize("waiting", [{}, {"result": "null"}, {"error": "WaitingForEvent: a person"}])
def test_the_span_of_a_wait_and_the_span_of_the_call_are_one_run(waiting):
    top, arguments = agent("host", None, 0, 99), '{"seats": 2}'
    waited = tool("book", top, 3, 4, arguments=arguments, **waiting)
    ran = tool("book", top, 50, 51, None, "held", arguments)
    item = build(top, *loop(top, (call("book", "c1", seats=2), "held")), waited, ran)
    assert turns(item)[1:] == [("action", "book(seats=2)"), ("observation", "held"), ("answer", "Done.")]
    assert (run_of(item, "book-1").status, codes(item)) == ("success", set())
