"""Short texts and other scripts: what is only a copy goes, and what merely looks like one stays."""

import json

import pytest

from tests.builders import agent, assistant, build, call, llm, result, span, tool, turns, user


def delegation(arguments, heard, answer, returned):
    top = agent("boss", None, 0, 100)
    asked = tool("helper", top, 3, 9, "c1", returned)
    helper = agent("helper", asked, 4, 8)
    first = llm(top, 1, 2, [user("Go")], assistant(call("helper", "c1", **arguments)))
    return turns(build(top, first, asked, helper, llm(helper, 5, 6, [user(heard)], assistant(answer))))[2:]


@pytest.mark.parametrize("question", ["What is the weather in Paris?", "City: Paris\nDo I need a coat?"])
def test_a_question_that_mentions_a_result_is_the_users(question):
    top = agent("helper", None, 0, 100)
    item = build(top, tool("locate", top, 1, 2, result="Paris"), llm(top, 3, 4, [user(question)], assistant("Rain")))
    assert item.task_description == question


def test_a_message_right_after_a_result_is_kept_though_it_has_the_same_word():
    top, said = agent("helper", None, 0, 100), assistant(call("save", "c1"))
    second = llm(top, 3, 4, [user("Save"), said, result("c1", "ok"), user("ok")], assistant("Saved"))
    assert turns(build(top, llm(top, 1, 2, [user("Save")], said), second))[2:4] == [
        ("observation", "ok"),
        ("system", "ok"),
    ]


@pytest.mark.parametrize("words", ["ok", "Good morning to you"])
def test_a_user_may_say_what_the_agent_just_said(words):
    top = span("chat", None, 0, 100)
    one, two = agent("helper", top, 1, 4), agent("helper", top, 5, 9)
    first = llm(one, 2, 3, [user("hi")], assistant(words))
    second = llm(two, 6, 7, [user("hi"), assistant(words), user(words)], assistant("Bye"))
    assert turns(build(top, one, two, first, second))[1:3] == [("answer", words), ("user", words)]


@pytest.mark.parametrize(
    ("task", "prompt"),
    [("2+2?", "Be brief.\nQuestion: 2+2?"), ("hi", "hi\nAnswer this."), ("今天下雨吗", "请回答今天下雨吗谢谢")],
)
def test_a_short_task_replaces_its_template(task, prompt):
    top = agent("helper", None, 0, 100, {"input.value": task})
    assert turns(build(top, llm(top, 1, 2, [user(prompt)], assistant("4")))) == [("user", task), ("answer", "4")]


def test_the_bare_task_keeps_the_image_that_came_with_it():
    top, asked = (
        agent("helper", None, 0, 100, {"input.value": "What is in this picture?"}),
        user("What is in this picture?"),
    )
    asked["parts"].append({"type": "blob", "mime_type": "image/png", "content": "AAAA"})
    assert turns(build(top, llm(top, 1, 2, [asked]))) == [("user", "What is in this picture?\n[image/png, 3 B]")]


@pytest.mark.parametrize(
    ("arguments", "heard"),
    [({"task": "查天气"}, "你的任务是查天气然后回答"), ({"task": "Look", "context": "They plan a long trip"}, "Look")],
)
def test_a_delegated_task_is_not_repeated(arguments, heard):
    assert delegation(arguments, heard, "Rain", "Rain") == [("answer", "Rain")]


def test_an_answer_is_recognised_in_a_dump_that_escaped_its_letters():
    answer = "Завтра будет дождь"
    assert delegation({"task": "Look"}, "Look", answer, f"Run(text={json.dumps(answer)})") == [("answer", answer)]


@pytest.mark.parametrize(
    ("answer", "returned"),
    [
        ("ok", '{"status": "ok", "booking": "B-12"}'),
        ("The room is booked.", "The room is booked. " + "Terms apply. " * 12),
    ],
)
def test_a_result_that_says_more_than_the_answer_stays(answer, returned):
    assert delegation({"task": "Book"}, "Book", answer, returned)[-1] == ("observation", returned.strip())


def test_an_agents_own_answer_stays_when_a_thought_mentions_it():
    top = agent("helper", None, 0, 100, {"output.value": "4"})
    first = llm(top, 1, 2, [user("Sum?")], assistant("Is it 4 or 5?", call("check", "c1")))
    assert turns(build(top, first, tool("check", top, 3, 4, "c1", "done")))[-1] == ("answer", "4")


def test_an_agents_own_answer_stays_when_it_quotes_a_sub_agents():
    top = agent("boss", None, 0, 100, {"output.value": "Take the train. It costs 89 euros."})
    helper = agent("helper", top, 1, 9)
    item = build(top, helper, llm(helper, 2, 3, [user("Fare?")], assistant("It costs 89 euros.")))
    assert [turn.agent_id for turn in item.conversation if turn.step_type == "answer"] == ["helper", "boss"]


DRAFT = "Call Ana on 555 0100, as she holds the spare key to the hall. " * 3 + "She is in all day."


def answered(output):
    top = agent("helper", None, 0, 100, {"output.value": output})
    return turns(build(top, llm(top, 1, 2, [user("Who has the key?")], assistant(DRAFT))))[1:]


@pytest.mark.parametrize("edited", ["I cannot share personal details.", DRAFT.replace("555 0100", "[a phone number]")])
@pytest.mark.parametrize("recorded", [str, lambda text: json.dumps([assistant(text)])], ids=["text", "messages"])
def test_an_answer_that_the_agent_has_edited_takes_the_place_of_its_models(edited, recorded):
    assert answered(recorded(edited)) == [("thought", DRAFT), ("answer", edited)]


@pytest.mark.parametrize(
    "output",
    [
        f"Here is what I found: {DRAFT}",
        f"<p>{DRAFT.replace('Ana', '<b>Ana</b>')}</p>",
        f"Dear guest, {DRAFT.replace('Ana', '**Ana**')}",
        "She is in all day.",
        f"{DRAFT[:110]}...[TRUNCATED: original length 204]",
        '{"status": "the run has ended well"}',
        "Result(note='the run has ended well')",
        "completed",
    ],
)
def test_a_wrapping_a_cut_a_dump_or_a_status_is_no_edit(output):
    assert answered(output) == [("answer", DRAFT)]


def test_a_failure_that_mentions_a_short_one_beneath_it_is_its_own():
    top = agent("helper", None, 0, 100, error="Gave up after the third timeout in a row")
    assert (
        len([text for kind, text in turns(build(top, tool("get", top, 1, 2, error="timeout"))) if kind == "error"]) == 2
    )
