import json

from otel_runtree.model.span import Trace
from tests.builders import (
    agent,
    assistant,
    build,
    builder,
    call,
    llm,
    result,
    run_of,
    span,
    system,
    tool,
    turns,
    user,
    valid,
)


def chat(*exchanges, window=None):
    """One agent, and a model call for each question and answer."""
    top, history, spans = agent("helper", None, 0, 1000), [], []
    for at, (question, answer) in enumerate(exchanges):
        history.append(user(question))
        spans.append(llm(top, at * 10, at * 10 + 5, history[-window:] if window else history, assistant(answer)))
        history.append(assistant(answer))
    return [top, *spans]


def as_turns(*exchanges):
    return [turn for question, answer in exchanges for turn in (("user", question), ("answer", answer))]


def test_a_chat_of_several_user_turns_tells_each_message_once():
    exchanges = [("Hello", "Hi there"), ("Any rooms?", "Two are free"), ("Book one", "Done")]
    assert turns(build(*chat(*exchanges))) == as_turns(*exchanges)


def test_words_really_said_twice_stay_twice_whatever_the_window():
    exchanges = [("yes", "Go on?"), ("yes", "Go on?"), ("yes", "Go on?"), ("no", "Stopped")]
    for window in (None, 1, 2, 3, 4):
        assert turns(build(*chat(*exchanges, window=window))) == as_turns(*exchanges), window


def test_a_history_of_only_the_users_messages_is_not_repeated():
    top = agent("helper", None, 0, 100)
    first = llm(top, 1, 2, [user("one")], assistant("A"))
    second = llm(top, 3, 4, [user("one"), user("two")], assistant("B"))
    third = llm(top, 5, 6, [user("two"), user("three")], assistant("C"))
    assert turns(build(top, first, second, third)) == as_turns(("one", "A"), ("two", "B"), ("three", "C"))


def test_a_compacted_history_adds_only_its_summary():
    top, first, second = chat(("Plan a trip", "Where to?"), ("Oslo", "When?"))
    compacted = llm(
        top, 50, 55, [user("Summary: a trip to Oslo."), assistant("When?"), user("In May")], assistant("Booked")
    )
    assert turns(build(top, first, second, compacted))[4:] == [
        ("system", "Summary: a trip to Oslo."),
        ("user", "In May"),
        ("answer", "Booked"),
    ]


def test_calls_that_record_only_their_new_messages_still_make_one_conversation():
    top = agent("helper", None, 0, 100)
    first = llm(top, 1, 2, [user("Weather?")], assistant(call("forecast", "c1")))
    second = llm(top, 5, 6, [result("c1", "Rain")], assistant("It rains"))
    assert turns(build(top, first, second)) == [
        ("user", "Weather?"),
        ("action", "forecast()"),
        ("observation", "Rain"),
        ("answer", "It rains"),
    ]


def test_a_replay_that_lost_its_calls_and_holds_the_result_as_json_text_is_matched():
    top = agent("helper", None, 0, 100)
    first = llm(top, 1, 2, [user("Weather?")], assistant("Looking.", call("forecast", "c1", city="Oslo")))
    block = json.dumps([{"type": "tool_result", "tool_use_id": "c1", "content": "Rain"}])
    second = llm(top, 5, 6, [user("Weather?"), assistant("Looking."), user(block)], assistant("It rains"))
    assert turns(build(top, first, second))[1:] == [
        ("thought", "Looking."),
        ("action", 'forecast(city="Oslo")'),
        ("observation", "Rain"),
        ("answer", "It rains"),
    ]


def test_items_that_a_stateless_call_did_not_record_come_from_outputs_and_tool_spans():
    top = agent("helper", None, 0, 100)
    first = llm(top, 1, 2, [user("Weather?")], assistant(call("forecast", "c1")))
    second = llm(top, 5, 6, [user("Weather?")], assistant("It rains"))
    item = build(top, first, tool("forecast", top, 3, 4, "c1", "Rain"), second)
    assert [kind for kind, _ in turns(item)] == ["user", "action", "observation", "answer"]


def test_an_output_that_a_span_lost_is_taken_from_the_next_input():
    top = agent("helper", None, 0, 100)
    first = llm(top, 1, 2, [user("Weather?")], dropped_attributes=3)
    second = llm(top, 5, 6, [user("Weather?"), assistant("Where?"), user("Oslo")], assistant("Rain"))
    item = build(top, first, second)
    assert turns(item) == as_turns(("Weather?", "Where?"), ("Oslo", "Rain"))
    assert item.conversation[1].run_id == "run-llm-1"


