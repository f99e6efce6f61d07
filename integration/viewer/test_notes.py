"""Notes while labelling, and the page on which they are grouped into failure modes."""

import pytest
from playwright.sync_api import expect

from integration.viewer.annotating import (
    between_polls,
    expect_progress,
    expect_said,
    labels,
    press,
    save_labels,
    ticked,
)
from integration.viewer.grouping import expect_runs, expect_stored, new_mode, open_notes, word_mode
from integration.viewer.pages import expect_open
from otel_runtree.labels.grouping import ModeEditor
from otel_runtree.labels.store import Answer, LabelStore
from tests.analysis.display.items import item, save, turn
from tests.labels.chats import judge
from tests.labels.stores import current_labels, save_answers
from tests.viewer.items import support


def chat(id, *more, **fields):
    texts = "How much?", "It costs 5.", *more
    return item(id, turns=[turn(text, turn_id=f"t{at}") for at, text in enumerate(texts)], **fields)


def noted(folder, id, text, turn_id=None, annotator="ada"):
    save(folder, run := chat(id))
    save_answers(folder, annotator, run, [Answer("verdict", "failure"), Answer("note", text, turn_id)], finish=True)


def modes(folder, *titles):
    editor = ModeEditor(folder, LabelStore(folder), ())
    for title in titles:
        editor.create(title, f"It is {title}.")
    return editor


def on_modes(folder):
    return [(id, name, value) for id, _, name, _, value in labels(folder) if name not in ("note", "verdict")]


def test_one_key_opens_a_note_on_the_run_or_on_the_turn_in_view(visit, tmp_path):
    page = visit(save(tmp_path, support("a")), "--annotator", "ada")
    expect_progress(page, "0 of 1")
    expect(page.locator(".turn")).to_have_count(8)
    press(page, "w")
    page.keyboard.type("slow, 123 wiz")
    press(page, "Escape", "i", "ArrowUp")
    expect(page.locator('[data-turn="s:1"] textarea')).to_be_focused()
    press(page, "ArrowDown", "ArrowDown", "ArrowDown")
    page.keyboard.type("<b>no retry</b>")
    expect(page.locator("textarea")).to_have_count(2)
    press(page, "Escape")
    save_labels(page, "3")
    assert [row[2:] for row in labels(tmp_path)] == [
        ("note", "", "slow, 123 wiz"),
        ("note", "s:4", "<b>no retry</b>"),
        ("verdict", "", "failure"),
    ]
    press(page, "u")
    expect_said(page, "undone")
    assert labels(tmp_path) == []
    expect(page.locator('[data-turn="s:4"] textarea')).to_have_value("<b>no retry</b>")


def test_a_note_is_an_answer_beside_ones_own_questions_and_outlasts_a_revision(visit, tmp_path):
    (tmp_path / "questions.toml").write_text('[[question]]\nname = "note"\ntype = "scale"\n')
    page = visit(save(tmp_path, chat("a")), "--annotator", "ada")
    expect_open(page, "a")
    press(page, "w", "Enter")
    expect_said(page, "Give an answer first")
    page.locator(".turn").last.hover()
    page.locator(".turn").last.get_by_role("button", name="+ Note").click()
    page.keyboard.type("made")
    save(tmp_path, chat("a", "Bye.", revision=2))
    expect(page.locator(".turn")).to_have_count(3)
    page.keyboard.type(" up")
    save_labels(page)
    assert labels(tmp_path) == [("a", "ada", "note_", "t1", "made up")]


def test_notes_are_grouped_by_keyboard_and_lead_to_their_turns(visit, tmp_path):
    noted(tmp_path, "a", "price from nowhere", "t1")
    noted(tmp_path, "b", "invented 5", annotator="bo")
    save_answers(tmp_path, "ada", chat("b"), [Answer("verdict", "failure")])
    noted(tmp_path, "c", "cost is wrong")
    save(tmp_path, chat("c", "Sorry, 6.", revision=2))
    page = visit(tmp_path, "--annotator", "ada")
    open_notes(page, 3)
    expect(page.locator(".listed-note:has(.stale) p")).to_have_text(["cost is wrong"])
    new_mode(page, "Made-up price", "No tool gave the price.")
    press(page, "j", "1", "j", "1")
    expect_stored(page, "the run has changed since the note")
    expect(page.locator("#note-totals")).to_have_text("3 notes, 0 not grouped")
    assert on_modes(tmp_path) == [("a", "made_up_price", "yes"), ("b", "made_up_price", "yes")]
    press(page, "k", "1")
    expect_runs(page, 1)
    assert on_modes(tmp_path) == [("a", "made_up_price", "yes")]
    press(page, "f")
    expect(page.locator(".listed-note p")).to_have_text(["invented 5"])
    press(page, "f", "/")
    page.keyboard.type("NOWHERE")
    press(page, "Enter", "Enter")
    expect_open(page, "a")
    expect(page.locator(".turn.target textarea")).to_have_value("price from nowhere")


