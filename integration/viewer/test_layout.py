"""Boxes show all that they should, although browsers differ in the size of a line and of a scroll bar."""

from playwright.sync_api import expect

from integration.viewer.pages import either_form, expect_open
from tests.analysis.display.items import item, save


def test_the_table_of_keys_has_no_scroll_bar_of_its_own(visit, tmp_path):
    page = visit(save(tmp_path, item("a")), "--annotator", "ada", viewport={"width": 1400, "height": 1200})
    page.click("#help-button")
    expect(page.locator("#help").get_by_role("button", name="Close")).to_be_focused()
    for key in page.locator("#help kbd").all():
        expect(key).to_be_in_viewport(ratio=0.99)


@either_form
def test_a_link_to_a_run_far_down_the_list_shows_its_whole_row(visit, tmp_path, saved):
    page = visit(save(tmp_path, *(item(f"{number:02}") for number in range(30))), saved=saved, fragment="run=20")
    expect_open(page, "20")
    expect(page.locator("#count")).to_have_text("30 runs")
    expect(page.locator(".listed", has_text="Task 20")).to_be_in_viewport(ratio=0.99)
