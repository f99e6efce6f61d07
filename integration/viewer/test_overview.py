"""The overview. A served page asks the index and a saved one counts for itself, and both must agree."""

import pytest
from playwright.sync_api import expect

from integration.viewer.pages import either_form, expect_listed, expect_open
from tests.analysis.display.items import item, save
from tests.viewer.items import fleet


def days(count, **fields):
    return [item(f"{day}", started_at=f"2026-03-{day:02}T23:30:00Z", **fields) for day in range(1, count + 1)]


@either_form
def test_the_figures_are_right_and_a_click_filters_the_list(visit, tmp_path, saved):
    page = visit(save(tmp_path, *fleet(12)), saved=saved, fragment="view=overview", timezone_id="UTC")
    expect(page.locator(".total b")).to_have_text(["12", "25%", "42%", "$3.00", "6.5 s"])
    expect(page.locator("#tool-plot .rates > *")).to_have_text(["pay25%", "3 of 12 calls", "find0%", "0 of 21 calls"])
    expect(page.locator("#agent-plot .rates > *")).to_have_text(["shop25%", "3 of 12 calls"])
    expect(page.locator("#plots h2", has_text="rate")).to_have_text(
        ["Tools by error rate", "Agents by error rate", "Versions by error rate"]
    )
    expect(page.locator("#version-plot .rate")).to_have_text(["v150%", "v20%"])
    clicks = {
        "#tool-plot .rate >> nth=0": ["000", "004", "008"],
        "#agent-plot .rate": ["000", "004", "008"],
        "#signal-plot .rate:has-text('repeated call')": ["010", "005", "000"],
        "#version-plot .uses >> nth=1": ["003", "007", "011", "001", "005", "009"],
        "#runs-plot .column:enabled >> nth=1": ["001", "005", "009"],
        "#cost-plot .column:enabled >> nth=3": ["003", "007", "011"],
    }
    for target, ids in clicks.items():
        page.locator(target).click()
        expect_listed(page, *ids)
        expect(page.locator(".total b").first).to_have_text(f"{len(ids)}")
        page.locator("#chips .chip").click()
        expect(page.locator(".total b").first).to_have_text("12")
    page.locator(".total", has_text="Error rate").click()
    expect(page.locator("#count")).to_have_text("3 of 12 runs")
    page.locator(".listed").last.click()
    expect_open(page, "008")
    expect(page.locator("#overview")).to_be_hidden()


def test_a_day_is_the_readers_own_across_a_change_of_clocks(visit, tmp_path):
    page = visit(save(tmp_path, *days(31), item("undated")), fragment="view=overview", timezone_id="Europe/Paris")
    expect(page.locator("#runs-plot .readout")).to_have_text("Not shown: 1 run with no start time")
    expect(page.locator("#runs-plot .column:enabled")).to_have_count(31)
    page.get_by_role("button", name="Mar 30, 2026: 1 run").click()
    expect_listed(page, "29")


@pytest.mark.parametrize("started_at", [None, "0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z"])
def test_the_overview_follows_the_folder_whatever_the_times(visit, tmp_path, started_at):
    page = visit(tmp_path, fragment="view=overview")
    expect(page.locator("#plots")).to_have_text("No runs yet.")
    for count, added in enumerate([item("odd", started_at=started_at), *days(1)], 1):
        save(tmp_path, added)
        expect(page.locator(".total b").first).to_have_text(f"{count}")


def test_on_a_phone_a_click_leads_to_the_list(visit, tmp_path):
    page = visit(save(tmp_path, *fleet(12)), viewport={"width": 390, "height": 800})
    page.click("#overview-button")
    page.locator("#tool-plot .rate").first.click()
    expect_listed(page, "000", "004", "008")
    expect(page.locator("#runs")).to_be_visible()
    page.go_back()
    expect(page.locator("#plots")).to_be_visible()
    assert page.locator("#plots").evaluate("plots => plots.scrollWidth") <= 390
