"""People's labels and judges' rates in the overview."""

import shlex

from playwright.sync_api import expect

from integration.viewer.pages import expect_listed
from tests.analysis.display.items import save
from tests.analysis.test_judge_rates import Study
from tests.labels.chats import judge
from tests.viewer.labelled import chat, reviewed


def test_each_count_leads_to_its_runs(visit, tmp_path):
    page = visit(reviewed(tmp_path), fragment="view=overview")
    expect(page.locator(".answers .rate")).to_have_text(["made up1", "unsafe1", "failure2", "success2"])
    expect(page.locator(".judge-figure b")).to_have_text(["60.0%", "\N{EN DASH}", "100.0%", "0.0%", "1"])
    clicks = {
        ".answers .rate:has-text('failure')": "ac",
        ".answers .rate:has-text('unsafe')": "a",
        "button:text('2 not answered')": "de",
        "button:text('1 where people differ')": "c",
        ".judge .raw button": "abd",
        ".judge .disagreements button": "b",
    }
    for target, ids in clicks.items():
        page.locator(target).click()
        expect_listed(page, *ids)
        expect(page.locator(".total b").first).to_have_text(f"{len(ids)}")
        page.locator("#chips .chip").click()
        expect(page.locator(".total b").first).to_have_text("5")


def test_the_command_on_the_page_draws_the_labels_that_correct_the_rate(visit, tmp_path):
    study = Study(tmp_path)
    study.label("-n", 10)
    page = visit(study.runs, study.review, fragment="view=overview")
    expect(page.locator(".judge .corrected")).to_contain_text(
        f"\N{EN DASH}needs {study.rate()['labels_needed']} labels"
    )
    advice = shlex.split(page.locator(".advice code").inner_text())
    assert [*advice[:3], *advice[-2:]] == ["otel-runtree", "select", str(study.runs), "--to", str(study.review)]
    study.label(*advice[3:-2])
    corrected = study.rate()["corrected"]
    expect(page.locator(".judge .corrected")).to_have_text(
        f"Corrected rate{corrected['value']:.1%}{corrected['low'] * 100:.0f} to {corrected['high']:.0%}, "
        f"n={corrected['of']}"
    )
    page.locator(".judge .disagreements button").click()
    expect(page.locator("#count")).to_have_text(f"{len(study.rate()['disagreements'])} of 300 runs")
    expect(page.locator(".judge .corrected")).to_have_text("Corrected rate\N{EN DASH}not for this list")


def test_the_overview_follows_a_judge_at_work_and_a_run_that_goes_stale(visit, tmp_path):
    page = visit(save(tmp_path, chat("a"), chat("b")), fragment="view=overview")
    expect(page.locator(".total b").first).to_have_text("2")
    expect(page.locator("#label-filter")).to_be_hidden()
    judge(tmp_path, "gpt", {"item_id": "a", "verdict": "failure"})
    expect(page.locator(".judge .raw")).to_contain_text("1 of 1 run")
    judge(tmp_path, "gpt", {"item_id": "b", "verdict": "success"})
    expect(page.locator(".judge .raw")).to_contain_text("1 of 2 runs")
    save(tmp_path, chat("b", "Not done after all", revision=2))
    expect(page.locator(".judge .raw")).to_contain_text("1 of 1 run")
