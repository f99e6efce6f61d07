"""A slip of the hand, a second tab or a restart must not store a false label, nor lose a true one."""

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
from integration.viewer.pages import expect_listed, expect_lit, expect_open, node
from otel_runtree.labels.store import Answer, LabelStore, new_save
from tests.analysis.display.items import item, save, team
from tests.aside_items import with_asides
from tests.viewer.items import fleet, support

ON_FIND = '[[question]]\nname = "apt"\ntype = "scale"\nturns = {{ tools = ["find"]{} }}\n'


def ask(folder, type, options=(), required=False):
    lines = ['name = "mood"', f'type = "{type}"', f"options = {list(options)}", f"required = {str(required).lower()}"]
    (folder / "questions.toml").write_text("\n".join(["[[question]]", *lines]))


def values(folder):
    return [row[-1] for row in labels(folder)]


def warns_on_closing(page):
    """The browser asks before it closes a page that cancels this event."""
    return not page.evaluate("dispatchEvent(new Event('beforeunload', { cancelable: true }))")


def two_tabs(visit, folder):
    save(folder, item("a"))
    tabs = [visit(folder, "--annotator", "ada") for _ in range(2)]
    for page in tabs:
        expect_open(page, "a")
    return tabs


def test_a_second_enter_does_not_label_the_next_run(visit, tmp_path):
    ask(tmp_path, "multiple", ["rude", "slow"])
    page = visit(save(tmp_path, item("a"), item("b"), item("c")), "--annotator", "ada")
    expect_open(page, "a")
    save_labels(page, "1")
    expect_open(page, "b")
    press(page, "Enter")
    expect_said(page, "Give an answer first")
    assert [found.item_id for found in LabelStore(tmp_path).label_sets()] == ["a"]
    save_labels(page, "x")
    expect_open(page, "c")
    expect(page.locator("#read")).to_have_attribute("aria-pressed", "false")
    expect_progress(page, "2 of 3")


def test_a_second_enter_does_not_save_the_answers_of_a_run_that_was_skipped(visit, tmp_path):
    page = visit(save(tmp_path, item("a"), item("b")), "--annotator", "ada")
    expect_open(page, "a")
    press(page, "2", "s")
    expect_open(page, "b")
    expect_said(page, "")
    save_labels(page, "1")
    press(page, "Enter")
    expect_said(page, "Check your answers")
    assert values(tmp_path) == ["success"]
    save_labels(page, "2")
    assert values(tmp_path) == ["partial", "success"]


def test_undo_reopens_the_run_unfinished_with_its_answers_unsaved(visit, tmp_path):
    page = visit(save(tmp_path, item("a"), item("b")), "--annotator", "ada")
    expect_open(page, "a")
    save_labels(page, "1")
    page.reload()
    expect_open(page, "b")
    press(page, "u")
    expect_said(page, "The last save is undone.")
    expect_open(page, "a")
    expect_progress(page, "0 of 2")
    expect(ticked(page)).to_have_text(["1success"])
    expect(page.locator("#label-state")).to_have_text("unsaved")
    assert LabelStore(tmp_path).label_sets() == []
    press(page, "u")
    expect_said(page, "There is no save to undo.")
    save_labels(page, "2")
    assert values(tmp_path) == ["partial"]


def test_undo_restores_the_earlier_labels_as_they_were(visit, tmp_path):
    page = visit(save(tmp_path, support("a")), "--annotator", "ada")
    expect(page.locator(".turn .question")).to_have_count(3)
    save_labels(page, "1", "n", "1")
    before = LabelStore(tmp_path).label_sets()
    save_labels(page, "1", "2", "v", "3")
    assert values(tmp_path) == ["bad_arguments", "failure"]
    press(page, "u")
    expect_said(page, "The last save is undone.")
    assert LabelStore(tmp_path).label_sets() == before
    expect(ticked(page)).to_have_text(["2bad arguments", "3failure"])
    page.click("#discard")
    expect(ticked(page)).to_have_text(["1wrong tool", "1success"])
    expect(page.locator("#label-state")).to_have_text("saved")


