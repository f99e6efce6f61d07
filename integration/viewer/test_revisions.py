"""A revision leaves the reader's turn, choices and focus alone, although it may change the ids of runs and turns."""

import pytest
from playwright.sync_api import expect

from integration.viewer.pages import expect_lit, expect_open
from otel_runtree.model.item_parts import Score
from tests.analysis.display.items import item, run, save, turn
from tests.viewer.items import fleet

LONG = "\nmore" * 40
TWO_FRAMES = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


def lookups(orders, *, revision=1, spans=True):
    """One call for each order. As in a real item, runs are numbered in order. Every turn's id is new in a revision."""
    runs, turns = [run("desk", span_id="d")], []
    for position, order in enumerate(orders, 1):
        name, call = f"look-{position}", {"tool": "look", "call_id": f"call-{order}"}
        runs.append(run("look", "desk", id=f"run-{name}", run_type="tool", span_id=f"{order}" if spans else None))
        runs.append(run("fetch", name, id=f"run-fetch-{position}", span_id=f"{order}-fetch"))
        turns.append(turn("look()", name, "action", turn_id=f"{revision}:call{position}", **call))
        turns.append(turn(f"Order {order}.{LONG}", name, "observation", turn_id=f"{revision}:result{position}", **call))
        turns.append(turn(f"Safe {order}.", "desk", "answer", turn_id=f"{revision}:guard{position}", aside=True))
    scores = [Score(name="speed", value=1, run_id=runs[-2].id)]
    return item("orders", runs, turns, revision=revision, scores=scores)


def revise(page, folder, revised):
    save(folder, revised)
    expect(page.locator("#about dd").nth(1)).to_have_text(f"{revised.revision}")
    page.evaluate(TWO_FRAMES)


def result(page, order):
    return page.locator(".turn", has_text=f"Order {order}.")


@pytest.mark.parametrize("width", [390, 1100])
def test_a_run_that_is_revised_behind_the_list_keeps_its_place(visit, tmp_path, width):
    save(tmp_path, lookups(range(10, 50)))
    page = visit(tmp_path, fragment="run=orders&turn=62", viewport={"width": width, "height": 800})
    expect(result(page, 30)).to_be_in_viewport()
    page.evaluate(TWO_FRAMES)
    top = result(page, 30).bounding_box()["y"]
    page.click("#back")
    expect(page.locator("#turns")).to_be_hidden()
    revise(page, tmp_path, lookups(range(5, 50), revision=2))
    revise(page, tmp_path, lookups(range(50), revision=3))
    page.locator(".listed").click()
    expect(result(page, 30)).to_be_visible()
    page.evaluate(TWO_FRAMES)
    assert result(page, 30).bounding_box()["y"] == pytest.approx(top, abs=2)
    expect(page.locator(".turn.target")).to_contain_text("Order 30.")


@pytest.mark.parametrize("had_spans", [True, False])
def test_the_same_call_stays_chosen_and_the_same_things_stay_folded(visit, tmp_path, had_spans):
    page = visit(save(tmp_path, lookups([2, 3], spans=had_spans)))
    page.locator('[data-run="run-look-2"] .expander').click()
    result(page, 3).get_by_role("button", name="Show all").click()
    page.locator(".aside-toggle").first.click()
    page.locator('[data-run="run-look-1"]').click()
    revise(page, tmp_path, lookups([1, 2, 3], revision=2))
    expect_lit(page, "look()", f"Order 2.{LONG}")
    expect(page.locator("#tree .cursor")).to_have_attribute("data-run", "run-look-2")
    expect(page.locator('#tree [aria-expanded="false"]')).to_have_attribute("data-run", "run-look-3")
    expect(page.locator(".more")).to_contain_text(["Show all", "Show all", "Fold"])
    expect(page.locator('.aside-toggle[aria-expanded="true"] .preview')).to_have_text("Safe 2.")
    page.locator('[data-run="run-look-1"]').click()
    revise(page, tmp_path, lookups([2, 3], revision=3))
    expect(page.locator('#tree [aria-selected="true"]')).to_have_count(0)


def test_new_calls_do_not_move_a_tree_that_is_scrolled(visit, tmp_path):
    page = visit(save(tmp_path, lookups(range(10, 50))))
    expect_open(page, "orders")
    page.locator("#tree").evaluate("tree => { tree.scrollTop = 900; }")
    page.locator('[data-run="run-look-18"]').click()
    chosen = page.locator('#tree [aria-selected="true"]')
    top = chosen.bounding_box()["y"]
    revise(page, tmp_path, lookups(range(50), revision=2))
    expect(chosen).to_have_attribute("data-run", "run-look-28")
    assert chosen.bounding_box()["y"] == pytest.approx(top, abs=1)


def test_the_focus_stays_on_its_control_or_else_in_the_conversation(visit, tmp_path):
    page = visit(save(tmp_path, lookups([8, 9])))
    controls = [
        result(page, 8).locator(".more"),
        page.locator(".aside-toggle", has_text="Safe 8."),
        page.locator("#scores button"),
    ]
    for revision, control in enumerate(controls, 2):
        control.focus()
        revise(page, tmp_path, lookups(range(9 - revision, 10), revision=revision))
        expect(control).to_be_focused()
    controls[0].focus()
    page.keyboard.press("r")
    expect(controls[0]).to_be_focused()
    revise(page, tmp_path, lookups([9], revision=9))
    expect(page.locator("#turns")).to_be_focused()


def test_a_new_run_leaves_the_focus_on_its_bar_in_the_overview(visit, tmp_path):
    *earlier, last = fleet(12)
    page = visit(save(tmp_path, *earlier), fragment="view=overview")
    bar = page.locator("#tool-plot .rate", has_text="find")
    bar.focus()
    save(tmp_path, last)
    expect(page.locator(".total b").first).to_have_text("12")
    expect(bar).to_be_focused()


def test_an_annotator_goes_on_typing_at_the_same_letter(visit, tmp_path):
    question = '[[question]]\nname = "note"\ntype = "text"\nturns = { step_types = ["observation"] }\n'
    (tmp_path / "questions.toml").write_text(question)
    first, second = lookups([1]), lookups([1])
    second.revision = 2
    second.conversation.append(turn("Done", "desk", "answer", turn_id="late"))
    page = visit(save(tmp_path, first), "--annotator", "ada")
    field = page.locator(".turn textarea")
    field.fill("ac")
    page.keyboard.press("ArrowLeft")
    revise(page, tmp_path, second)
    page.keyboard.type("b")
    expect(field).to_have_value("abc")
