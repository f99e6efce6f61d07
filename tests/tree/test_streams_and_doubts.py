"""Streams, retries, doubtful kinds, and words that must not be dropped."""

import json

import pytest

from otel_runtree.model.span import Event
from tests.builders import (
    agent,
    assistant,
    build,
    call,
    codes,
    llm,
    outline,
    result,
    span,
    tokens,
    tool,
    totals,
    turns,
    user,
)

TOP = agent("helper", None, 0, 100)
QUESTION = "Is it raining in Oslo?"
CHUNKS = ["It is rai", "ning ", "in", " Oslo", "."]


def output(*messages):
    return {"gen_ai.output.messages": json.dumps(messages)}


@pytest.mark.parametrize(
    "reply", [[assistant(*CHUNKS)], [assistant(chunk) for chunk in CHUNKS]], ids=["parts", "messages"]
)
@pytest.mark.parametrize(
    "replay", [[assistant(*CHUNKS)], [assistant(chunk) for chunk in CHUNKS]], ids=["parts", "messages"]
)
@pytest.mark.parametrize("has_first_span", [True, False])
def test_chunks_join_with_nothing_between_them(reply, replay, has_first_span):
    history = [user(QUESTION), *replay, user("Thanks")]
    spans = [
        llm(TOP, 1, 2, history[:1], attributes=output(*reply)),
        llm(TOP, 3, 4, history, assistant("Welcome")),
        llm(TOP, 5, 6, [*history, assistant("Welcome"), user("Bye")], assistant("Bye now")),
    ]
    item = build(TOP, *spans[not has_first_span :])
    said = [QUESTION, "It is raining in Oslo.", "Thanks", "Welcome", "Bye", "Bye now"]
    assert ([text for _, text in turns(item)], codes(item)) == (said, set())


def test_whole_texts_keep_a_break_between_them():
    item = build(llm(None, 1, 2, attributes=output(assistant("It rains."), assistant("Take a coat."))))
    assert turns(item) == [("answer", "It rains.\n\nTake a coat.")]


def test_a_failed_attempt_with_no_messages_does_not_repeat_the_question():
    top = agent("helper", None, 0, 100, {"input.value": QUESTION})
    item = build(top, llm(top, 1, 2, usage=None, error="429"), llm(top, 3, 4, [user(QUESTION)], assistant("Yes")))
    assert turns(item) == [("user", QUESTION), ("error", "429"), ("answer", "Yes")]


@pytest.mark.parametrize("sdk_times", [(2, 8), (0, 8)])
@pytest.mark.parametrize("sdk_said", [None, assistant("Yes")])
def test_the_sdks_span_may_be_a_sibling_with_no_id_and_no_input_tokens(sdk_times, sdk_said):
    own = llm(
        TOP, 1, 9 if sdk_said or sdk_times[0] else 8, [user(QUESTION)], assistant("Yes"), (10, 2), scope="framework"
    )
    assert totals(build(TOP, own, llm(TOP, *sdk_times, said=sdk_said, usage=(0, 2), scope="sdk"))) == (10, 2)


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        ('{"signature": "c2ln", "thinking": "Hmm", "type": "thinking"}', ("thought", "Hmm")),
        ("{'type': 'reasoning', 'summary': [{'type': 'summary_text', 'text': 'Hmm'}]}", ("thought", "Hmm")),
        ("ThinkingBlock(signature='c2ln', thinking='Hmm', type='thinking')", ("thought", "Hmm")),
        ('{"reasoningContent": {"reasoningText": {"text": "Hmm"}}}', ("thought", "Hmm")),
        ('{"type": "compaction", "content": "So far"}', ("thought", "So far")),
        ("ToolUseBlock(id='c1', input={'at': 1}, name='look', type='tool_use')", ("action", "look(at=1)")),
        ('{"toolUse": {"toolUseId": "c1", "name": "look", "input": {"at": 1}}}', ("action", "look(at=1)")),
        ('{"text": "A structured answer"}', ("answer", '{"text": "A structured answer"}')),
    ],
)
def test_a_block_inside_a_text_is_read_as_what_it_is(block, expected):
    assert turns(build(llm(None, 1, 2, said=assistant(block)))) == [expected]


@pytest.mark.parametrize(
    ("kind", "status"), [("GeneratorExit", "success"), ("asyncio.exceptions.CancelledError", None)]
)
def test_closing_or_cancelling_is_no_failure(kind, status):
    ended = {"status": 2, "events": [Event("exception", 0, {"exception.type": kind})]}
    item = build(llm(None, 1, 2, [user(QUESTION)], assistant("Yes"), **ended))
    assert (item.status, [kind for kind, _ in turns(item)]) == (status, ["user", "answer"])


@pytest.mark.parametrize(
    ("recorded", "answers"),
    [('{"generations": [[]], "llm_output": null, "run": null, "type": "LLMResult"}', 0), ('{"generations": []}', 1)],
    ids=["LangChain's empty result", "a model's own object"],
)
def test_a_cancelled_call_that_said_nothing_has_no_answer(recorded, answers):
    ended = {"status": 2, "events": [Event("exception", 0, {"exception.type": "CancelledError"})]}
    stated = {"openinference.span.kind": "LLM", "output.value": recorded}
    item = build(llm(None, 1, 2, [user(QUESTION)], usage=None, attributes=stated, **ended))
    assert (turns(item), codes(item)) == ([("user", QUESTION), *[("answer", recorded)] * answers], set())


