"""Things that look like chunks, envelopes, templates or tasks and are not, and repeats that must warn."""

import json

import pytest

from otel_runtree.dialects.events import BODY
from otel_runtree.model.span import Event
from tests.builders import (
    agent,
    assistant,
    build,
    call,
    codes,
    llm,
    result,
    span,
    tokens,
    tool,
    totals,
    turns,
    user,
)

TOP = agent("helper", None, 0, 10_000)
QUESTION, ANSWER = "Where is my parcel?", "It left Leeds today."
FIRST = llm(TOP, 1, 9, [user(QUESTION)], assistant(ANSWER))
EXCHANGE = [("user", QUESTION), ("answer", ANSWER)]


def with_tool(recorded, given, **fields):
    said = assistant(call("look", "c1"))
    later = [llm(TOP, 9, 10, [user("Go"), said, result("c1", given)], assistant("Done"))] if given else []
    own = tool("look", TOP, 3, 4, "c1", recorded)
    own.attributes.update(fields)
    return build(TOP, llm(TOP, 1, 2, [user("Go")], said), own, *later)


@pytest.mark.parametrize(
    "texts",
    [
        ("Here is the list", "1. Apples"),
        ("## What we found", "All went well."),
        ('He said "stop."', "Then he left."),
        ("One moment please 😊", "- Shipped"),
    ],
)
def test_whole_texts_are_not_glued_for_want_of_a_full_stop(texts):
    assert turns(build(llm(None, 1, 2, said=assistant(*texts)))) == [("answer", "\n".join(texts))]


@pytest.mark.parametrize(("texts", "shown"), [(("good", "bad"), "good\n\nbad"), (("Very", " go", "od"), "Very good")])
def test_finished_choices_are_not_chunks(texts, shown):
    choices = json.dumps([assistant(text) | {"finish_reason": "stop"} for text in texts])
    assert turns(build(llm(None, 1, 2, attributes={"gen_ai.output.messages": choices}))) == [("answer", shown)]


def test_two_whole_replies_in_a_history_stay_two_turns():
    history = [user("Hi"), assistant("How can I help"), assistant("Are you there?"), user("Yes")]
    assert turns(build(llm(None, 1, 2, history)))[1:3] == [("answer", "How can I help"), ("answer", "Are you there?")]


@pytest.mark.parametrize(
    "data",
    [
        [{"type": "text", "text": "Hi", "author": "Bo"}],
        {"content": [{"type": "text", "text": "Page one"}], "title": "Manual"},
        {"text": "Hi"},
        {"type": "tool", "name": "hammer", "content": "steel", "price": 5},
        {"raw_output": "up", "tool_name": "ping", "hosts": 3},
        {"type": "reasoning", "text": "Because"},
    ],
)
def test_a_tools_data_that_looks_like_a_message_is_whole(data):
    assert turns(with_tool(json.dumps(data), json.dumps(data)))[2] == ("observation", json.dumps(data))


@pytest.mark.parametrize(("recorded", "given"), [("1", "11"), ('{"a": 1, "b": 2}', '{"a": 2, "b": 1}')])
def test_results_with_the_same_digits_may_differ(recorded, given):
    assert codes(with_tool(recorded, given)) == {"result_differs"}


@pytest.mark.parametrize("data", ['{"state": "queued"}', "ch_1 131.40 EUR"])
def test_a_result_under_an_unknown_key_warns_without_being_a_sentence(data):
    assert codes(with_tool(None, None, k7=data)) == {"unread_content"}


def test_a_message_routed_to_another_agent_after_a_wait_is_the_users():
    billing = agent("billing", TOP, 8000, 8100)
    later = llm(billing, 8001, 8090, [user("Why was I charged twice?")], assistant("Sorry"))
    assert turns(build(TOP, FIRST, billing, later))[2] == ("user", "Why was I charged twice?")
    busy = span("load ledger", TOP, 10, 7990)
    assert turns(build(TOP, FIRST, busy, billing, later))[2][0] == "action"


def test_the_question_precedes_a_failed_attempt_that_recorded_none():
    item = build(TOP, llm(TOP, 0, 1, usage=None, error="429"), FIRST)
    assert turns(item) == [EXCHANGE[0], ("error", "429"), EXCHANGE[1]]


def test_a_failure_that_only_mentions_a_normal_exit_is_a_failure():
    assert build(llm(None, 1, 2, error="StopIteration raised in the parser")).status == "error"


