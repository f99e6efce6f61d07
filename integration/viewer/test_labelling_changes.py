"""A label covers only what its annotator saw, also when the run changes before, during or after the labelling."""

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from integration.viewer.annotating import (
    between_polls,
    expect_progress,
    expect_said,
    labels,
    press,
    rows,
    save_labels,
    ticked,
)
from integration.viewer.pages import expect_listed, expect_open
from otel_runtree.labels.store import Answer, LabelStore
from otel_runtree.model.questions import DEFAULT_QUESTIONS
from tests.analysis.display.items import item, save, turn
from tests.aside_items import TITLE, turn_of, with_asides
from tests.labels.chats import judge, message, store, trace_id
from tests.labels.stores import save_answers

ON_TURNS_ONLY = '[[question]]\nname = "faults"\ntype = "multiple"\noptions = ["rude", "wrong"]\nturns = {}\n'
WITH_NOTE = """
[[question]]
name = "solved"
type = "choice"
options = ["yes", "no"]
required = true

[[question]]
name = "note"
type = "text"
"""
SUCCESS = Answer("verdict", "success")


def chat(revision=1, id="a", **texts):
    """A run of thoughts. Each keyword is the id of one."""
    return item(id, turns=[turn(text, turn_id=key) for key, text in texts.items()], revision=revision)


def approve(folder, name, labelled, *on_turns):
    save_answers(folder, name, labelled, [SUCCESS, *on_turns], DEFAULT_QUESTIONS, finish=True)


def expect_unread(page, *texts):
    expect(page.locator(".turn", has_text="new or changed").locator(".text")).to_have_text(list(texts))


def notice(page):
    return page.locator("#label-notice [role=status]")


def test_a_changed_run_returns_to_the_queue_with_its_turns_marked_and_its_answers_as_earlier(visit, tmp_path):
    filler = {f"f{at}": f"Step {at}" for at in range(60)}
    on_turns = [Answer("step_errors", ["unsafe"], "one"), Answer("step_errors", ["made_up"], "two")]
    approve(tmp_path, "ada", chat(one="First", two="Second", **filler), *on_turns)
    save(tmp_path, chat(2, one="First", two="Reworded", **filler, last="Added"))
    page = visit(tmp_path, "--annotator", "ada")
    expect(notice(page)).to_have_text("This run has changed since you labelled it. 2 turns are new or changed.")
    expect_unread(page, "Reworded", "Added")
    expect(page.locator(".flag.earlier")).to_have_text(["earlier: made up", "earlier: success"])
    expect(ticked(page)).to_have_text(["6unsafe"])
    press(page, "c", "c")
    expect(page.get_by_text("Added", exact=True)).to_be_in_viewport()
    press(page, "Enter")
    expect_said(page, "Answer this first")
    page.locator(".turn").get_by_role("button", name="Use again").click()
    save_labels(page, "v", "3")
    expect(notice(page)).to_have_text("")
    expect_unread(page)
    assert sorted(rows(tmp_path, "value", "stale")) == [("failure", False), ("made_up", False), ("unsafe", False)]


def test_an_earlier_answer_that_is_not_given_again_can_be_withdrawn(visit, tmp_path):
    approve(tmp_path, "ada", chat(one="First"), Answer("step_errors", ["unsafe"], "one"))
    page = visit(save(tmp_path, chat(2, one="Reworded")), "--annotator", "ada")
    expect_unread(page, "Reworded")
    save_labels(page, "1", "n", "Backspace")
    assert rows(tmp_path, "value", "stale") == [("success", False)]


def test_a_new_turn_in_an_aside_is_unfolded(visit, tmp_path):
    earlier = with_asides()
    turn_of(earlier, "title").text = "Another title"
    approve(tmp_path, "ada", earlier)
    page = visit(save(tmp_path, with_asides()), "--annotator", "ada")
    expect(page.locator(".turn.unread").get_by_text(TITLE, exact=True)).to_be_visible()


