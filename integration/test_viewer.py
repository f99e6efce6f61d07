"""`otel-runtree view`, as a process, in a real Chromium."""

import subprocess
import sys
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

import otel_runtree
from integration.browser import chromium
from integration.environments import ROOT
from tests.display.items import MARKUP, deep, item, save, team, turn, wide, with_everywhere

CAPTURES = ROOT / "tests/corpus/captures"
VIEW = [sys.executable, "-m", "otel_runtree", "view"]

OPEN_AND_READ = """async (id) => {
  const texts = (selector) => [...document.querySelectorAll(selector)].map((element) => element.textContent);
  location.hash = new URLSearchParams({ run: id });
  while (texts("#about dd")[0] !== id) await new Promise((wake) => setTimeout(wake, 10));
  for (const button of document.querySelectorAll(".more")) button.click();
  return [texts("#tree .name"), texts(".turn .text")];
}"""

pytestmark = pytest.mark.timeout(300)
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser, tmp_path_factory):
    """Opens the viewer on a path. Afterwards: nothing was asked of any other address, and the page logged no error."""
    strays, errors = [], []

    def visit(path, *, saved=False, **options):
        if saved:
            file = tmp_path_factory.mktemp("saved") / "runs.html"
            subprocess.run([*VIEW, path, "--out", file], check=True)
            url = file.as_uri()
        else:
            server = cleanup.enter_context(subprocess.Popen([*VIEW, path], stdout=subprocess.PIPE, text=True))
            cleanup.callback(server.terminate)
            url = server.stdout.readline().split()[-1]
        page = browser.new_page(**{"viewport": {"width": 1400, "height": 800}} | options)
        cleanup.callback(page.close)
        page.on("request", lambda request: request.url.startswith((url, "data:")) or strays.append(request.url))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(url)
        return page

    with ExitStack() as cleanup:
        yield visit
    assert (strays, errors) == ([], [])


either_form = pytest.mark.parametrize("saved", [False, True], ids=["served", "saved"])


def node(page, name):
    return page.locator(f'[data-run="run-{name}"]')


def expect_lit(page, *texts):
    expect(page.locator(".turn:not(.dim) .text")).to_have_text(list(texts))


def expect_listed(page, *ids):
    expect(page.locator(".listed .task")).to_have_text([f"Task {one}" for one in ids])


def test_every_corpus_item_shows_all_its_runs_and_turns(visit, tmp_path):
    sources = [*sorted(CAPTURES.iterdir()), *sorted(CAPTURES.parent.glob("langsmith/*.json"))]
    files = [sorted(source.glob("*.jsonl")) if source.is_dir() else [source] for source in sources]
    items = [one for paths in files for one in otel_runtree.convert(*paths)]
    assert len(items) >= len(sources)
    page = visit(save(tmp_path, *items), viewport={"width": 1400, "height": 1600})
    expect(page.locator("#count")).to_have_text(f"{len({one.id for one in items})} runs")
    expect(page.locator("#run")).to_be_visible()
    for one in {one.id: one for one in items}.values():
        names, texts = page.evaluate(OPEN_AND_READ, one.id)
        assert sorted(names) == sorted(run.name for run in one.run_tree)
        assert texts == [said.text for said in one.conversation]


@either_form
def test_a_click_lights_a_run_with_its_descendants_and_a_second_clears(visit, tmp_path, saved):
    page = visit(save(tmp_path, team()), saved=saved)
    node(page, "clerk").click()
    expect_lit(page, "I will book", "sold out")
    expect(page.locator(".turn.dim").first).to_have_css("opacity", "0.3")
    node(page, "clerk").click()
    expect(page.locator(".turn.dim")).to_have_count(0)


def test_a_node_shows_its_type_status_steps_timing_and_cost(visit, tmp_path):
    page = visit(save(tmp_path, team()))
    expect(node(page, "lead").locator(".badge, .steps, .time, .cost")).to_have_text(
        ["agent", "1-6", "8.0 s", "$0.0019"]
    )
    expect(node(page, "book").get_by_role("img")).to_have_accessible_name("Failed")
    track, bar = (node(page, "clerk").locator(part).bounding_box() for part in (".track", ".bar"))
    assert (bar["x"] - track["x"], bar["width"]) == pytest.approx((track["width"] / 2,) * 2, abs=1)


