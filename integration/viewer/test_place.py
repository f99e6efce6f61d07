"""The reader keeps their place, and the page says what it does not know."""

import re

import pytest
from playwright.sync_api import expect

from integration.viewer.pages import either_form, expect_listed, expect_open
from tests.analysis.display.items import item, save, team, turn
from tests.viewer.items import fleet

NARROW = {"width": 800, "height": 800}


def long_run(earlier=0, **fields):
    """121 turns of very different heights, after some that a revision has put before them."""
    texts = {number: f"Turn {number}." + "\nmore" * (number * 7 % 40) for number in range(1 - earlier, 122)}
    return item("long", turns=[turn(text, turn_id=f"t:{number}") for number, text in texts.items()], **fields)


def test_the_reader_stays_on_their_turn_whatever_happens(visit, tmp_path):
    page = visit(save(tmp_path, long_run(), item("other")), fragment="run=long&turn=57")
    reading, unfolded = (page.locator(".turn", has_text=f"Turn {number}.") for number in (58, 57))
    unfolded.get_by_role("button", name="Show all").click()
    reading.evaluate("turn => { turn.scrollIntoView(); turn.closest('#turns').scrollTop += 40; }")
    page.wait_for_timeout(300)
    top = reading.bounding_box()["y"]

    def expect_same_place():
        expect(unfolded.locator(".more")).to_have_text("Fold")
        page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        assert reading.bounding_box()["y"] == pytest.approx(top, abs=2)

    save(tmp_path, long_run(earlier=45, revision=2))
    expect(page.locator("#lit")).to_have_text("166 turns")
    expect_same_place()
    (tmp_path / "other.json").unlink()
    expect_listed(page, "long")
    expect_same_place()
    page.viewer.kill()
    expect(page.locator("#live")).to_have_text("offline")
    save(tmp_path, long_run(earlier=50, revision=3))
    page.viewer.start()
    expect(page.locator("#lit")).to_have_text("171 turns")
    expect_same_place()
    page.click("#overview-button")
    page.click("#overview-button")
    expect_same_place()
    page.reload()
    expect_same_place()


def test_new_runs_do_not_move_a_list_that_is_scrolled(visit, tmp_path):
    page = visit(save(tmp_path, *(item(f"{number:03}") for number in range(300))))
    expect_open(page, "000")
    page.locator("#runs").evaluate("runs => { runs.scrollTop = 72 * 200; }")
    # Rows are drawn anew as pages arrive, so a row is found and measured in one step.
    top_of_row = """() => [...document.querySelectorAll(".listed")]
      .find((row) => row.textContent.includes("Task 203"))?.getBoundingClientRect().y"""
    expect(page.locator(".listed", has_text="Task 203")).to_be_visible()
    top = page.evaluate(top_of_row)
    save(tmp_path, *fleet(3), team())
    expect(page.locator("#count")).to_have_text("301 runs")
    assert page.evaluate(top_of_row) == top


@either_form
def test_an_unknown_run_is_named_and_no_other_is_shown(visit, tmp_path, saved):
    page = visit(save(tmp_path, team()), saved=saved, fragment="run=gone")
    expect(page.locator("#nothing p")).to_have_text("There is no run with the id gone.")
    expect(page.locator("#run")).to_be_hidden()
    page.locator(".listed").click()
    expect_open(page, "team")


def test_a_search_without_a_server_says_so_and_runs_when_it_is_back(visit, tmp_path):
    page = visit(save(tmp_path, team(), item("other")))
    expect_open(page, "team")
    page.viewer.kill()
    page.fill("#search", "other")
    expect(page.locator("#list-note")).to_contain_text("server is not answering")
    expect(page.locator("#count")).to_be_empty()
    expect_open(page, "team")
    page.viewer.start()
    expect_listed(page, "other")
    expect(page.locator("#notice")).to_be_hidden()


def test_enter_waits_for_the_search(visit, tmp_path):
    page = visit(save(tmp_path, team(), item("first"), item("wanted")), fragment="run=first")
    expect_open(page, "first")
    held = []
    page.route("**/list?*q=wanted*", lambda route: held.append(route))
    page.fill("#search", "wanted")
    page.keyboard.press("Enter")
    while not held:
        page.wait_for_timeout(50)
    assert page.locator("#task").text_content() == "Task first"
    held[0].continue_()
    expect_open(page, "wanted")


def test_an_older_revision_under_another_name_does_not_replace_a_newer(visit, tmp_path):
    page = visit(save(tmp_path, item("a", revision=2)))
    expect_open(page, "a")
    (tmp_path / "z.json").write_bytes(item("a", task_description="Older").to_json() + b"\n")
    save(tmp_path, item("zz"))
    expect_listed(page, "a", "zz")
    expect_open(page, "a")


@either_form
def test_back_returns_to_the_list_in_a_narrow_window(visit, tmp_path, saved):
    page = visit(save(tmp_path, team(), item("other")), saved=saved, viewport=NARROW)
    for id in ("team", "other"):
        page.locator(".listed", has_text=f"Task {id}").click()
        expect(page.locator("#runs")).to_be_hidden()
        expect_open(page, id)
        page.go_back()
        expect(page.locator("#runs")).to_be_visible()


@either_form
def test_a_reload_keeps_the_theme_the_search_the_filter_and_the_order(visit, tmp_path, saved):
    page = visit(save(tmp_path, *fleet(12), team()), saved=saved, color_scheme="light")
    page.click("#theme")
    page.select_option("#filter", "failed")
    page.select_option("#sort", "time")
    page.fill("#search", "order")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile("run=008"))
    page.reload()
    expect_listed(page, "008", "004", "000")
    expect_open(page, "008")
    assert [page.input_value(control) for control in ("#search", "#filter", "#sort")] == ["order", "failed", "time"]
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 21, 26)")
