"""Every message and token figure is shown, is a copy, is plumbing, or is warned of."""

import ast
import json

import pytest

from tests.builders import ROOT, agent, assistant, build, call, codes, llm, span, tokens, totals, turns, user


def test_a_message_that_was_taken_for_a_replay_and_is_none_warns():
    top, history = agent("clerk", None, 0, 9), [user("Hello"), assistant("Good morning")]
    unseen = assistant("The harbour master has closed the north quay until Friday.")
    later = llm(top, 5, 6, [history[0], unseen, user("Really?"), history[1], user("Thanks")], assistant("Bye"))
    assert "unshown_content" in codes(build(top, llm(top, 1, 2, history[:1], history[1]), later))


def test_a_richer_copy_under_an_unknown_key_warns_and_an_equal_one_does_not():
    def with_copy(*messages):
        return build(
            llm(
                None, 0, 1, [user("When do we sail?")], assistant("Noon"), attributes={"acme.raw": json.dumps(messages)}
            )
        )

    assert codes(with_copy(user("When do we sail?"))) == set()
    assert codes(with_copy(user("I am bringing a horse and a trailer."), user("When do we sail?"))) == {
        "unread_content"
    }


def test_a_part_of_no_known_kind_that_stands_as_speech_warns():
    part = {"kind": "tool-invocation-content", "payload": "look"}
    assert codes(build(llm(None, 0, 1, [user("Hello")], assistant(part)))) == {"raw_turn"}


def with_response(usage, stated):
    response = {
        "model": "gpt-4.1-mini",
        "choices": [{"message": {"role": "assistant", "content": "Hi"}}],
        "usage": usage,
    }
    return build(llm(None, 0, 1, [user("Hello")], usage=stated, attributes={"output.value": json.dumps(response)}))


@pytest.mark.parametrize(
    ("usage", "stated"),
    [
        ({"prompt_tokens": 100, "completion_tokens": 20}, (100, 120)),
        ({"prompt_tokens": 100, "completion_tokens": 20}, (0, 20)),
        ({"prompt_tokens": 100, "completion_tokens": 1}, (100, 20)),
        ({"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 20}, (40, 20)),
    ],
    ids=["total as output", "no input", "start of a stream", "cache left out"],
)
def test_two_statements_that_differ_in_a_known_way_give_the_whole_figure(usage, stated):
    item = with_response(usage, stated)
    assert (totals(item), codes(item)) == ((100, 20), set())


def test_two_statements_that_cannot_be_reconciled_warn():
    item = with_response({"prompt_tokens": 700, "completion_tokens": 90}, (100, 20))
    assert (totals(item), codes(item)) == ((100, 20), {"usage_mismatch"})


def test_usage_kind_and_model_are_found_by_the_words_of_unknown_keys():
    stated = {"acme.spanType": "LLM", "acme.modelName": "gpt-4.1-mini", "acme.max_output_tokens": 4096}
    stated |= {"acme.tokens.prompt": 100, "acme.tokens.completion": "20", "acme.tokens.cache_read": 60}
    usage = build(span("call", None, 0, 1, stated)).usage
    assert (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens) == (100, 20, 60)
    assert usage.cost_usd == pytest.approx((40 * 0.4 + 60 * 0.1 + 20 * 1.6) / 1e6)


def test_a_span_that_sums_calls_which_are_not_its_children_is_no_call():
    top = span("request", None, 0, 99)
    beside = span("run", top, 1, 50, tokens(30, 6) | {"gen_ai.request.model": "gpt-4.1-mini"})
    calls = [llm(top, at, at + 5, [user(f"Say {at}")], assistant(f"It is {at}")) for at in (2, 12, 22)]
    assert totals(build(top, beside, *calls)) == (30, 6)


def test_a_frameworks_sum_of_a_streams_chunks_gives_way_to_the_providers_figure():
    outer = llm(None, 0, 9, [user("Hello")], assistant("Hi"), usage=(400, 40), scope="framework")
    assert totals(build(outer, llm(outer, 1, 8, usage=(100, 10), scope="client"))) == (100, 10)


def test_a_streamed_call_that_one_message_records_twice_is_one_call():
    block = json.dumps({"type": "tool_use", "id": "c1", "name": "look", "input": {}})
    item = build(llm(None, 0, 1, said=assistant(block, call("look", "c1", city="Oslo"))))
    assert turns(item) == [("action", 'look(city="Oslo")')]


def test_a_failed_call_that_two_instrumentations_record_side_by_side_is_one():
    top = agent("clerk", None, 0, 9)
    twins = [llm(top, at, 9 - at, usage=None, error="overloaded", scope=f"tracer{at}") for at in (1, 2)]
    assert turns(build(top, *twins)) == [("error", "overloaded")]


@pytest.mark.parametrize("field", ["kind", "parent"])
def test_one_place_sets_a_runs(field):
    setters = [
        file.name
        for file in (ROOT / "otel_runtree/tree").rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.Attribute) and node.attr == field and isinstance(node.ctx, ast.Store)
    ]
    assert setters == ["decisions.py"]
