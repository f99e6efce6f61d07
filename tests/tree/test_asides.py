"""Model calls beside the dialogue, and calls that only look like them."""

import pytest

from tests.builders import agent, assistant, build, call, codes, llm, result, run_of, span, system, tool, totals, user

QUESTION, ANSWER = "Is the ferry running today?", "Yes, it leaves the quay at noon."


def asides(item):
    return [turn.text for turn in item.conversation if turn.aside and turn.step_type == "answer"]


def dialogue(item):
    return [(turn.step_type, turn.text) for turn in item.conversation if not turn.aside and turn.step_type != "system"]


def steps(*calls, recorded=()):
    """A run of single calls, each given as its instructions, its prompt and its reply."""
    top = span("desk", None, 0, 99, recorded)
    spans = [
        llm(top, 10 * at + 1, 10 * at + 5, [system(instructions), user(prompt)], assistant(reply))
        for at, (instructions, prompt, reply) in enumerate(calls)
    ]
    return build(top, *spans)


MAIN = ("You mind the harbour desk.", QUESTION, ANSWER)


@pytest.mark.parametrize("verdict", ["Fahrplan", '{"ziel": "Fahrplan"}', "ERLAUBT: eine Frage zur Fähre"])
def test_a_verdict_on_a_question_that_another_answers_is_an_aside_in_any_language(verdict):
    item = steps(("Wähle den Schalter.", f"Anfrage: {QUESTION}", verdict), MAIN)
    assert (asides(item), dialogue(item), codes(item)) == ([verdict], [("user", QUESTION), ("answer", ANSWER)], set())
    assert (item.conversation[0].text, totals(item), run_of(item, "llm-1").aside) == (QUESTION, (20, 4), True)


def test_a_call_after_the_recorded_output_is_an_aside():
    after = ("Schreib eine Notiz.", f"{QUESTION}\n{ANSWER}", "Der Gast fragte nach der Fähre am Mittag.")
    assert asides(steps(MAIN, after, recorded={"output.value": ANSWER})) == [after[2]]


def test_without_that_evidence_a_last_step_in_prose_is_the_answer():
    after = ("Summarise the notes for the traveller.", f"{QUESTION}\n{ANSWER}", "There is one crossing, at twelve.")
    item = steps(MAIN, after)
    assert (asides(item), dialogue(item)[-1], codes(item)) == ([], ("answer", after[2]), set())


def test_the_recorded_output_outranks_what_the_instructions_say():
    after = ("Write a title.", ANSWER, "Noon ferry")
    assert asides(steps(MAIN, after)) == ["Noon ferry"]
    assert asides(steps(MAIN, after, recorded={"output.value": "Noon ferry"})) == []


def test_a_few_words_after_the_answer_with_no_other_evidence_are_in_doubt():
    item = steps(MAIN, ("Kürze.", ANSWER, "Fähre um zwölf"))
    assert (asides(item), codes(item)) == ([], {"uncertain_answer"})


def test_a_batch_of_classifications_has_no_dialogue_to_stand_beside():
    top = span("batch", None, 0, 99)
    calls = [
        llm(top, at, at + 1, [user(f"Classify: parcel number {at} is late")], assistant("late")) for at in (1, 3, 5)
    ]
    assert asides(build(top, *calls)) == []


def test_a_summariser_is_counted_stands_where_it_ran_and_is_said_once():
    top, asked, summary = agent("clerk", None, 0, 99), assistant(call("look", "c1")), "Der Gast will heute übersetzen."
    item = build(
        top,
        llm(top, 1, 2, [user(QUESTION)], asked),
        tool("look", top, 3, 4, "c1", "one sailing, at 12:00"),
        llm(top, 5, 6, [user(f"Kürze dies ab:\nGast: {QUESTION}")], assistant(summary)),
        llm(top, 7, 8, [user(f"Bisher: {summary}"), asked, result("c1", "one sailing, at 12:00")], assistant(ANSWER)),
    )
    assert [(turn.step_type, turn.aside, turn.origin, turn.text) for turn in item.conversation[3:]] == [
        ("system", True, "prompt", "Kürze dies ab:\nGast: [shown above]"),
        ("answer", True, None, summary),
        ("system", False, "summary", "Bisher: [shown above]"),
        ("answer", False, None, ANSWER),
    ]
    assert (totals(item), codes(item)) == ((30, 6), set())
    assert item.messages()[-2] == {"role": "user", "content": f"Bisher: {summary}"}


