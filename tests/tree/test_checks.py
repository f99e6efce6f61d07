"""Each warning of the self-check, on a trace that earns it and on a like one that does not."""

import json

import pytest

from otel_runtree.tree.wording import _SENTENCE
from tests.builders import agent, assistant, build, call, codes, llm, result, span, tokens, tool, turns, user

TOP = agent("helper", None, 0, 100)
QUESTION = user("Is it raining in Oslo?")


def loop(asked, results):
    said = assistant(*asked)
    return llm(TOP, 1, 2, [QUESTION], said), llm(TOP, 90, 91, [QUESTION, said, *results], assistant("Yes"))


def test_a_sentence_under_an_unknown_key_is_named_and_is_not_called_no_content():
    item = build(TOP, llm(TOP, 1, 2, attributes={"acme.blob": "Is it raining in Oslo today?"}))
    assert [(warning.code, warning.run_id, "acme.blob" in warning.message) for warning in item.warnings] == [
        ("unread_content", "run-llm-1", True)
    ]


def test_a_description_under_an_unknown_key_is_not_content():
    described = {"acme.agent.description": "An agent that knows about the weather"}
    assert codes(build(TOP, llm(TOP, 1, 2, attributes=described))) == {"no_content"}


def test_half_an_exchange_under_an_unknown_key_is_shown_and_said():
    item = build(TOP, llm(TOP, 1, 2, attributes={"acme.blob": json.dumps([QUESTION])}))
    assert (turns(item), codes(item)) == ([("user", "Is it raining in Oslo?")], {"unread_content"})


@pytest.mark.parametrize(
    ("recorded", "given", "warns"),
    [
        ('{"state": "pending"}', '{"state": "settled"}', True),
        ("Rain", "Sun", True),
        ('{"wet": true, "by": null, "at": "Troms\\u00f8"}', "{'wet': True, 'by': None, 'at': 'Tromsø'}", False),
        ("Rain all day and all night", "Result: Rain all day and all night", False),
        ("Rain", "[tool-result: look]", False),
    ],
)
def test_a_result_that_the_model_did_not_get(recorded, given, warns):
    item = build(TOP, tool("look", TOP, 3, 4, "c1", recorded), *loop([call("look", "c1")], [result("c1", given)]))
    assert ("result_differs" in codes(item)) == warns


def test_a_call_and_a_span_of_its_tool_that_stay_apart():
    item = build(TOP, tool("look", TOP, 3, 4, "c2", "Sun"), *loop([call("look", "c1")], [result("c1", "Rain")]))
    assert codes(item) == {"unpaired_call"}


@pytest.mark.parametrize(("results", "warns"), [(("Rain", "Sun"), True), ((None, None), False)])
def test_parallel_calls_that_only_time_pairs(results, warns):
    asking = llm(TOP, 1, 2, [QUESTION], assistant(call("look", city="Oslo"), call("look", city="Rome")))
    spans = [tool("look", TOP, 3 + at, 9, result=text) for at, text in enumerate(results)]
    assert ("uncertain_pairing" in codes(build(TOP, asking, *spans))) == warns


def test_a_result_that_fits_no_call_is_kept_and_said():
    item = build(TOP, *loop([call("look", "c1")], [result("c1", "Rain"), result("c7", "Wind")]))
    assert (turns(item)[2:4], codes(item)) == ([("observation", "Rain"), ("observation", "Wind")], {"unpaired_result"})


@pytest.mark.parametrize(("start", "warns"), [(2000, True), (50, False)])
def test_a_call_that_only_a_disagreeing_clock_places(start, warns):
    item = build(TOP, llm(TOP, 1, 2, [QUESTION], assistant("Yes")), tool("save", TOP, start, start + 5, result="ok"))
    assert ("uncertain_order" in codes(item)) == warns


