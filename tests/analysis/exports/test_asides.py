"""What each export makes of asides, and of turns that the application wrote."""

from collections import Counter

from otel_runtree.analysis.exports import tables
from otel_runtree.analysis.exports.atif import trajectory
from otel_runtree.analysis.exports.chats import ChatWriter
from tests.aside_items import ANSWER, QUESTION, SUMMARY, TITLE, said, with_asides, with_scripted_roles, with_turns
from tests.sources.examples import items_of


def chats(item, agent=None):
    losses = Counter()
    lines = ChatWriter(losses, for_trl=False, agent=agent, with_history=False).lines(item)
    return [line["messages"] for line in lines], +losses


def test_asides_are_left_out_of_chats_and_counted_unless_their_agent_is_named():
    [chat], losses = chats(with_asides())
    assert chat[-1]["content"] == ANSWER
    assert losses["turns of asides left out, such as a summariser's or a guard's"] == 9
    [chat], losses = chats(with_asides(), "guard")
    assert ([message["content"] for message in chat[1:]], losses) == ([f"Check: {QUESTION}", "safe"], {})


def test_a_chat_opens_with_one_question_though_a_summary_was_sent_as_the_assistants():
    [chat], _ = chats(with_scripted_roles())
    assert [message["role"] for message in chat] == ["system", "system", "user", "assistant", "user", "assistant"]


def test_a_summary_can_open_a_chat_and_what_the_application_wrote_is_not_learned():
    scripted = {"origin": "prompt", "sent_as": "assistant"}
    item = with_turns(
        said("1", "desk", "system", SUMMARY, origin="summary"),
        said("2", "desk", "system", "Understood.", **scripted),
        said("3", "desk", "user", QUESTION),
        said("4", "desk", "answer", ANSWER),
        said("5", "desk", "system", "Anything else?", **scripted),
    )
    [chat], _ = chats(item)
    expected = [("user", None), ("assistant", 0), ("user", None), ("assistant", None)]
    assert [(message["role"], message.get("weight")) for message in chat] == expected


def test_a_trajectory_marks_asides_and_reads_back_with_the_same_totals_and_user(tmp_path):
    written = trajectory(with_asides(), Counter())
    steps = {step["message"]: step for step in written["steps"]}
    assert (steps[TITLE]["extra"], steps[TITLE]["metrics"]["prompt_tokens"]) == ({"aside": True}, 100)
    assert (steps[f"So far: {SUMMARY}"]["source"], steps[f"So far: {SUMMARY}"]["extra"]) == (
        "user",
        {"origin": "summary"},
    )
    assert "extra" not in steps[ANSWER]
    assert written["subagent_trajectories"][0]["extra"] == {"aside": True}
    results = [result for step in written["steps"] for result in step.get("observation", {}).get("results", ())]
    assert [result["content"] for result in results if "content" in result] == ["packed", ""]
    [back] = items_of(tmp_path, written)
    assert (back.usage.input_tokens, back.usage.output_tokens) == (700, 70)
    assert [turn.text for turn in back.conversation if turn.step_type == "user"] == [QUESTION]


def test_a_trajectory_has_the_roles_that_the_model_saw_and_reads_back_with_the_authors(tmp_path):
    written = trajectory(with_scripted_roles(), Counter())
    assert [step["source"] for step in written["steps"]] == ["system", "agent", "user", "agent", "user", "agent"]
    [back] = items_of(tmp_path, written)
    assert [turn.text for turn in back.conversation if turn.step_type == "user"] == ["List the files."]
    assert [turn.text for turn in back.conversation if turn.step_type == "observation"] == ["setup.py"]


def test_the_tables_mark_asides_and_keep_their_tokens():
    rows = list(tables.rows(with_asides()))
    runs = [row for table, row in rows if table == "runs"]
    assert [sum(row["input_tokens"] or 0 for row in runs if row["aside"] is aside) for aside in (True, False)] == [
        400,
        300,
    ]
    turns = {
        row["turn_id"]: (row["aside"], row["origin"], row["sent_as"], row["text"]) for t, row in rows if t == "turns"
    }
    assert turns["summary"] == (False, "summary", "user", f"So far: {SUMMARY}")
    assert (turns["title"], rows[0][1]["turns"]) == ((True, None, None, TITLE), 8)


def test_first_instructions_open_a_chat_and_changed_ones_keep_their_place_as_a_user_message():
    item = with_turns(
        said("1", "desk", "user", QUESTION),
        said("2", "desk", "thought", "Let me see."),
        said("3", "desk", "system", "Be brief."),
        said("4", "desk", "answer", ANSWER),
        said("5", "desk", "system", "Now be formal."),
        said("6", "desk", "answer", "Good day to you."),
    )
    [chat], losses = chats(item)
    given = [(message["role"], message["content"]) for message in chat if message["role"] != "assistant"]
    assert given == [("system", "Be brief."), ("user", QUESTION), ("user", "Now be formal.")]
    assert losses == {"instructions after a chat's opening, which became user messages": 1}