def test_a_span_marked_as_a_guard_holds_an_aside_even_if_it_stops_the_run():
    top = agent("clerk", None, 0, 9, error="Blocked")
    guard = span("screen", top, 1, 5, {"openinference.span.kind": "GUARDRAIL"})
    item = build(top, guard, llm(guard, 2, 3, [user(QUESTION)], assistant("That is outside of our remit.")))
    assert (asides(item), dialogue(item)) == (
        ["That is outside of our remit."],
        [("user", QUESTION), ("error", "Blocked")],
    )


DRAFTS = ("The ferry probably goes at some point.", "The ferry leaves the quay at noon.")


@pytest.mark.parametrize(
    ("critiques", "last_answer", "warnings"),
    [
        (("REDO: give the time.", "FINE: it is clear."), DRAFTS[1], set()),
        (("It would be better with the time in it.", "That reads well now, I think."), None, {"uncertain_answer"}),
    ],
)
def test_the_drafts_that_a_critic_is_given_are_no_summaries(critiques, last_answer, warnings):
    item = steps(
        ("You write notices.", QUESTION, DRAFTS[0]),
        ("You read notices.", DRAFTS[0], critiques[0]),
        ("You write notices.", f"Mend this:\n{DRAFTS[0]}\n{critiques[0]}", DRAFTS[1]),
        ("You read notices.", DRAFTS[1], critiques[1]),
    )
    said = [text for _, text in dialogue(item)]
    assert (set(DRAFTS) <= set(said), said[-1], codes(item)) == (True, last_answer or critiques[1], warnings)


@pytest.mark.parametrize(
    ("instructions", "is_aside"), [("Remember what the traveller needs.", True), ("You are the night clerk.", False)]
)
def test_a_later_call_on_the_question_alone_is_an_aside_by_its_words_or_else_a_doubt(instructions, is_aside):
    top, note = span("desk", None, 0, 99), "They want to cross the water today."
    asked, heard = assistant(call("look", "c1")), [system(MAIN[0]), user(QUESTION)]
    item = build(
        top,
        llm(top, 1, 2, heard, asked),
        llm(top, 5, 6, [*heard, asked, result("c1", "12:00")], assistant(ANSWER)),
        llm(top, 8, 9, [system(instructions), user(QUESTION)], assistant(note)),
    )
    assert (asides(item), codes(item)) == (([note], set()) if is_aside else ([], {"uncertain_answer"}))


def test_a_guards_span_around_the_only_call_leaves_its_answer_in_the_dialogue():
    top = span("desk", None, 0, 99)
    guard = span("guarded", top, 0, 90, {"openinference.span.kind": "GUARDRAIL"})
    item = build(top, guard, llm(guard, 1, 5, [user(QUESTION)], assistant(ANSWER)))
    assert dialogue(item) == [("user", QUESTION), ("answer", ANSWER)]


def test_an_object_that_is_extracted_from_an_answer_stays_the_last_answer():
    item = steps(MAIN, ("Fill in the form.", ANSWER, '{"running": true, "time": "12:00"}'))
    assert (asides(item), dialogue(item)[-1][1]) == ([], '{"running": true, "time": "12:00"}')


def test_a_manager_that_passes_its_sub_agents_answer_on_is_no_aside():
    top = agent("manager", None, 0, 99, {"output.value": ANSWER})
    clerk, opening = agent("clerk", top, 10, 20), [system("You lead the desk."), user(QUESTION)]
    asking = assistant("I will run ask_clerk() to find that out.")
    item = build(
        top,
        llm(top, 1, 5, opening, asking),
        clerk,
        llm(clerk, 11, 15, [system("You know the timetable."), user(QUESTION)], assistant(ANSWER)),
        llm(
            top, 21, 25, [*opening, asking, user(f"Printed: {ANSWER}")], assistant("That settles it, so I hand it in.")
        ),
    )
    assert asides(item) == []