def test_finished_runs_come_back_for_new_modes_and_one_key_says_no_to_the_rest(visit, tmp_path):
    noted(tmp_path, "a", "wrong")
    page = visit(tmp_path, "--annotator", "ada")
    expect_progress(page, "1 of 1")
    editor = modes(tmp_path, "Price", "Date", "Tone")
    expect_progress(page, "0 of 1")
    expect(page.locator("#mode-questions .prompt")).to_have_text(["Price", "Date", "Tone"])
    press(page, "Enter")
    expect_said(page, "Answer this first: Price")
    expect(page.locator("#mode-meaning")).to_have_text("It is Price.")
    press(page, "1")
    editor.edit("price", "Cost", "It is wrong.")
    expect(page.locator("#mode-questions .prompt").first).to_have_text("Cost")
    save_labels(page, "z")
    expect_progress(page, "1 of 1")
    assert on_modes(tmp_path) == [("a", "cost", "yes"), ("a", "date", "no"), ("a", "tone", "no")]


@pytest.mark.parametrize(("grouped", "opened"), [("a", "c"), ("c", "a")], ids=["stays", "moves on"])
def test_leaving_the_notes_opens_another_run_only_if_the_open_one_is_still_finished(visit, tmp_path, grouped, opened):
    save(tmp_path, chat("a"), chat("b"), chat("c"))
    page = visit(tmp_path, "--annotator", "ada")
    for id in "abc":
        expect_open(page, id)
        if id == grouped:
            press(page, "w")
            page.keyboard.type("wrong")
            press(page, "Escape")
        save_labels(page, "3")
    open_notes(page, 1)
    with between_polls(page):
        new_mode(page, "Price", "It is wrong.")
        expect_runs(page, 1)
        press(page, "m")
        expect(page.locator("#mode-questions .prompt")).to_have_text(["Price"])
        expect_open(page, opened)
    expect_progress(page, "1 of 3")
    save_labels(page, "z")
    assert on_modes(tmp_path) == sorted([(grouped, "price", "yes"), (opened, "price", "no")])


def test_modes_are_renamed_merged_and_deleted_with_the_mouse_on_a_phone(visit, tmp_path):
    noted(tmp_path, "a", "price")
    noted(tmp_path, "b", "date")
    modes(tmp_path, "Price", "Date")
    page = visit(tmp_path, "--annotator", "ada", fragment="view=modes", viewport={"width": 390, "height": 800})
    page.get_by_role("checkbox", name="Price").click()
    expect_runs(page, 1, 0)
    page.locator(".listed-note p").last.click()
    page.get_by_role("checkbox", name="Date").click()
    expect_runs(page, 1, 1)
    page.get_by_role("button", name="Edit Price").click()
    word_mode(page, "<i>Cost</i>", "It is wrong.")
    expect(page.locator(".mode h3 bdi")).to_have_text(["<i>Cost</i>", "Date"])
    page.get_by_role("button", name="Merge Date").click()
    page.locator(".other-mode").click()
    word_mode(page, "Fact", "A fact is wrong.")
    expect_runs(page, 2)
    assert on_modes(tmp_path) == [("a", "fact", "yes"), ("b", "fact", "yes")]
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.get_by_role("button", name="Delete Fact").click()
    page.click("#mode-submit")
    expect(page.locator("#note-totals")).to_have_text("2 notes, 2 not grouped")
    assert on_modes(tmp_path) == []


@pytest.mark.parametrize("is_undone", [False, True], ids=["unsaved", "undone"])
def test_answers_from_before_a_merge_are_dropped_and_asked_again(visit, tmp_path, is_undone):
    editor = modes(save(tmp_path, chat("a")), "Rude", "Price")
    page = visit(tmp_path, "--annotator", "ada")
    expect(page.locator("#mode-questions .prompt")).to_have_count(2)
    press(page, "3", "2", "1")
    expect(ticked(page)).to_have_count(3)
    if is_undone:
        save_labels(page)
    editor.merge(["rude", "price"], "Rude", "Either.")
    expect(page.locator("#mode-questions .prompt")).to_have_count(1)
    if is_undone:
        press(page, "u")
        expect_said(page, "is undone")
    expect(page.locator("#label-notice")).to_contain_text("Dropped 2 unsaved answers whose mode was merged or deleted")
    press(page, "Enter")
    expect_said(page, "Answer this first: Rude")
    assert current_labels(tmp_path) == []
    save_labels(page, "1")
    assert on_modes(tmp_path) == [("a", "rude", "yes")]


def test_an_unsaved_answer_to_a_deleted_mode_is_not_shown_for_a_new_one(visit, tmp_path):
    editor = modes(save(tmp_path, chat("a")), "价格")
    page = visit(tmp_path, "--annotator", "ada")
    expect(page.locator("#mode-questions .prompt")).to_have_text(["价格"])
    press(page, "3", "1")
    expect(ticked(page)).to_have_count(2)
    with between_polls(page):
        editor.delete("mode")
        editor.create("粗鲁", "Something else.")
        press(page, "Enter")
        expect_said(page, "Answer this first: 粗鲁")
    expect(ticked(page)).to_have_count(1)
    assert current_labels(tmp_path) == []