def test_untyped_calls_that_took_time_are_calls():
    counted = span("ask", TOP, 20, 400, {"gen_ai.request.model": "gpt-4.1-mini"} | tokens(10, 2))
    asked = span("ask", TOP, 500, 900, {"gen_ai.input.messages": json.dumps([user("And my refund?")])})
    item = build(TOP, FIRST, counted, asked)
    assert (totals(item), turns(item)[-1]) == ((20, 4), ("user", "And my refund?"))


def test_usage_that_is_left_out_and_fits_no_call_warns():
    record = span("ask", TOP, 20, 20, {"gen_ai.request.model": "gpt-4.1-mini"} | tokens(70, 9))
    assert codes(build(TOP, FIRST, record)) == {"usage_mismatch"}


def test_a_sum_of_the_calls_and_a_filled_template_are_no_calls():
    template = span("fill", TOP, 0, 0, {"gen_ai.prompt": "Where is {it}?", "gen_ai.completion": QUESTION})
    second = llm(TOP, 10, 19, said=assistant("Bye"), usage=(20, 3))
    item = build(TOP, template, FIRST, second, span("bill", TOP, 20, 25, tokens(30, 5)))
    assert (turns(item)[0], len(turns(item)), totals(item)) == (EXCHANGE[0], 3, (30, 5))


def test_history_that_is_shown_again_warns():
    history = [user(f"[Ann] {QUESTION}"), assistant(f"[helper] {ANSWER} <end>"), user("Thanks")]
    again = agent("helper", None, 11_000, 11_100)
    assert "repeated_turn" in codes(build(TOP, FIRST, again, llm(again, 11_001, 11_009, history, assistant("Welcome"))))


@pytest.mark.parametrize(("scope", "expected"), [("sdk", {"doubled_call"}), ("app", set())])
def test_twins_that_a_clock_keeps_apart_warn(scope, expected):
    assert codes(build(TOP, FIRST, llm(TOP, 2001, 2009, [user(QUESTION)], assistant(ANSWER), scope=scope))) == expected


def test_arguments_tell_calls_apart_without_ids_or_a_clock():
    asked = [assistant(call("look", city=city)) for city in ("Oslo", "Rome", "Bern")]
    replies = [*asked[1:], assistant("Done")]
    later = [llm(TOP, 0, 0, [user("Go"), asked[at], result(None, f"r{at}")], replies[at]) for at in (2, 1, 0)]
    item = build(TOP, llm(TOP, 0, 0, [user("Go")], asked[0]), *later)
    said = ["Go", 'look(city="Oslo")', "r0", 'look(city="Rome")', "r1", 'look(city="Bern")', "r2", "Done"]
    assert ([text for _, text in turns(item)], codes(item)) == (said, set())


@pytest.mark.parametrize("keys", [("x.a", "x.b"), ("http.request.body", "http.response.body")])
@pytest.mark.parametrize("asked", [{"contents": [{"parts": [{"text": QUESTION}]}]}, {"model": "m", "input": QUESTION}])
def test_a_request_is_known_by_its_shape_without_a_role(keys, asked):
    stated = dict(zip(keys, map(json.dumps, (asked, {"role": "assistant", "content": ANSWER})), strict=True))
    assert turns(build(llm(None, 1, 2, attributes=stated))) == EXCHANGE


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("exchange", ("gen_ai.input.messages", "gen_ai.output.messages")),
        ("gen_ai.client.inference.operation.details", ("gen_ai.input.messages", "x.b")),
    ],
)
def test_an_events_name_or_its_keys_may_be_unknown(name, keys):
    stated = dict(zip(keys, map(json.dumps, ([user(QUESTION)], [assistant(ANSWER)])), strict=True))
    assert turns(build(llm(None, 1, 2, events=[Event(name, 0, stated)]))) == EXCHANGE


def test_a_known_event_with_a_body_of_an_unknown_form_warns():
    event = Event("gen_ai.user.message", 0, {BODY: {"words": QUESTION}})
    assert codes(build(llm(None, 1, 2, said=assistant(ANSWER), events=[event]))) == {"unread_content"}


def test_a_structured_answer_that_looks_like_a_text_part_is_whole():
    answer = '{"type": "text", "text": "Hello", "recipient": "Bo"}'
    assert turns(build(llm(None, 1, 2, said=assistant(answer)))) == [("answer", answer)]


@pytest.mark.parametrize(("end", "expected"), [(98, set()), (20, {"missing_usage"})])
def test_one_twin_may_have_the_words_and_the_other_the_counts(end, expected):
    words = llm(TOP, 1, 99, [user(QUESTION)], assistant(ANSWER), usage=None, scope="framework")
    item = build(TOP, words, llm(TOP, 2, end, scope="sdk"))
    assert (turns(item), totals(item), codes(item)) == (EXCHANGE, (10, 2), expected)