def test_the_marks_the_filters_and_the_progress_follow_staleness(visit, tmp_path):
    for id in "ab":
        approve(tmp_path, "ada", chat(id=id, one="First"))
    save(tmp_path, chat(id="a", one="First"), chat(id="b", one="First"))
    page = visit(tmp_path, "--annotator", "ada", fragment="run=a&filter=labelled")
    expect_listed(page, "a", "b")
    expect_progress(page, "2 of 2")
    save(tmp_path, chat(2, "a", renamed="First"), chat(2, "b", one="First", two="Second"))
    expect_listed(page, "a")
    expect_progress(page, "1 of 2")
    page.select_option("#filter", "unlabelled")
    expect_listed(page, "b")
    page.select_option("#filter", "all")
    expect_listed(page, "a", "b")
    expect(page.locator(".listed", has=page.locator(".tick")).locator(".task")).to_have_text(["Task a"])


def test_enter_after_a_revision_does_not_approve_it(visit, tmp_path):
    page = visit(save(tmp_path, chat(one="First")), "--annotator", "ada")
    expect_open(page, "a")
    press(page, "1")
    save(tmp_path, chat(2, one="First", two="Second"))
    expect(page.locator(".turn")).to_have_count(2)
    press(page, "Enter", "Enter")
    expect_said(page, "Answer this again")
    expect(notice(page)).to_have_text("This run has changed since you opened it. 1 turn is new or changed.")
    expect(page.locator(".flag.earlier")).to_have_text("earlier: success")
    expect(ticked(page)).to_have_count(0)
    assert LabelStore(tmp_path).label_sets() == []
    save_labels(page, "1")
    assert rows(tmp_path, "value", "stale") == [("success", False)]


def test_a_reader_without_answers_is_told_of_each_revision(visit, tmp_path):
    page = visit(save(tmp_path, chat(one="First")), "--annotator", "ada")
    expect_open(page, "a")
    save(tmp_path, chat(2, two="Second"))
    expect_unread(page, "Second")
    save(tmp_path, chat(3, renamed="Second", three="Third"))
    expect_unread(page, "Second", "Third")


def test_a_revision_that_the_page_has_not_heard_of_is_not_covered(visit, tmp_path):
    page = visit(save(tmp_path, chat(one="First")), "--annotator", "ada")
    expect_open(page, "a")
    with between_polls(page):
        save(tmp_path, chat(2, one="First", two="Second"))
        while len(page.evaluate("fetch('run?id=a').then((reply) => reply.json())")["turns"]) < 2:
            page.wait_for_timeout(50)
        press(page, "1", "n", "6", "Enter")
        expect(page.locator("#label-message")).to_contain_text("Saved")
        assert sorted(rows(tmp_path, "value", "stale")) == [("success", True), ("unsafe", False)]
        expect_said(page, "the run has changed meanwhile")
    expect_unread(page, "Second")
    expect_progress(page, "0 of 1")
    # An unticked box counts as a "no" only on the turns with which the run was finished.
    [label_set] = LabelStore(tmp_path).label_sets()
    assert [seen.id for seen in label_set.finished["step_errors"]] == ["one"]


def test_without_a_required_question_a_revision_must_be_read_too(visit, tmp_path):
    (tmp_path / "questions.toml").write_text(ON_TURNS_ONLY)
    page = visit(save(tmp_path, chat(one="First")), "--annotator", "ada")
    expect_open(page, "a")
    press(page, "n", "1")
    save(tmp_path, chat(2, one="First", two="Second"))
    expect(page.locator(".turn")).to_have_count(2)
    press(page, "Enter")
    expect_said(page, "Check your answers")
    assert LabelStore(tmp_path).label_sets() == []
    save_labels(page, "x")
    expect_progress(page, "1 of 1")
    assert labels(tmp_path) == [("a", "ada", "faults", "one", "rude")]


@pytest.mark.parametrize("is_away", [False, True], ids=["on the run", "on another run"])
def test_unsaved_answers_follow_their_turns(visit, tmp_path, is_away):
    save(tmp_path, chat(one="Kept", two="To reword", three="To remove"), chat(id="b"))
    page = visit(tmp_path, "--annotator", "ada")
    expect_open(page, "a")
    press(page, "n", "1", "n", "2", "n", "3")
    if is_away:
        press(page, "s")
        expect_open(page, "b")
    # The first turn gets another id, and a new turn takes the one that it had.
    save(tmp_path, chat(2, one="Added", moved="Kept", two="Reworded"), chat(id="c"))
    expect_progress(page, "0 of 3")
    if is_away:
        page.click("#left-unsaved")
    expect_unread(page, "Added", "Reworded")
    expect(page.locator(".turn", has=ticked(page)).locator(".text")).to_have_text(["Kept"])
    expect(notice(page)).to_contain_text("Dropped 1 unsaved answer")
    press(page, "v", "1", "Enter")
    expect_said(page, "Answer this again: Errors in this step")
    save_labels(page, "Backspace")
    assert [row[3:] for row in labels(tmp_path)] == [("moved", "wrong_tool"), ("", "success")]