def test_a_retried_call_does_not_repeat_the_question():
    top = agent("helper", None, 0, 100)
    failed = llm(top, 1, 2, [user("Hello")], usage=None, error="overloaded")
    item = build(top, failed, llm(top, 3, 4, [user("Hello")], assistant("Hi")))
    assert turns(item) == [("user", "Hello"), ("error", "overloaded"), ("answer", "Hi")]
    assert (item.status, run_of(item, "llm-1").status) == ("success", "error")


def test_two_steps_that_look_at_one_question_do_not_repeat_it():
    top = agent("helper", None, 0, 100)
    route = llm(top, 1, 2, [system("Classify."), user("Where is my parcel?")], assistant("shipping"))
    reply = llm(top, 3, 4, [system("Answer."), user("Where is my parcel?")], assistant("On its way."))
    assert [turn for turn in turns(build(top, route, reply)) if turn[0] != "system"] == [
        ("user", "Where is my parcel?"),
        ("answer", "shipping"),
        ("answer", "On its way."),
    ]


def test_history_from_an_earlier_trace_is_context_and_does_not_title_the_item():
    heard = [user("yes"), assistant("Sure?"), user("yes"), assistant("Really?"), user("Of course")]
    item = build(llm(None, 0, 5, heard, assistant("Done")))
    assert [turn.context for turn in item.conversation] == [True, True, True, True, False, False]
    assert item.task_description == "Of course"


def test_a_result_relayed_as_a_user_message_is_not_the_users():
    top = agent("helper", None, 0, 100)
    thought = "Action: forecast\nAction Input: Oslo"
    first = llm(top, 1, 2, [user("Weather?")], assistant(thought))
    second = llm(top, 5, 6, [user("Weather?"), assistant(thought), user("Observation: Rain")], assistant("It rains"))
    item = build(top, first, tool("forecast", top, 3, 4, result="Rain", arguments="Oslo"), second)
    assert [kind for kind, _ in turns(item)] == ["user", "thought", "action", "observation", "answer"]


def test_the_bare_task_replaces_its_template_but_a_mere_parameter_does_not():
    for given, shown in (("How far away is the moon?", "How far away is the moon?"), ("moon", None)):
        top = agent("helper", None, 0, 100, {"input.value": given})
        prompt = "Be brief. How far away is the moon?"
        assert turns(build(top, llm(top, 1, 2, [user(prompt)], assistant("Far"))))[0] == ("user", shown or prompt)


def test_instructions_stand_once_for_each_distinct_text():
    top = agent("helper", None, 0, 100)
    calls = [llm(top, at, at + 1, [system(text), user(f"q{at}")], assistant(f"a{at}")) for at, text in enumerate("xxy")]
    assert [text for kind, text in turns(build(top, *calls)) if kind == "system"] == ["x", "y"]


def test_a_session_interleaves_each_turn_with_its_own_steps():
    asked = [user("Weather?")]
    said = assistant(call("forecast", "c1"))
    history = [*asked, said, result("c1", "Rain")]
    one, two = ({"trace_id": digit * 32} for digit in "12")
    first, second = span("turn", None, 0, 10, **one), span("turn", None, 20, 30, **two)
    traces = [
        Trace(
            first.trace_id,
            [first, llm(first, 1, 2, asked, said, **one), llm(first, 5, 6, history, assistant("Wet"), **one)],
        ),
        Trace(
            second.trace_id,
            [second, llm(second, 21, 22, [*history, assistant("Wet"), user("Thanks")], assistant("Bye"), **two)],
        ),
    ]
    item = valid(builder().build_session("s-1", traces).item)
    assert [(turn.text, turn.run_id) for turn in item.conversation if turn.step_type != "user"] == [
        ("forecast()", "run-forecast-1"),
        ("Rain", "run-forecast-1"),
        ("Wet", "run-llm-2"),
        ("Bye", "run-llm-3"),
    ]
    assert run_of(item, "llm-3").trace_id == second.trace_id


def test_a_prompt_that_grows_adds_only_its_end():
    top, prompt = agent("helper", None, 0, 100), "Question: how far is it?\nThought:"
    first = llm(top, 1, 2, [user(prompt)], assistant("Action: measure"))
    second = llm(top, 5, 6, [user(f"{prompt} Action: measure\nObservation: 12 km\nThought:")], assistant("Not far"))
    item = build(top, first, tool("measure", top, 3, 4, result="12 km"), second)
    assert [kind for kind, _ in turns(item)] == ["user", "thought", "action", "observation", "answer"]