def test_undo_leaves_a_later_save_of_another_tab_alone(visit, tmp_path):
    first, second = two_tabs(visit, tmp_path)
    save_labels(first, "1")
    expect(ticked(second)).to_have_text(["1success"])
    save_labels(second, "3")
    press(first, "u")
    expect_said(first, "This run has been saved again since, in another tab")
    assert values(tmp_path) == ["failure"]


def test_enter_in_the_tree_lights_the_turns_and_saves_only_after_an_answer(visit, tmp_path):
    page = visit(save(tmp_path, team()), "--annotator", "ada")
    expect_open(page, "team")
    press(page, "1", "t", "ArrowDown", "Enter")
    expect(node(page, "scout")).to_have_attribute("aria-selected", "true")
    expect_lit(page, "I will look", "Sunny")
    assert LabelStore(tmp_path).label_sets() == []
    save_labels(page, "2")
    assert values(tmp_path) == ["partial"]


def test_unsaved_answers_on_a_run_that_was_left_are_shown_and_warned_of(visit, tmp_path):
    page = visit(save(tmp_path, item("a"), item("b")), "--annotator", "ada")
    expect_open(page, "a")
    assert not warns_on_closing(page)
    press(page, "2", "s")
    expect_open(page, "b")
    assert warns_on_closing(page)
    page.get_by_role("button", name="Unsaved answers on 1 other run").click()
    expect(ticked(page)).to_have_text(["2partial"])
    save_labels(page)
    assert (values(tmp_path), warns_on_closing(page)) == (["partial"], False)


def test_an_old_tab_shows_only_the_present_annotators_answers(visit, tmp_path):
    def restart_as(name):
        page.viewer.kill()
        page.viewer.start(tmp_path, "--annotator", name)
        page.get_by_role("button", name=f"Switch to {name}").click()
        expect(page.locator("#annotator")).to_have_text(name)
        expect_open(page, "b")

    page = visit(save(tmp_path, item("a"), item("b")), "--annotator", "ada")
    expect_open(page, "a")
    save_labels(page, "1")
    press(page, "2")
    restart_as("bo")
    expect_progress(page, "0 of 2")
    expect(ticked(page)).to_have_count(0)
    expect(page.locator("#undo")).to_be_disabled()
    save_labels(page, "3")
    press(page, "j")
    expect_open(page, "b")
    assert labels(tmp_path) == [("a", "ada", "verdict", "", "success"), ("b", "bo", "verdict", "", "failure")]
    restart_as("ada")
    expect(ticked(page)).to_have_text(["2partial"])


@pytest.mark.parametrize("has_heard", [True, False], ids=["after a poll", "between polls"])
def test_boxes_that_two_tabs_tick_both_stay(visit, tmp_path, has_heard):
    ask(tmp_path, "multiple", ["rude", "slow", "vague"])
    first, second = two_tabs(visit, tmp_path)
    save_labels(first, "3")
    expect(ticked(second)).to_have_text(["3vague"])
    press(second, "2")
    with between_polls(second):
        save_labels(first, "1", "3")
        if not has_heard:
            save_labels(second)
    expect(ticked(second)).to_have_text(["1rude", "2slow"])
    if has_heard:
        save_labels(second)
    assert values(tmp_path) == ["rude", "slow"]


@pytest.mark.parametrize(("button", "stored"), [("Keep mine", "2"), ("Take that", "1")])
@pytest.mark.parametrize("type", ["choice", "text"])
def test_two_tabs_with_different_answers_show_the_conflict(visit, tmp_path, type, button, stored):
    ask(tmp_path, type, ["1", "2"] if type == "choice" else [])
    first, second = two_tabs(visit, tmp_path)
    with between_polls(second):
        save_labels(first, "v", "1")
        press(second, "v", "2", "Enter")
        expect_said(second, "Another tab has saved another answer")
    expect(second.locator(".flag.conflict")).to_have_text("saved in another tab: 1")
    if type == "text":
        press(second, "!", "Backspace")
    press(second, "Enter")
    expect_said(second, "Another tab has saved another answer")
    assert values(tmp_path) == ["1"]
    second.get_by_role("button", name=button).click()
    press(second, "Enter")
    expect_said(second, "No other run")
    assert values(tmp_path) == [stored]