def test_a_later_question_precedes_the_tool_that_the_application_ran_for_it():
    history = [user("Hello"), assistant("Hi"), user(QUESTION)]
    calls = llm(TOP, 1, 2, history[:1], history[1]), llm(TOP, 60, 61, history, assistant("Yes"))
    item = build(TOP, *calls, tool("forecast", TOP, 55, 59, result="Showers"))
    assert [kind for kind, _ in turns(item)] == ["user", "answer", "user", "action", "observation", "answer"]


def test_a_prompt_that_the_application_wrote_is_the_sub_agents_task():
    checker = agent("checker", TOP, 10, 20)
    calls = (
        llm(TOP, 1, 2, [user(QUESTION)], assistant("Yes")),
        llm(checker, 11, 12, [user("Check: Yes")], assistant("Right")),
    )
    item = build(TOP, checker, *calls)
    assert turns(item)[2:] == [("action", 'checker(task="Check: Yes")'), ("answer", "Right")]
    assert (item.conversation[2].agent_id, item.conversation[2].addressee) == ("helper", "checker")


@pytest.mark.parametrize(
    ("said", "heard", "is_users"),
    [
        ("Action: lookup", "Observation: Delivered on Monday\nGo on.", False),
        ("One moment.", "<result>Delivered on Monday</result>", False),
        ("One moment.", 'It says "Delivered on Monday" but nothing came.', True),
        ("One moment.", "Delivered on Monday\nThat is wrong, refund me.", True),
    ],
)
def test_a_user_who_quotes_a_result_is_not_a_loop_that_relays_it(said, heard, is_users):
    history = [user("Where is it?"), assistant(said), user(heard)]
    calls = llm(TOP, 1, 2, history[:1], history[1]), llm(TOP, 60, 61, history, assistant("Sorry"))
    item = build(TOP, *calls, tool("lookup", TOP, 3, 4, result="Delivered on Monday"))
    assert (("user", heard) in turns(item)) == is_users


@pytest.mark.parametrize(
    ("recorded", "given", "shown"),
    [
        ('{"result": 4}', '{"result": 4}', '{"result": 4}'),
        ('{"output": "Rain"}', "Rain", "Rain"),
        ("Rain", '{"result": "Rain"}', "Rain"),
        ('{"content": "Hi", "call_id": "7", "minutes": 3}',) * 3,
        ('{"type": "text", "value": "Hi", "label": "Name"}',) * 3,
    ],
)
def test_an_envelope_is_opened_only_if_it_is_not_the_tools_own_data(recorded, given, shown):
    said = assistant(call("look", "c1"))
    calls = (
        llm(TOP, 1, 2, [user("Go")], said),
        llm(TOP, 9, 10, [user("Go"), said, result("c1", given)], assistant("Done")),
    )
    assert turns(build(TOP, *calls, tool("look", TOP, 3, 4, "c1", recorded)))[2] == ("observation", shown)


def test_an_untyped_span_named_like_a_call_is_that_tool_even_with_output_messages():
    own = span("look", TOP, 3, 4, output(assistant("Rain")))
    item = build(TOP, own, llm(TOP, 1, 2, said=assistant(call("look", "c1"))))
    assert (outline(item), turns(item)[1]) == (["helper", " llm-1", " look-1"], ("observation", "Rain"))


def test_a_prompt_template_and_a_usage_record_are_no_model_calls():
    template = span("render", TOP, 1, 2, {"gen_ai.input.messages": json.dumps([user("Ask {city}")])})
    item = build(
        TOP, template, llm(TOP, 3, 8, [user(QUESTION)], assistant("Yes")), span("bill", TOP, 9, 9, tokens(10, 2))
    )
    assert (outline(item), totals(item), len(turns(item))) == (["helper", " llm-1"], (10, 2), 2)


def test_an_agent_with_words_of_its_own_stays_one_without_calls():
    remote = span("oracle", TOP, 5, 9, {"openinference.span.kind": "AGENT", "output.value": "It will rain."})
    assert outline(build(TOP, remote, llm(TOP, 1, 2, [user(QUESTION)], assistant("Hm")))) == [
        "helper",
        " llm-1",
        " oracle",
    ]


def test_what_one_call_proves_about_its_emitter_holds_for_the_others():
    read, thought = "gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.reasoning.output_tokens"
    proof = llm(TOP, 1, 2, usage=(10, 5), attributes={read: 100, thought: 50})
    doubtful = llm(TOP, 3, 4, usage=(200, 80), attributes={read: 100, thought: 20})
    other_emitter = llm(TOP, 5, 6, usage=(200, 80), attributes={read: 100, thought: 20}, scope="other")
    assert totals(build(TOP, proof, doubtful, other_emitter)) == (110 + 300 + 200, 55 + 100 + 80)


def test_a_stated_total_shows_what_the_counts_left_out():
    stated = {
        "gen_ai.usage.cache_read.input_tokens": 30,
        "gen_ai.usage.reasoning_tokens": 4,
        "gen_ai.usage.total_tokens": 144,
    }
    assert totals(build(llm(None, 1, 2, usage=(100, 10), attributes=stated))) == (130, 14)


def test_a_memory_search_is_a_retrieval_and_a_file_is_named_by_its_id():
    stated = {"gen_ai.operation.name": "search_memory", "gen_ai.memory.query.text": "home town"}
    found = span("search_memory", TOP, 3, 4, stated | {"gen_ai.memory.records": '[{"content": "Lives in Oslo"}]'})
    attached = {"role": "user", "parts": [{"type": "file", "modality": "document", "file_id": "file-7"}]}
    assert turns(build(TOP, llm(TOP, 1, 2, [attached], assistant("Read")), found)) == [
        ("user", "[document: file-7]"),
        ("answer", "Read"),
        ("action", 'search_memory(query="home town")'),
        ("observation", "[1] Lives in Oslo"),
    ]