def test_the_keyboard_alone_does_it_all(visit, tmp_path):
    page = visit(save(tmp_path, team(), item("older")))
    press = page.keyboard.press
    expect_listed(page, "team", "older")
    for key, task in (("k", "Task team"), ("j", "Task older"), ("k", "Task team")):
        press(key)
        expect(page.locator("#task")).to_have_text(task)
    for key in ("t", "ArrowDown", "Enter"):
        press(key)
    expect_lit(page, "I will look", "Sunny")
    press("ArrowLeft")
    expect(node(page, "look")).to_have_count(0)
    press("e")
    expect_lit(page, "sold out")
    press("Escape")
    expect(page.locator(".turn.dim")).to_have_count(0)
    press("/")
    page.keyboard.type("older")
    expect_listed(page, "older")
    press("Enter")
    expect(page.locator("#task")).to_have_text("Task older")


@either_form
def test_the_list_is_searched_filtered_and_sorted(visit, tmp_path, saved):
    others = item("failed", status="error", duration_ms=9000), item("open", complete=False, status="success")
    page = visit(save(tmp_path, team(), *others), saved=saved)
    expect_listed(page, "team", "failed", "open")
    for choice, ids in {"errors": ["team", "failed"], "failed": ["failed"], "incomplete": ["open"]}.items():
        page.select_option("#filter", choice)
        expect_listed(page, *ids)
    page.select_option("#filter", "all")
    page.select_option("#sort", "time")
    expect_listed(page, "failed", "team", "open")
    page.fill("#search", "SUNNY done")
    expect_listed(page, "team")
    page.locator(".listed").click()
    expect(page.locator("mark")).to_have_text(["Sunny", "done"])


def test_the_page_follows_the_folder(visit, tmp_path):
    page = visit(tmp_path)
    expect(page.locator("#nothing")).to_contain_text("No runs yet")
    save(tmp_path, team())
    node(page, "lead").click()
    revised = team(revision=2)
    revised.conversation.append(turn("A late word", "look"))
    node(page, "scout").click()
    save(tmp_path, revised, item("second"))
    expect_listed(page, "team", "second")
    expect_lit(page, "I will look", "Sunny", "A late word")
    (tmp_path / "torn.json").write_text('{"resourceSpans": [')
    expect(page.locator("#problems")).to_contain_text("torn.json")
    for name in ("torn.json", "team.json"):
        (tmp_path / name).unlink()
    expect(page.locator("#task")).to_have_text("Task second")
    expect(page.locator("#problems")).to_be_hidden()


@either_form
def test_markup_stays_text(visit, tmp_path, saved):
    page = visit(save(tmp_path, with_everywhere(MARKUP)), saved=saved)
    page.locator("#tree .node").click()
    for place in ("#task", ".listed .task", "#tree .name", ".turn .text", "#node-facts", "#about"):
        expect(page.locator(place)).to_contain_text(MARKUP)
    page.fill("#search", "[bold 7*7")
    expect(page.locator("mark")).to_have_text(["[bold", "7*7"])
    assert page.locator("img").count() == 0


def test_five_thousand_turns_and_a_chain_as_deep(visit, tmp_path):
    page = visit(save(tmp_path, wide(5000), deep(5000)))
    for task, last_turn in (("Task wide", "Words of turn 4999"), ("Task deep", "at the bottom")):
        page.locator(".listed", has_text=task).click()
        expect(page.locator("#task")).to_have_text(task)
        for key in ("t", "End", "Enter"):
            page.keyboard.press(key)
        expect_lit(page, last_turn)
        expect(page.locator(".turn:not(.dim)")).to_be_in_viewport()
        expect(page.locator('#tree [aria-selected="true"] .name')).to_be_in_viewport()
        assert page.locator("#tree .node").count() < 100


def test_ten_thousand_runs_in_the_list(visit, tmp_path):
    page = visit(save(tmp_path, *(item(f"{number:05}") for number in range(10_000))))
    expect(page.locator("#count")).to_have_text("10,000 runs")
    page.locator("#runs").press("End")
    expect(page.locator("#task")).to_have_text("Task 09999")
    assert page.locator(".listed").count() < 100
    page.fill("#search", "04711")
    expect_listed(page, "04711")


def test_a_long_turn_unfolds(visit, tmp_path):
    text = "\n".join(f"line {number}" for number in range(500))
    page = visit(save(tmp_path, item(turns=[turn(text)])))
    expect(page.locator(".text")).not_to_contain_text("line 499")
    page.get_by_role("button", name="Show all").click()
    expect(page.locator(".text")).to_have_text(text)


def test_dark_follows_the_system_and_can_be_switched(visit, tmp_path):
    page = visit(save(tmp_path, team()), color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 21, 26)")
    page.click("#theme")
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")


def test_on_a_phone_the_list_and_the_run_take_turns(visit, tmp_path):
    page = visit(save(tmp_path, team(), item("other")), viewport={"width": 390, "height": 800})
    page.locator(".listed", has_text="Task team").click()
    expect(page.locator(".turn").first).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.click("#back")
    expect(page.locator("#runs")).to_be_visible()