@pytest.mark.parametrize(("total", "warns"), [(12, False), (40, True)])
def test_a_total_that_its_parts_do_not_explain(total, warns):
    item = build(llm(None, 1, 2, [QUESTION], assistant("Yes"), attributes={"gen_ai.usage.total_tokens": total}))
    assert ("usage_mismatch" in codes(item)) == warns


@pytest.mark.parametrize(("stated", "warns"), [(2, False), (1, False), (9, True)])
def test_an_agent_that_states_more_than_its_calls(stated, warns):
    top = agent("helper", None, 0, 100, tokens(10, stated))
    assert ("usage_mismatch" in codes(build(top, llm(top, 1, 2, [QUESTION], assistant("Yes"))))) == warns


def test_a_reply_that_no_span_made():
    first, lost = assistant(call("look", "c1")), assistant(call("look", "c2"))
    history = [QUESTION, first, result("c1", "Rain"), lost, result("c2", "Wind")]
    item = build(TOP, llm(TOP, 1, 2, [QUESTION], first), llm(TOP, 50, 51, history, assistant("Yes")))
    assert ("missing_reply" in codes(item), ("observation", "Wind") in turns(item)) == (True, True)


def test_a_chat_that_began_in_an_earlier_trace_lacks_no_reply():
    assert not codes(build(TOP, llm(TOP, 1, 2, [user("Hi"), assistant("Hello"), QUESTION], assistant("Yes"))))


@pytest.mark.parametrize(
    ("said", "warns"),
    [
        ("Turn(speaker='bot', words='Yes')", True),
        ('{"wrapped": {"role": "assistant", "words": "Yes"}}', True),
        ('{"rains": true, "role": "forecaster"}', False),
        ("Use Path(name='a') for that.", False),
        ("Point(x=1, y=2)", False),
    ],
)
def test_a_turn_that_is_raw_data(said, warns):
    assert ("raw_turn" in codes(build(TOP, llm(TOP, 1, 2, [QUESTION], assistant(said))))) == warns


def priced(model, attributes):
    stated = {"gen_ai.request.model": model} | attributes
    return build(llm(None, 1, 2, [QUESTION], assistant("Yes"), (1000, 100), stated))


def test_a_tier_is_priced_where_the_table_has_it_and_named_where_not():
    tier = "openai.response.service_tier"
    standard, priority, unknown = (priced("gpt-5", {tier: name}) for name in ("default", "priority", "turbo"))
    assert priority.usage.cost_usd == pytest.approx(2 * standard.usage.cost_usd)
    assert [codes(item) for item in (standard, priority, unknown)] == [set(), set(), {"cost_incomplete"}]


def test_audio_is_priced_where_there_is_a_rate_and_named_where_not(tmp_path):
    audio = {"gen_ai.usage.audio.input_tokens": 600}
    (tmp_path / "prices.json").write_text('{"gpt-4.1-mini": {"input": 1, "output": 2, "input_audio": 10}}')
    own = build(llm(None, 1, 2, usage=(1000, 100), attributes=audio), prices=tmp_path / "prices.json")
    assert own.usage.cost_usd == pytest.approx((400 + 6000 + 200) / 1e6)
    assert not codes(priced("gemini-2.5-flash", audio))
    assert codes(priced("gpt-4.1-mini", audio)) == {"cost_incomplete"}


def test_many_calls_that_were_never_run_give_no_false_search_limit():
    top = span("extract", None, 0, 9000)
    calls = [
        llm(
            top,
            2 * at,
            2 * at + 1,
            [user(f"Page {at}")],
            assistant(call("record", f"c{at}", summary=f"A long summary {at}")),
        )
        for at in range(300)
    ]
    assert not codes(build(top, *calls))


def test_one_long_word_is_searched_for_sentences_in_one_pass():
    # Starting again at each letter would take hours here.
    assert not _SENTENCE.search("a1" * 1_000_000)
    assert _SENTENCE.search("a1" * 1_000_000 + " and 3 more: 4th word of it")
