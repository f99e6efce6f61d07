"""What the recordings of these frameworks leave out."""

import json

import pytest

import otel_runtree
from otel_runtree.model.span import LogRecord, Span
from tests.builders import (
    CORPUS,
    EPOCH_NS,
    TRACE_ID,
    agent,
    assistant,
    build,
    call,
    codes,
    llm,
    outline,
    recorded,
    result,
    span,
    tool,
    totals,
    turns,
    user,
)

DESK = CORPUS / "support-desk"
HELLO = [("user", "Hello"), ("answer", "Hi")]


def spring_call(parent, start, prompt, completion):
    chat = llm(parent, start, start + 1)
    lines = {"Prompt Content": prompt, "Completion": completion}
    bodies = (
        f"Chat Model {title}:\n[" + ", ".join(f'"{text}"' for text in texts) + "]" for title, texts in lines.items()
    )
    return [chat, *(LogRecord(TRACE_ID, chat.span_id, EPOCH_NS + n, body=body) for n, body in enumerate(bodies))]


def test_laminars_session_and_user_are_read():
    (item,) = otel_runtree.convert(DESK / "anthropic-laminar/traces.jsonl")
    assert (item.session_id, item.user_id) == ("ticket-5521", "cus_5521")


@pytest.mark.parametrize("name", ["user_turn", "tts_node", "tts_request"])
def test_livekits_speech_models_are_not_the_runs_model(name):
    session = span("agent_session", None, 0, 9, {"lk.agent_label": "host"}, scope="livekit-agents")
    speech = span(name, session, 1, 2, {"gen_ai.request.model": "speech-1"}, scope="livekit-agents")
    item = build(session, speech, llm(session, 3, 4, [user("Hello")], assistant("Hi")))
    assert (outline(item), turns(item), item.agent_name) == (["host", " llm-1"], HELLO, "host")
    assert "speech-1" not in json.dumps(item.to_dict())


def test_a_livekit_session_that_is_the_root_has_its_agents_name():
    item = build(*(record for record in recorded(DESK / "livekit")[0] if record.name != "handle_ticket"))
    assert item.agent_name == "support_desk"
    assert "agent_session" not in [run.name for run in item.run_tree]


def test_spring_ais_embedding_is_no_chat():
    client = span("spring_ai chat_client", None, 0, 9, {"spring.ai.kind": "chat_client"})
    store = span("query", client, 1, 4, {"spring.ai.kind": "vector_store", "db.vector.query.content": "Hello"})
    embedding = llm(store, 2, 3, usage=(5, 0), attributes={"gen_ai.operation.name": "embedding"})
    item = build(client, store, embedding, llm(client, 5, 6, [user("Hello")], assistant("Hi")))
    assert ([run.run_type for run in item.run_tree], totals(item)) == (["chain", "retriever", "llm"], (15, 2))


@pytest.mark.parametrize("question", ['Check {"a": "b", "c": "d"}', 'Is "x", "y" a list?', 'A 5" nail', "Two\nlines"])
@pytest.mark.parametrize("instructions", [[], ["Be brief."]])
def test_spring_ais_logged_prompt_keeps_the_users_words_whole(instructions, question):
    item = build(*spring_call(None, 0, [*instructions, question], ["Hi"]))
    assert turns(item) == [*(("system", text) for text in instructions), ("user", question), ("answer", "Hi")]
    assert not codes(item) - {"unpriced_model"}


def test_a_memory_that_keeps_a_whole_runs_words_as_one_reply_repeats_nothing():
    top = span("ticket", None, 0, 20)
    first, second = agent("desk", top, 1, 9), agent("desk", top, 10, 19)
    asked = assistant("Looking.", call("look", "c1"))
    item = build(
        *(top, first, second, tool("look", first, 4, 5, "c1", "Rain")),
        llm(first, 2, 3, [user("Weather?")], asked),
        llm(first, 6, 7, [user("Weather?"), asked, result("c1", "Rain")], assistant("Wet.")),
        llm(second, 11, 12, [user("Weather?"), assistant("Looking.Wet."), user("Thanks")], assistant("Welcome.")),
    )
    assert [text for _, text in turns(item)] == ["Weather?", "Looking.", "look()", "Rain", "Wet.", "Thanks", "Welcome."]


def test_ids_that_google_makes_from_a_parts_place_pair_nothing():
    top = agent("desk", None, 0, 9)
    asked = assistant("Looking.", call("look", "look_1", city="Oslo"), call("look", "look_2", city="Rome"))
    heard = [user("Weather?"), asked, result("look_0", "Rain"), result("look_1", "Sun")]
    calls = llm(top, 1, 2, heard[:1], asked), llm(top, 3, 4, heard, assistant("Mixed."))
    for model_span in calls:
        model_span.origin = span("any", None, 0, 1, scope="gcp.vertex.agent").origin
    assert [text for _, text in turns(build(top, *calls))][2:6] == [
        'look(city="Oslo")',
        "Rain",
        'look(city="Rome")',
        "Sun",
    ]


def test_an_agentscope_tool_fails_by_the_state_of_its_response():
    response = {"content": [{"type": "text", "text": "No such city"}], "state": "error", "metadata": {}, "id": "c1"}
    stated = {"gen_ai.tool.name": "look", "gen_ai.tool.call.result": json.dumps(response)}
    item = build(span("execute_tool look", None, 0, 1, stated, scope="agentscope"))
    assert turns(item) == [("action", "look()"), ("error", "No such city")]


def test_voltagent_without_memory_still_has_its_answers_and_tokens():
    spans = [record for record in recorded(DESK / "voltagent")[0] if isinstance(record, Span)]
    whole, bare = build(*spans), build(*(record for record in spans if not record.name.startswith("memory.")))
    assert totals(bare) == totals(whole)
    assert turns(bare) == [turn for turn in turns(whole) if turn[0] != "thought"]


def test_a_call_that_the_reply_does_not_record_belongs_to_the_model_call_that_stopped_for_it():
    (item,) = otel_runtree.convert(*(DESK / "spring-ai").glob("*.jsonl"))
    asked = [turn.requested_by for turn in item.conversation if turn.step_type == "action"]
    assert asked == [f"run-llm-{number}" for number in (1, 2, 3, 6, 7, 8)]
