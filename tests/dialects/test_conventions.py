import json

import pytest

from otel_runtree.dialects.failure import bare_message
from otel_runtree.model.span import Event, LogRecord
from tests.builders import EPOCH_NS, TRACE_ID, agent, assistant, build, codes, llm, outline, span, totals, turns, user

HELLO = [("user", "Hello"), ("answer", "Hi")]


@pytest.mark.parametrize(
    ("stated", "run_type", "expected"),
    [
        ({"tool.name": "look"}, "tool", [("action", "look()")]),
        (
            {"tool.name": "look", "input.value": "Oslo", "output.value": "Rain"},
            "tool",
            [("action", 'look("Oslo")'), ("observation", "Rain")],
        ),
        ({"gen_ai.prompt": "Hello"}, "llm", HELLO[:1]),
        ({"gen_ai.prompt": "Hello", "gen_ai.completion": "Hi"}, "llm", HELLO),
        ({"input.value": "Hello", "output.value": "Hi"}, "chain", HELLO),
    ],
)
def test_a_plain_span_is_classified_by_its_keys(stated, run_type, expected):
    item = build(span("work", None, 0, 1, stated))
    assert (item.run_tree[-1].run_type, turns(item)) == (run_type, expected)


def test_a_stated_kind_beats_the_messages_and_usage_that_a_chain_repeats():
    repeated = {"openinference.span.kind": "CHAIN", "llm.model_name": "m", "llm.token_count.prompt": 99}
    top = span("pipeline", None, 0, 9, repeated)
    item = build(top, llm(top, 1, 2, [user("Hello")], assistant("Hi")))
    assert (outline(item), totals(item)) == (["pipeline", " llm-1"], (10, 2))


def test_fields_fall_back_one_by_one_whatever_the_scope():
    mixed = {"ai.operationId": "ai.streamText.doStream", "gen_ai.input.messages": [user("Hello")], "output.value": "Hi"}
    item = build(
        span("call", None, 0, 1, mixed | {"llm.token_count.prompt": 4, "ai.usage.outputTokens": 1}, scope="ai")
    )
    assert (turns(item), totals(item)) == (HELLO, (4, 1))


def test_a_retriever_shows_its_query_and_documents():
    documents = [{"content": "Cats purr.", "metadata": {"source": "cats.md"}}, {"id": "d2", "score": 0.5}]
    stated = {"gen_ai.retrieval.query.text": "cats", "gen_ai.retrieval.documents": json.dumps(documents)}
    assert turns(build(span("retrieval notes", None, 0, 1, stated))) == [
        ("action", 'notes(query="cats")'),
        ("observation", '[1] (cats.md) Cats purr.\n\n[2] {"id": "d2", "score": 0.5}'),
    ]


def test_the_oldest_span_events_hold_the_prompt_and_the_completion():
    events = [
        Event("gen_ai.content.prompt", 0, {"gen_ai.prompt": "Hello"}),
        Event("gen_ai.content.completion", 0, {"gen_ai.completion": "Hi"}),
    ]
    assert turns(build(llm(None, 0, 1, events=events))) == HELLO


def test_log_records_join_their_span_or_stand_in_for_it():
    call = llm(None, 0, 5)
    logs = [
        LogRecord(TRACE_ID, call.span_id, EPOCH_NS + 2, "gen_ai.choice", {"message": {"content": "Hi"}}),
        LogRecord(
            TRACE_ID, call.span_id, EPOCH_NS + 1, "", {"content": "Hello"}, {"event.name": "gen_ai.user.message"}
        ),
    ]
    joined, alone = build(call, *logs), build(*logs)
    assert (turns(joined), joined.complete, turns(alone), alone.complete) == (HELLO, True, HELLO, False)
    assert [turn.turn_id for turn in alone.conversation] == [turn.turn_id for turn in joined.conversation]


def test_logfires_pending_copy_is_discarded():
    top = agent("helper", None, 0, 9)
    assert outline(build(top, agent("helper", top, 0, 0, {"logfire.span_type": "pending_span"}), detail="spans")) == [
        "helper"
    ]


def test_a_span_that_lost_its_oldest_attributes_is_still_a_model_call():
    kept = {"llm.input_messages.60.message.content": "Hello", "llm.output_messages.0.message.content": "Hi"}
    item = build(span("call", None, 0, 1, kept | {"llm.token_count.prompt": 7}, dropped_attributes=120))
    assert (item.run_tree[-1].run_type, turns(item)) == ("llm", HELLO)
    assert "120" in item.warnings[-1].message
    assert "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT" in item.warnings[-1].message


