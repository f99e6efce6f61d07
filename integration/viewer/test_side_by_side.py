"""`diff --view` and `diff --annotator` in a browser."""

import json
import subprocess

from playwright.sync_api import expect

from integration.viewer.annotating import press
from integration.viewer.pages import RUNTREE, either_form
from tests.analysis.display.items import MARKUP
from tests.analysis.made_items import call, item_of, user
from tests.viewer.versions import folders, order, thought


def versions(tmp_path):
    """Order 0 is the same in both, 1 is fixed, 2 is broken, and 3 has another answer."""
    old, new = ([order(0, v, reply="Late."), *(order(n, v) for n in (1, 2, 3))] for v in ("v1", "v2"))
    old[1].status = new[2].status = "error"
    return folders(tmp_path, before=old, after=new)


def expect_case(page, number):
    expect(page.locator("#task")).to_have_text(f"Where is order {number}?")


def choices(*paths):
    printed = subprocess.run([*RUNTREE, "diff", *paths, "--json", "--summary"], capture_output=True, check=True).stdout
    counts = json.loads(printed)["choices"]
    return counts and (counts["a_better"], counts["b_better"], counts["equal"])


def key_for(page, version):
    return "1" if version in page.locator("#sides .answer").first.inner_text() else "2"


def expect_chosen(page, text):
    expect(page.locator("#progress")).to_have_text(f"{text} chosen")
    expect(page.locator("#case")).not_to_have_attribute("aria-busy", "true")


@either_form
def test_broken_cases_come_first_and_the_address_holds_the_case_and_the_filter(visit, tmp_path, saved):
    page = visit(*versions(tmp_path), command="diff", saved=saved)
    expect(page.locator(".listed .flag")).to_have_text(["Broken", "Fixed", "Same", "Same"])
    expect_case(page, 2)
    expect(page.locator("#steps mark")).to_have_text(["v1", "v2"])
    press(page, "j", "j", "k")
    expect_case(page, 1)
    page.locator("#filter").select_option("same")
    expect_case(page, 3)
    page.locator(".listed").last.click()
    expect_case(page, 0)
    page.reload()
    expect_case(page, 0)
    expect(page.locator("#count")).to_have_text("2 of 4 cases")


def test_equal_steps_are_folded_and_the_first_difference_is_in_view(visit, tmp_path):
    def run(version, amount):
        talk = [step for at in range(12) for step in (user(f"And {at}?"), call("find", at=at), call("read", at=at))]
        return order(1, version, *talk, thought("Pay up."), call("refund", amount=amount), cost=amount / 100)

    page = visit(*folders(tmp_path, a=[run("v1", 5)], b=[run("v2", 50)]), command="diff")
    expect(page.locator(".difference")).to_have_text("First difference: a call's arguments")
    expect(page.locator(".difference")).to_be_in_viewport()
    expect(page.locator(".target mark")).to_have_text(["5", "50"])
    colours = page.locator(".target mark").evaluate_all(
        "(all) => all.map((mark) => getComputedStyle(mark).backgroundColor)"
    )
    assert len({*colours, "rgba(0, 0, 0, 0)"}) == 3
    expect(page.locator("#sides .facts").last).to_contain_text("calls 25cost $0.5000")
    expect(page.locator('[data-step="action"]:visible')).to_have_count(2)
    page.get_by_text("2 equal steps").last.click()
    expect(page.locator('[data-step="action"]:visible')).to_have_count(4)
    press(page, "e", "n")
    expect(page.locator('[data-step="action"]:visible')).to_have_count(26)
    expect(page.locator(".target mark")).to_have_text(["v1", "v2"])
    page.locator("#steps summary").first.click()
    expect(page.get_by_text("Pay up.")).to_be_visible()


@either_form
def test_text_stays_text_and_a_long_one_shows_its_change(visit, tmp_path, saved):
    def run(word):
        result = f"{'row ' * 2000}{word} {'row ' * 2000}"
        return item_of(user(MARKUP), call(MARKUP, result), case_id=MARKUP, id=word)

    page = visit(*folders(tmp_path, a=[run("open")], b=[run("shut")]), command="diff", saved=saved)
    expect(page.locator("#task")).to_have_text(MARKUP)
    expect(page.locator("#steps mark")).to_have_text(["open", "shut"])
    expect(page.locator("#steps mark").first).to_be_in_viewport()
    page.locator(".omitted").first.click()
    expect(page.locator(".omitted")).to_have_count(3)
    expect(page.locator("img")).to_have_count(0)


def test_one_key_chooses_and_moves_on_and_a_choice_can_be_undone_changed_and_taken_back(visit, tmp_path):
    paths = versions(tmp_path)
    page = visit(*paths, "--annotator", "ann", command="diff")
    expect_chosen(page, "0 of 3")
    first = page.locator("#task").inner_text()
    press(page, key_for(page, "v2"))
    expect_chosen(page, "1 of 3")
    expect(page.locator("#task")).not_to_have_text(first)
    press(page, "3")
    expect_chosen(page, "2 of 3")
    press(page, key_for(page, "v1"))
    expect(page.locator("#label-message")).to_have_text("Every listed case has a choice.")
    assert choices(*paths) == (1, 1, 1)
    press(page, "u")
    expect_chosen(page, "2 of 3")
    page.reload()
    page.locator(".listed").first.click()
    expect(page.locator("#task")).to_have_text(first)
    expect(page.locator('.option[aria-checked="true"] kbd')).to_have_text(key_for(page, "v2"))
    press(page, key_for(page, "v1"))
    expect(page.locator("#task")).not_to_have_text(first)
    page.locator(".listed").nth(1).click()
    expect(page.locator('.option[aria-checked="true"]')).to_contain_text("Equal")
    press(page, "Backspace")
    expect_chosen(page, "1 of 3")
    assert choices(*paths) == (1, 0, 0)
    assert [word for word in ("before", "after", "Broken", "clerk") if word in page.locator("body").inner_text()] == []


def test_a_choice_that_was_not_stored_says_so_and_stays_on_its_case(visit, tmp_path):
    page = visit(*versions(tmp_path), "--annotator", "ann", command="diff")
    expect_chosen(page, "0 of 3")
    task = page.locator("#task").inner_text()
    page.viewer.kill()
    press(page, "1")
    expect(page.locator("#label-message")).to_contain_text("Not saved.")
    expect_chosen(page, "0 of 3")
    expect(page.locator("#task")).to_have_text(task)


def test_a_narrow_window_shows_the_list_or_the_case_and_never_scrolls_sideways(visit, tmp_path):
    page = visit(*versions(tmp_path), command="diff", viewport={"width": 390, "height": 700})
    page.locator(".listed").first.click()
    expect(page.locator(".difference")).to_be_in_viewport()
    expect(page.locator("#cases")).to_be_hidden()
    assert page.evaluate("[document.body, sides, steps].every((box) => box.scrollWidth <= box.clientWidth)")
    press(page, "Escape")
    expect(page.locator("#cases")).to_be_visible()
