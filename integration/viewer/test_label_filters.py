"""Choosing runs by their labels, in the page and on the command line, and reading the labels of the open run."""

from playwright.sync_api import expect

from integration.viewer.annotating import expect_progress, press, save_labels
from integration.viewer.pages import either_form, expect_listed, expect_open
from tests.analysis.display.items import MARKUP, save
from tests.labels.chats import judge
from tests.viewer.labelled import chat, reviewed


def choose(page, question, who, answer):
    page.click("#label-filter")
    section = page.locator("#label-filters section", has=page.locator(f"h3:text-is('{question}')"))
    section.get_by_role("group", name=who).get_by_role("button", name=answer).click()


def test_filters_combine_and_are_in_the_address(visit, tmp_path):
    page = visit(reviewed(tmp_path))
    choose(page, "verdict", "gpt", "failure")
    expect_listed(page, *"abd")
    choose(page, "verdict", "people", "not answered")
    expect_listed(page, "d")
    page.reload()
    expect(page.locator("#chips .clip")).to_have_text(["verdict: not answered", "gpt says verdict: failure"])
    page.locator("#chips .chip").first.click()
    page.fill("#search", "v2")
    page.get_by_role("button", name="Clear the filters").click()
    expect_listed(page, *"abcde")
    choose(page, "notes", "people", "has a note")
    expect_listed(page, "b")


def test_a_reader_sees_the_labels_and_the_judges_reason_as_text(visit, tmp_path):
    page = visit(reviewed(tmp_path), fragment="run=a")
    expect(page.locator("#given-labels .flag")).to_have_text(["ann: failure", "gpt (judge): failure"])
    expect(page.locator('[data-turn="t"] .turn-labels .flag')).to_have_text(["ann: made_up", "ann: unsafe"])
    judge(tmp_path, "other", {"item_id": "a", "annotator": MARKUP, "verdict": "success", "comment": MARKUP})
    expect(page.locator("#given-labels q")).to_have_text(["Reason for a", MARKUP])
    choose(page, "verdict", "img src", "success")
    expect_listed(page, "a")
    save(tmp_path, chat("a", "Not done after all", revision=2))
    expect(page.locator("#given-labels .stale")).to_have_count(3)
    expect_listed(page)


def test_a_filter_is_the_annotators_queue_and_shows_nobodys_answer(visit, tmp_path):
    page = visit(reviewed(tmp_path), "--annotator", "ada")
    expect_open(page, "a")
    choose(page, "verdict", "gpt", "failure")
    expect_listed(page, *"abd")
    page.locator(".listed").nth(1).click()
    expect_open(page, "b")
    assert not any(word in page.inner_text(part) for part in ("#runs", "#run") for word in ("gpt", "ann:", "Reason"))
    save_labels(page, "1")
    expect_open(page, "d")
    press(page, "a")
    expect(page.locator("#label-bar q")).to_have_text("Reason for d")


@either_form
def test_a_condition_narrows_the_page_which_says_so(visit, tmp_path, saved):
    condition = "judge('verdict', 'gpt') = 'failure' AND id < 'c'"
    page = visit(reviewed(tmp_path), "--where", condition, saved=saved, fragment="where=1&view=overview")
    expect_listed(page, "a", "b")
    expect(page.locator("#scope")).to_have_text(f"Narrowed by --where {condition}")
    expect(page.locator(".total b").first).to_have_text("2")
    expect(page.locator("#label-filter, .judge").locator("visible=true")).to_have_count(0 if saved else 2)


def test_progress_counts_only_the_runs_that_meet_the_condition_now(visit, tmp_path):
    page = visit(reviewed(tmp_path), "--where", "version = 'v2'", "--annotator", "ada")
    expect_open(page, "c")
    save_labels(page, "1")
    expect_open(page, "e")
    save(tmp_path, chat("f", version="v1"), chat("g", version="v2"))
    expect_progress(page, "1 of 3")


@either_form
def test_one_id_opens_its_run_on_a_phone_too(visit, tmp_path, saved):
    page = visit(reviewed(tmp_path), "--id", "d", saved=saved, viewport={"width": 390, "height": 800})
    expect_open(page, "d")
    expect(page.locator("#task")).to_be_visible()
