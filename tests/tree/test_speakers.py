"""Who wrote a message in the user's role."""

import json

import pytest

from tests.builders import agent, assistant, build, call, codes, llm, result, span, system, tool, turns, user

QUESTION, ANSWER = "Is the ferry running today?", "Yes, it leaves the quay at noon."
FRAMEWORK = "strands.telemetry.tracer"


def said(item, step_type):
    return [turn.text for turn in item.conversation if turn.step_type == step_type and not turn.aside]


def prompts(item):
    return [(turn.origin, turn.text) for turn in item.conversation if turn.origin]


def follow_up(text, *, at=3, answer=ANSWER, **about_the_agent):
    top = agent("clerk", None, 0, 60_000, **about_the_agent)
    history = [user(QUESTION), assistant(answer), user(text)]
    return build(
        top, llm(top, 1, 2, history[:1], history[1]), llm(top, at, at + 1, history, assistant("Noted, thanks."))
    )


@pytest.mark.parametrize(
    "text",
    [
        "And tomorrow?",
        QUESTION,
        f'You said "{ANSWER}" but the quay is shut.',
        json.dumps({"reply": ANSWER}),
        "Give this chat a title and a summary of the conversation.",
    ],
)
def test_new_text_after_the_answer_is_the_users_whatever_it_quotes_or_asks(text):
    item = follow_up(text)
    assert (said(item, "user"), prompts(item), codes(item)) == ([QUESTION, text], [], set())


def test_within_a_frameworks_one_invocation_it_is_the_applications():
    item = follow_up("Validation feedback: give the time in figures.", scope=FRAMEWORK)
    assert (said(item, "user"), said(item, "thought"), codes(item)) == ([QUESTION], [ANSWER], set())
    assert prompts(item) == [("prompt", "Validation feedback: give the time in figures.")]


def test_a_long_wait_shows_a_person_even_there():
    assert said(follow_up("And tomorrow?", at=30_000, scope=FRAMEWORK), "user") == [QUESTION, "And tomorrow?"]


def test_a_commands_output_is_an_observation_that_an_export_sends_as_the_user():
    output = "<returncode>0</returncode>\n<output>noon</output>"
    item = follow_up(output, answer="```bash\ntimetable\n```")
    assert (said(item, "user"), said(item, "observation")) == ([QUESTION], [output])
    assert item.messages()[2] == {"role": "user", "content": output}


def test_a_prompt_shows_only_what_is_new_and_an_export_has_it_whole():
    top, prompt = span("chain", None, 0, 9), f"Translate this into Welsh for the notice board:\n{ANSWER}"
    first = llm(top, 1, 2, [system("Answer."), user(QUESTION)], assistant(ANSWER))
    second = llm(top, 3, 4, [system("Translate."), user(prompt)], assistant("Ydy, am hanner dydd o'r cei."))
    item = build(top, first, second)
    assert prompts(item) == [("prompt", "Translate this into Welsh for the notice board:\n[shown above]")]
    assert next(turn for turn in item.conversation if turn.origin).turn_id == f"{second.span_id}:user0"
    assert {"role": "user", "content": prompt} in item.messages()
    assert (said(item, "answer"), codes(item)) == (["Ydy, am hanner dydd o'r cei."], set())


def test_a_chat_that_packs_its_transcript_adds_only_the_users_new_words():
    top, packed = span("chat", None, 0, 9), f"User: {QUESTION}\nAI: {ANSWER}\nUser: Can I bring a bicycle?\nAI:"
    item = build(
        top, llm(top, 1, 2, [user(QUESTION)], assistant(ANSWER)), llm(top, 3, 4, [user(packed)], assistant("Yes."))
    )
    assert (said(item, "user"), said(item, "answer"), codes(item)) == (
        [QUESTION, "Can I bring a bicycle?"],
        [ANSWER, "Yes."],
        set(),
    )


def test_two_messages_in_a_row_are_both_the_users():
    item = build(llm(None, 1, 2, [user("Hello."), user(QUESTION)], assistant(ANSWER)))
    assert (said(item, "user"), codes(item)) == (["Hello.", QUESTION], set())


def test_context_beside_a_recorded_question_is_the_applications():
    top = agent("clerk", None, 0, 9, {"input.value": QUESTION})
    item = build(top, llm(top, 1, 2, [user("The traveller holds a season ticket."), user(QUESTION)], assistant(ANSWER)))
    assert (said(item, "user"), prompts(item)) == ([QUESTION], [("prompt", "The traveller holds a season ticket.")])
    assert codes(item) == {"uncertain_speaker"}


def test_a_long_template_is_shown_around_the_bare_question():
    context = "Sailings are suspended in a gale from the west. " * 20
    top = agent("clerk", None, 0, 9, {"input.value": QUESTION})
    item = build(top, llm(top, 1, 2, [user(f"{context}\nQuestion: {QUESTION}")], assistant(ANSWER)))
    assert (said(item, "user"), prompts(item)) == ([QUESTION], [("prompt", f"{context}\nQuestion: [shown above]")])
    assert item.messages()[:-1] == [{"role": "user", "content": f"{context}\nQuestion: {QUESTION}"}]


def test_a_message_in_the_middle_of_a_loop_is_in_doubt():
    top, asked = agent("clerk", None, 0, 9), assistant(call("look", "c1"))
    history = [user(QUESTION), asked, result("c1", "noon"), user("Keep it short.")]
    calls = llm(top, 1, 2, history[:1], asked), llm(top, 5, 6, history, assistant(ANSWER))
    item = build(top, *calls, tool("look", top, 3, 4, "c1"))
    assert (prompts(item), codes(item)) == ([("prompt", "Keep it short.")], {"uncertain_speaker"})


def test_new_text_for_another_agent_is_in_doubt_however_soon_it_comes():
    top = span("desk", None, 0, 9)
    first, second = agent("timetable", top, 1, 3), agent("tickets", top, 4, 7)
    calls = (
        llm(first, 1, 2, [user(QUESTION)], assistant(ANSWER)),
        llm(second, 5, 6, [user("What does a return cost?")], assistant("It costs twelve pounds.")),
    )
    item = build(top, first, second, *calls)
    assert (said(item, "user"), codes(item)) == ([QUESTION, "What does a return cost?"], {"uncertain_speaker"})


@pytest.mark.parametrize(("role", "sent_as"), [(user, None), (assistant, "assistant")])
def test_a_summary_with_no_span_is_a_summary_in_either_role(role, sent_as):
    top, summary = agent("clerk", None, 0, 9), "The traveller wants to cross to the island."
    asked = assistant("Looking.", call("look", "c1"))
    later = llm(top, 5, 6, [role(summary), asked, result("c1", "noon")], assistant(ANSWER))
    item = build(top, llm(top, 1, 2, [user(QUESTION)], asked), later)
    (turn,) = (turn for turn in item.conversation if turn.origin)
    assert (turn.origin, turn.text, turn.sent_as, codes(item)) == ("summary", summary, sent_as, set())
    assert turns(item)[-1] == ("answer", ANSWER)