@pytest.mark.parametrize("first", [[], [turn("How dear?", turn_id="other")]], ids=["removed", "replaced"])
def test_a_note_whose_turn_goes_while_it_is_typed_goes_on_in_the_note_on_the_run(visit, tmp_path, first):
    page = visit(save(tmp_path, chat("a"), chat("b")), "--annotator", "ada")
    expect_open(page, "a")
    save_labels(page, "1")
    expect_open(page, "b")
    press(page, "w")
    page.keyboard.type("slow")
    press(page, "Escape", "i")
    page.keyboard.type("the agent ")
    save(tmp_path, item("b", turns=[*first, turn("It costs 5.", turn_id="t1")], revision=2))
    expect(page.locator("#label-notice")).to_contain_text("is now in the note on the run")
    page.keyboard.type("guessed")
    press(page, "Escape")
    save_labels(page, "3")
    assert labels(tmp_path) == [
        ("a", "ada", "verdict", "", "success"),
        ("b", "ada", "note", "", "slow\nthe agent guessed"),
        ("b", "ada", "verdict", "", "failure"),
    ]


def test_a_note_keeps_the_focus_when_its_turn_is_reworded(visit, tmp_path):
    page = visit(save(tmp_path, chat("a")), "--annotator", "ada")
    expect_open(page, "a")
    press(page, "3", "i")
    page.keyboard.type("the agent ")
    save(tmp_path, item("a", turns=[turn("How dear?", turn_id="t0"), turn("It costs 5.", turn_id="t1")], revision=2))
    expect(page.locator("#label-notice")).to_contain_text("1 turn is new or changed")
    page.keyboard.type("guessed")
    expect(page.locator('[data-turn="t0"] textarea')).to_have_value("the agent guessed")


def test_the_keys_are_shortcuts_again_after_a_save_from_a_note_on_the_last_run(visit, tmp_path):
    page = visit(save(tmp_path, chat("a")), "--annotator", "ada")
    expect_open(page, "a")
    press(page, "3", "w")
    page.keyboard.type("bad")
    save_labels(page)
    press(page, "u")
    expect_said(page, "is undone")
    expect(page.locator("#run-note textarea")).to_have_value("bad")


def test_an_undo_that_grouping_has_overtaken_says_so(visit, tmp_path):
    page = visit(save(tmp_path, chat("a")), "--annotator", "ada")
    expect_open(page, "a")
    save_labels(page, "3", "w", "x")
    open_notes(page, 1)
    new_mode(page, "Rude", "It is rude.")
    press(page, "m", "u")
    expect_said(page, "by grouping its notes")


def test_another_persons_note_keeps_its_underscores(visit, tmp_path):
    noted(tmp_path, "a", "get_price failed", annotator="bo")
    page = visit(tmp_path, "--annotator", "ada")
    expect_open(page, "a")
    press(page, "a")
    expect(page.locator("#other-labels b")).to_have_text(["get_price failed"])


def test_a_judges_note_is_hidden_until_asked_for_and_gives_no_yes_on_an_unread_run(visit, tmp_path):
    (runs := tmp_path / "runs").mkdir()
    noted(runs, "a", "mine")
    judge(save(runs, chat("b")), "mini", {"item_id": "b", "scheme": "note", "value": "made up"})
    page = visit(runs, "--annotator", "ada")
    open_notes(page, 1)
    press(page, "a", "j")
    expect(page.locator(".listed-note p")).to_have_text(["mine", "made up"])
    new_mode(page, "Made up", "No tool gave it.")
    expect_stored(page, "no yes is stored: you have not labelled the run as it is now")
    assert on_modes(runs) == []


def test_a_yes_that_is_chosen_again_on_the_run_outlasts_its_note(visit, tmp_path):
    noted(tmp_path, "a", "curt")
    page = visit(tmp_path, "--annotator", "ada")
    open_notes(page, 1)
    new_mode(page, "Rude", "It is rude.")
    press(page, "m")
    page.locator('[data-question="rude"] .option[aria-checked="true"]').click()
    save_labels(page)
    open_notes(page, 1)
    press(page, "1")
    expect(page.locator("#note-totals")).to_have_text("1 note, 1 not grouped")
    assert on_modes(tmp_path) == [("a", "rude", "yes")]


def test_a_merged_no_is_asked_again_if_an_unsaved_yes_was_to_change_a_part(visit, tmp_path):
    editor = modes(save(tmp_path, chat("a")), "Rude", "Price")
    page = visit(tmp_path, "--annotator", "ada")
    expect(page.locator("#mode-questions .prompt")).to_have_count(2)
    save_labels(page, "3", "z")
    page.locator('[data-question="price"] .option').first.click()
    editor.merge(["rude", "price"], "Rude", "Either.")
    expect(page.locator("#label-notice")).to_contain_text("Dropped 1 unsaved answer")
    page.locator("#save").click()
    expect_said(page, "Answer this first: Rude")
    save_labels(page, "1")
    assert on_modes(tmp_path) == [("a", "rude", "yes")]
