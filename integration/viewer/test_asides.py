"""Asides are folded, turns that the application wrote are named, and repeated usage is counted once."""

from playwright.sync_api import expect

from integration.viewer.pages import either_form, node
from otel_runtree.labels.store import Answer
from otel_runtree.model.questions import read_questions
from tests.analysis.display.items import save
from tests.analysis.test_usage_duplicates import WHOLE, real, traced
from tests.aside_items import ANSWER, SUMMARY, TITLE, turn_of, with_asides
from tests.labels.stores import save_answers

ON_ANSWERS = '[[question]]\nname = "good"\ntype = "scale"\nturns = { step_types = ["answer"] }\n'


def text(page, words):
    return page.locator(".turn .text").get_by_text(words, exact=True)


@either_form
def test_an_aside_is_one_line_that_opens_by_click_and_by_key(visit, tmp_path, saved):
    page = visit(save(tmp_path, with_asides()), saved=saved)
    lines = page.locator(".aside-toggle")
    expect(lines.locator(".names")).to_have_text(["guard", "small-1", "small-1", "small-1"])
    expect(text(page, ANSWER)).to_be_visible()
    expect(text(page, TITLE)).to_be_hidden()
    lines.last.click()
    expect(text(page, TITLE)).to_be_visible()
    page.keyboard.press("Enter")
    expect(text(page, TITLE)).to_be_hidden()
    page.keyboard.press("Space")
    page.keyboard.press("r")
    expect(text(page, TITLE)).to_be_visible()
    expect(page.locator(".turn:not(.aside).by-application .step")).to_have_text("Summary")
    expect(page.locator(".turn.aside.by-application .step").last).to_have_text("Application prompt")


def test_a_link_a_quote_the_tree_and_a_search_open_the_aside_that_they_point_into(visit, tmp_path):
    page = visit(save(tmp_path, with_asides()), fragment="run=asides&turn=17")
    expect(text(page, TITLE)).to_be_visible()
    expect(page.locator(".aside-toggle[aria-expanded=true]")).to_have_count(1)
    page.locator(".turn:not(.aside) .quotes button").click()
    expect(text(page, SUMMARY)).to_be_visible()
    expect(node(page, "guard").locator(".flag")).to_have_text("aside")
    node(page, "guard").click()
    expect(text(page, "safe")).to_be_visible()
    page.fill("#search", "select")
    expect(page.locator(".turn mark")).to_be_visible()


def test_a_stored_label_opens_its_aside_and_no_other_aside_has_a_question(visit, tmp_path):
    (tmp_path / "questions.toml").write_text(ON_ANSWERS)
    earlier = with_asides()
    turn_of(earlier, "title").aside = False
    save_answers(tmp_path, "ada", earlier, [Answer("good", 2, "title")], read_questions(tmp_path / "questions.toml"))
    page = visit(save(tmp_path, with_asides()), "--annotator", "ada", fragment="run=asides")
    expect(page.locator(".turn.aside .option[aria-checked=true]")).to_be_visible()
    expect(page.locator(".turn .question")).to_have_count(2)


@either_form
def test_the_overview_counts_repeated_usage_once(visit, tmp_path, saved):
    page = visit(save(tmp_path, real(), traced("copy", WHOLE)), saved=saved, fragment="view=overview")
    expect(page.locator(".total", has_text="Cost")).to_have_text("Cost$6.50$6.50 a run, without 1 duplicate")