def test_results_replayed_without_the_reply_do_not_repeat_the_question():
    top = agent("helper", None, 0, 100)
    first = llm(top, 1, 2, [user("Weather?")], assistant(call("forecast")))
    second = llm(top, 5, 6, [user("Weather?"), result(None, "Rain")], assistant("It rains"))
    assert [text for _, text in turns(build(top, first, second))] == ["Weather?", "forecast()", "Rain", "It rains"]


def test_parallel_calls_without_ids_may_be_replayed_one_by_one():
    top = agent("helper", None, 0, 100)
    first = llm(top, 1, 2, [user("Go")], assistant(call("left"), call("right")))
    replay = [user("Go"), assistant(call("left")), result(None, "L"), assistant(call("right")), result(None, "R")]
    assert [text for _, text in turns(build(top, first, llm(top, 5, 6, replay)))] == [
        "Go",
        "left()",
        "L",
        "right()",
        "R",
    ]


def test_calls_with_equal_times_are_told_in_the_order_of_their_history():
    top = agent("helper", None, 0, 0)
    second = llm(top, 0, 0, [user("one"), assistant("A"), user("two")], assistant("B"))
    first = llm(top, 0, 0, [user("one")], assistant("A"))
    assert turns(build(top, second, first)) == as_turns(("one", "A"), ("two", "B"))


def test_an_agent_that_records_its_last_question_does_not_ask_it_first():
    exchanges = [("Any rooms?", "Two"), ("Book one of them", "Done")]
    top, *calls = chat(*exchanges)
    top.attributes["input.value"] = "Book one of them"
    assert turns(build(top, *calls)) == as_turns(*exchanges)


def test_many_parallel_agents_with_the_same_words_keep_their_own_results():
    top, said, spans = agent("boss", None, 0, 100), assistant(call("roll")), []
    for number in range(20):
        worker = agent("worker", top, 1, 99)
        spans += [
            worker,
            llm(worker, 2, 3, [user("Go")], said),
            llm(worker, 5, 6, [user("Go"), said, result(None, str(number))]),
        ]
    assert [text for kind, text in turns(build(top, *spans)) if kind == "observation"] == list(map(str, range(20)))


def retelling_loop():
    """A loop whose first input ends in its own notes, and which replays each reply with a second message in prose."""
    top = agent("helper", None, 0, 100)
    start = [user("How deep is the lake?"), assistant("Notes: nothing is known yet."), assistant("Plan: measure it.")]
    history = [*start, assistant("I will lower a rope."), assistant("Running: rope()"), result(None, "It shows 40 m.")]
    return top, history, llm(top, 1, 2, start, assistant("I will lower a rope."))


def test_a_retold_reply_is_found_after_an_input_that_ends_in_assistant_messages():
    top, history, first = retelling_loop()
    item = build(top, first, llm(top, 5, 6, history, assistant("Forty metres.")))
    said = [text for _, text in turns(item)]
    assert said[said.index("I will lower a rope.") + 1 :] == ["It shows 40 m.", "Forty metres."]
    assert len(said) == len(set(said))
    assert "missing_reply" not in [warning.code for warning in item.warnings]


def test_two_calls_that_are_given_one_retold_history_show_it_once():
    top, history, first = retelling_loop()
    second = llm(top, 5, 6, [*history, user("List what is known.")], assistant("The rope's length."))
    third = llm(top, 7, 8, [*history, user("Now answer.")], assistant("Forty metres."))
    item = build(top, first, second, third)
    said = [text for _, text in turns(item)]
    assert (said.count("It shows 40 m."), said.count("Running: rope()"), said[-1]) == (1, 0, "Forty metres.")
    assert "missing_reply" not in [warning.code for warning in item.warnings]


def test_a_retold_history_is_not_new_under_the_users_role():
    top, history, first = retelling_loop()
    recast = [user(text) for text in ("Plan: measure it.", "Running: rope()", "It shows 40 m.", "Put it in feet.")]
    item = build(top, first, llm(top, 5, 6, history, assistant("Forty.")), llm(top, 7, 8, recast, assistant("131.")))
    assert [text for _, text in turns(item)][-3:] == ["Forty.", "Put it in feet.", "131."]