def test_a_span_that_lost_its_newest_attributes_falls_back_on_its_raw_input():
    whole = json.dumps({"messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]})
    kept = {
        "input.value": whole,
        "llm.input_messages.0.message.role": "system",
        "llm.input_messages.0.message.content": "Be brief.",
    }
    item = build(span("call", None, 0, 1, kept, dropped_attributes=9))
    assert (turns(item), item.usage, codes(item)) == ([("system", "Be brief."), HELLO[0]], None, {"dropped_attributes"})


def test_json_cut_anywhere_keeps_its_whole_messages_and_marks_the_cut():
    first, second = 'Tell me about "tides", please', "And the moon, é?"
    whole = json.dumps([{"role": "system", "content": first}, {"role": "user", "content": second}])
    for length in range(whole.index("}") + 1, len(whole)):
        item = build(llm(None, 0, 1, attributes={"gen_ai.input.messages": whole[:length]}))
        texts = [text for _, text in turns(item)]
        assert (texts[0], "cut_content" in codes(item)) == (first, True)
        assert all(text == second or second.startswith(text.removesuffix("… [cut]")) for text in texts[1:])


def test_a_cut_replay_is_not_told_again():
    top, question = agent("helper", None, 0, 9), "A long question about tides and the moon"
    history = json.dumps([user(question), assistant("A long answer about tides and the moon"), user("More")])
    first = llm(top, 1, 2, [user(question)], assistant("A long answer about tides and the moon"))
    for length in (80, 190):
        second = llm(top, 3, 4, said=assistant("Yes"), attributes={"gen_ai.input.messages": history[:length]})
        assert [kind for kind, _ in turns(build(top, first, second))].count("user") == 1
        assert len(turns(build(top, first, second))) == 3


def test_an_unreadable_attribute_costs_only_its_field():
    item = build(llm(None, 0, 1, [user("Hello")], assistant("Hi"), usage=("many", 2)))
    assert (turns(item), totals(item)) == (HELLO, (None, 2))
    assert "gen_ai.usage.input_tokens" in next(
        warning.message for warning in item.warnings if warning.code == "unreadable_attribute"
    )


def test_half_a_surrogate_pair_is_mended():
    assert turns(build(llm(None, 0, 1, [user("Hi \ud83d")])))[0] == ("user", "Hi \ufffd")


@pytest.mark.parametrize(
    "recorded",
    [
        "ValueError('bad date')Traceback (most recent call last):\n\n  File \"a.py\", line 1\nValueError: bad date",
        "bad date\n\nError: bad date\n    at parse (a.js:1:1)\n    at main (a.js:9:1)",
        'ValueError("bad date")',
    ],
)
def test_a_failures_message_has_no_traceback(recorded):
    assert bare_message(recorded) == "bad date"


@pytest.mark.parametrize("times_sent", [1, 2])
def test_messages_logged_at_one_time_keep_the_order_of_the_conversation(times_sent):
    said = [("user", "yes"), ("assistant", "Sure?"), ("user", "yes"), ("assistant", "Really?"), ("user", "no")]
    model = llm(None, 0, 1)
    logs = [
        LogRecord(TRACE_ID, model.span_id, EPOCH_NS, f"gen_ai.{role}.message", {"content": text}) for role, text in said
    ]
    assert [text for _, text in turns(build(model, *logs * times_sent))] == [text for _, text in said]


def test_a_delta_of_the_input_is_read():
    delta = {"gen_ai.input.messages_delta": json.dumps([user("Hello")])}
    assert turns(build(llm(None, 0, 1, said=assistant("Hi"), attributes=delta))) == HELLO


@pytest.mark.parametrize(("agent_id", "name"), [("planner", "planner"), ("asst_5j66Up", "invoke_agent")])
def test_an_agent_with_no_name_goes_by_its_id_unless_that_is_generated(agent_id, name):
    stated = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.id": agent_id}
    assert build(span("invoke_agent", None, 0, 1, stated)).agent_name == name


@pytest.mark.parametrize("prefix", ["lk.", "lk.pii."])
def test_livekits_node_holds_the_content_of_the_request_inside_it(prefix):
    heard = json.dumps({"items": [{"type": "message", "role": "user", "content": ["Hello"]}]})
    node = span("llm_node", None, 0, 9, {f"{prefix}chat_ctx": heard, f"{prefix}response.text": "Hi"})
    item = build(node, llm(node, 1, 8))
    assert (turns(item), totals(item)) == (HELLO, (10, 2))