def test_a_revision_with_the_same_words_keeps_every_answer_and_the_marked_question(visit, tmp_path):
    page = visit(save(tmp_path, chat(one="First")), "--annotator", "ada")
    expect_open(page, "a")
    press(page, "1", "n", "1")
    save(tmp_path, replace(chat(2, renamed="First"), task_description="Task done"))
    expect_open(page, "done")
    save_labels(page, "2")
    assert [row[3:] for row in labels(tmp_path)] == [
        ("renamed", "bad_arguments"),
        ("renamed", "wrong_tool"),
        ("", "success"),
    ]


def test_a_note_that_is_being_typed_outlasts_a_revision(visit, tmp_path):
    (tmp_path / "questions.toml").write_text(WITH_NOTE)
    page = visit(save(tmp_path, chat(one="First")), "--annotator", "ada")
    expect_open(page, "a")
    press(page, "1", "v", *"slow")
    save(tmp_path, chat(2, one="First", two="Second"))
    expect(page.locator(".flag.earlier")).to_have_text(["earlier: yes", "earlier: slow"])
    press(page, *"ly", "Enter")
    expect_said(page, "Answer this again: solved")
    save_labels(page, "y")
    assert sorted(rows(tmp_path, "value", "stale")) == [("slowly", False), ("yes", False)]


def test_others_labels_say_who_is_a_judge_what_is_stale_and_where_it_was_given(visit, tmp_path):
    runs, first, second = tmp_path / "runs", message(1, "Hello?", "Hello."), message(2, "Bye?", "Bye.")
    traces = store(runs, first, second)
    approve(runs, "grace", traces[trace_id(1)])
    approve(runs, "bo", store(tmp_path / "earlier", first, by="session")["s1"])
    judge(runs, "critic", {"item_id": trace_id(2), "verdict": "failure"})
    page = visit(runs, "--annotator", "ada", "--by", "session")
    expect(page.locator(".turn")).to_have_count(4)
    expect(page.locator(".others .note")).to_have_count(0)
    press(page, "a")
    expect(page.locator(".others .note")).to_have_count(3)
    assert sorted(page.locator(".others .note").all_text_contents()) == [
        "bo: successstale",
        "critic (judge): failureon the trace of turns 3-4",
        "grace: successon the trace of turns 1-2",
    ]


def test_a_session_says_that_it_is_labelled_through_its_traces(visit, tmp_path):
    runs, traces = tmp_path / "runs", [message(1, "Hello?", "Hello."), message(2, "Bye?", "Bye.")]
    for trace in store(runs, *traces).values():
        approve(runs, "ada", trace)
    page = visit(runs, "--annotator", "ada", "--by", "session")
    expect(notice(page)).to_have_text("This run counts as labelled through your labels on its traces.")
    expect(page.locator(".others .flag")).to_have_text(["you: success"] * 2)
    expect(ticked(page)).to_have_count(0)
    store(runs, *traces, message(3, "More?", "More."))
    expect(notice(page)).to_contain_text("This run has changed")
    expect_unread(page, "More?", "More.")
    expect_progress(page, "0 of 1")


def test_a_trace_says_that_it_is_labelled_through_its_session(visit, tmp_path):
    runs, traces = tmp_path / "runs", [message(1, "Hello?", "Hello."), message(2, "Bye?", "Bye.")]
    store(runs, *traces)
    approve(runs, "ada", store(tmp_path / "joined", *traces, by="session")["s1"])
    page = visit(runs, "--annotator", "ada")
    expect(notice(page)).to_have_text("This run counts as labelled through your labels on its session.")
    expect(page.locator(".others .note")).to_have_text("you: successon the session")
    expect_progress(page, "2 of 2")
    save_labels(page, "3")
    expect(notice(page)).to_have_text("")