def test_an_answer_whose_option_was_removed_is_asked_again(visit, tmp_path):
    ask(tmp_path, "choice", ["calm", "cross"], required=True)
    page = visit(save(tmp_path, item("a"), item("b")), "--annotator", "ada")
    expect_open(page, "a")
    save_labels(page, "2")
    press(page, "2")
    page.viewer.kill()
    ask(tmp_path, "choice", ["calm", "angry"], required=True)
    page.viewer.start()
    expect(page.locator(".option")).to_have_text(["1calm", "2angry"])
    expect_progress(page, "0 of 2")
    # The answer on the second run is unsaved, and the one on the first is stored.
    for id in "ba":
        expect_open(page, id)
        expect(page.locator(".own")).to_contain_text("earlier: crossThe question has changed since.")
        press(page, "y", "Enter")
        expect_said(page, "Answer this")
        save_labels(page, "2")
    assert values(tmp_path) == ["angry", "angry"]


@pytest.mark.parametrize(("keys", "step"), [("", "action"), (', step_types = ["observation", "error"]', "observation")])
def test_a_question_on_a_tool_is_asked_once(visit, tmp_path, keys, step):
    (tmp_path / "questions.toml").write_text(ON_FIND.format(keys))
    page = visit(save(tmp_path, list(fleet(2))[1]), "--annotator", "ada")
    expect(page.locator(".turn", has=page.locator(".question")).locator(".step")).to_have_text([step])


def test_a_label_that_the_last_release_stored_on_a_result_can_be_changed(visit, tmp_path):
    (tmp_path / "questions.toml").write_text(ON_FIND.format(""))
    line = new_save("viewer", "ada", "001", None, [Answer("apt", 2, "r0")])
    LabelStore(tmp_path).append([replace(line, version=1)])
    page = visit(save(tmp_path, list(fleet(2))[1]), "--annotator", "ada")
    expect(page.locator(".turn", has=ticked(page)).locator(".step")).to_have_text(["observation"])
    save_labels(page, "p", "4")
    assert labels(tmp_path) == [("001", "ada", "apt", "r0", 4)]
    save_labels(page, "4")
    expect(page.locator(".turn .question")).to_have_count(1)
    assert labels(tmp_path) == []


def test_the_keyboard_reaches_every_one_of_many_options(visit, tmp_path):
    ask(tmp_path, "multiple", [f"m{number:02}" for number in range(1, 21)])
    page = visit(save(tmp_path, item("a"), item("b")), "--annotator", "ada")
    expect_open(page, "a")
    press(page, "9", "0", "1", "0", "2", "3", "0", "1", "0")
    expect(ticked(page)).to_have_text(["m01", "m09", "1m10", "m20"])
    save_labels(page)
    save_labels(page, "1")
    assert values(tmp_path) == ["m01", "m09", "m10", "m20", "m01"]


@pytest.mark.parametrize("labelled", [support, with_asides])
def test_the_rows_give_the_number_that_the_page_shows(visit, tmp_path, labelled):
    page = visit(save(tmp_path, labelled()), "--annotator", "ada")
    expect(page.locator(".turn .question").first).to_be_visible()
    press(page, "p", "1")
    number = int(page.locator(".turn", has=ticked(page)).locator(".number").text_content())
    save_labels(page, "v", "1")
    assert set(rows(tmp_path, "turn_number", "turn")) == {(number, number - 1), (None, None)}


def test_escape_clears_the_search_and_then_goes_to_the_list(visit, tmp_path):
    page = visit(save(tmp_path, item("ant"), item("bee")))
    expect_listed(page, "ant", "bee")
    press(page, "/", *"bee")
    expect_listed(page, "bee")
    press(page, "Escape")
    expect(page.locator("#search")).to_have_value("")
    expect_listed(page, "ant", "bee")
    expect(page.locator("#search")).to_be_focused()
    press(page, "Escape")
    expect(page.locator("#runs")).to_be_focused()
