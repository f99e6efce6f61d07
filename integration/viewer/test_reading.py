"""The list, the tree and the turns."""

import json

import pytest
from playwright.sync_api import expect

import otel_runtree
from integration.environments import ROOT
from integration.viewer.pages import either_form, expect_listed, expect_lit, node
from otel_runtree.analysis.rows import RANK_PROPERTY, REASON_PROPERTY
from otel_runtree.model.item_parts import Agent, Link, MetadataRow, Score, ToolDefinition
from tests.analysis.display.items import MARKUP, deep, item, save, team, turn, wide, with_everywhere
from tests.drivers.sidecar.running import runtree
from tests.viewer.items import ANSWER, ERROR, ORDERS, PRODUCER, TOOL, WORKER, fleet, support, worker

CAPTURES = ROOT / "tests/corpus/captures"

OPEN_AND_READ = """async (id) => {
  const texts = (selector) => [...document.querySelectorAll(selector)].map((element) => element.textContent);
  location.hash = new URLSearchParams({ run: id });
  while (texts("#about dd")[0] !== id) await new Promise((wake) => setTimeout(wake, 10));
  for (const button of document.querySelectorAll(".more[aria-expanded=false]")) button.click();
  return [texts("#tree .name"), texts(".turn .text")];
}"""


@pytest.mark.timeout(300)
def test_every_corpus_item_shows_all_its_runs_and_turns(visit, tmp_path):
    sources = [*sorted(CAPTURES.iterdir()), *sorted(CAPTURES.parent.glob("langsmith/*.json"))]
    files = [sorted(source.glob("*.jsonl")) if source.is_dir() else [source] for source in sources]
    items = [loaded for paths in files for loaded in otel_runtree.convert(*paths)]
    assert len(items) >= len(sources)
    page = visit(save(tmp_path, *items), viewport={"width": 1400, "height": 1600})
    expect(page.locator("#count")).to_have_text(f"{len({loaded.id for loaded in items})} runs")
    expect(page.locator("#run")).to_be_visible()
    page.keyboard.press("r")
    for loaded in {loaded.id: loaded for loaded in items}.values():
        names, texts = page.evaluate(OPEN_AND_READ, loaded.id)
        assert sorted(names) == sorted(run.name for run in loaded.run_tree)
        assert texts == [said.text for said in loaded.conversation]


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


def test_one_of_the_demos_runs_has_failed(visit, tmp_path):
    assert runtree(tmp_path, "demo").returncode == 0
    (failed,) = (loaded for loaded in otel_runtree.load(tmp_path / "runs") if loaded.status == "error")
    page = visit(tmp_path / "runs")
    page.select_option("#filter", "failed")
    expect(page.locator(".listed .task")).to_have_text([failed.task_description])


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
    expect_listed(page, "second")
    expect(page.locator("#notice")).to_have_text("This run is no longer among the files.")
    expect(page.locator("#task")).to_have_text("Task team")
    expect(page.locator("#problems")).to_be_hidden()


@either_form
def test_markup_stays_text(visit, tmp_path, saved):
    odd = with_everywhere(MARKUP)
    odd.version, odd.user_id, odd.attributes = MARKUP, MARKUP, {MARKUP: MARKUP}
    odd.scores, odd.links = [Score(name=MARKUP, label=MARKUP, comment=MARKUP)], [Link(trace_id=MARKUP, span_id="0")]
    odd.agents = [Agent(MARKUP, tool_definitions=[ToolDefinition(MARKUP, MARKUP, {MARKUP: MARKUP})])]
    odd.metadata_table = [MetadataRow(REASON_PROPERTY, MARKUP)]
    odd.conversation += [turn(f"# Title\n\n{MARKUP}\n\n[x](javascript:alert(1))"), turn(json.dumps([MARKUP]))]
    page = visit(save(tmp_path, odd), saved=saved)
    page.locator("#tree .node").click()
    for place in ("#task", ".listed .task", "#tree .name", "#node-facts", "#about", "#reason", "#scores", "#links"):
        expect(page.locator(place)).to_contain_text(MARKUP)
    expect(page.locator(".turn .text")).to_contain_text([MARKUP, MARKUP, json.dumps(MARKUP)])
    page.fill("#search", "[bold 7*7")
    expect(page.locator("mark")).to_have_text(["[bold", "7*7"] * 3)
    page.click("#overview-button")
    expect(page.locator("#version-plot")).to_contain_text(MARKUP)
    assert page.locator("img, .text a").count() == 0


@pytest.mark.timeout(300)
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


@pytest.mark.timeout(300)
def test_ten_thousand_runs_in_the_list(visit, tmp_path):
    page = visit(save(tmp_path, *(item(f"{number:05}") for number in range(10_000))))
    expect(page.locator("#count")).to_have_text("10,000 runs")
    page.locator("#runs").press("End")
    expect(page.locator("#task")).to_have_text("Task 09999")
    assert page.locator(".listed").count() < 100
    page.fill("#search", "04711")
    expect_listed(page, "04711")


def test_a_long_turn_unfolds_and_folds_again(visit, tmp_path):
    text = "\n".join(f"line {number}" for number in range(500))
    page = visit(save(tmp_path, item(turns=[turn(text)])))
    expect(page.locator(".text")).not_to_contain_text("line 499")
    page.get_by_role("button", name="Show all").click()
    expect(page.locator(".text")).to_have_text(text)
    fold = page.get_by_role("button", name="Fold")
    expect(fold).to_be_in_viewport()
    fold.click()
    assert page.locator(".turn").bounding_box()["height"] < 400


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


@either_form
def test_json_and_markdown_are_formatted_and_the_raw_text_is_a_key_away(visit, tmp_path, saved):
    page = visit(save(tmp_path, support()), saved=saved)
    result, answer = page.locator(".turn .text").nth(6), page.locator(".turn .text").nth(7)
    # A turn has no inner text until the browser has laid it out.
    expect(result).to_contain_text("12345678901234567890", use_inner_text=True)
    lines = [line.strip() for line in result.inner_text().splitlines()]
    assert {'"id": 12345678901234567890,', '"city": "الرباط",', '"total": 1.50,', '"lines": [1, 2]'} <= set(lines)
    expect(answer.locator("h4, strong, .item, td")).to_contain_text(["Your order", "shipped", "Open", "Choose", "Lamp"])
    expect(answer).to_contain_text("[the tracker](https://tracker.example/1)")
    expect(answer).to_contain_text("<b>Thanks</b> &amp; goodbye")
    page.keyboard.press("r")
    assert (result.text_content(), answer.text_content()) == (ORDERS, ANSWER)


def test_each_paragraph_has_its_own_direction(visit, tmp_path):
    page = visit(save(tmp_path, support()))
    gaps = """(text, line) => {
      const [whole, range] = [text.firstChild.data, new Range()];
      range.setStart(text.firstChild, whole.indexOf(line));
      range.setEnd(text.firstChild, whole.indexOf(line) + line.length);
      const [inner, outer] = [range.getBoundingClientRect(), text.getBoundingClientRect()];
      return [inner.left - outer.left < 2, outer.right - inner.right < 2];
    }"""
    question = page.locator('[data-step="user"] .text')
    assert question.evaluate(gaps, "Where is my lamp?") == [True, False]
    assert question.evaluate(gaps, "أين طلبي؟") == [False, True]
    greeting = page.locator(".markdown div", has_text="مرحبا")
    assert greeting.evaluate(gaps, greeting.text_content().strip()) == [False, True]


def test_names_and_errors_are_whole_at_1280_pixels_and_the_tree_can_be_widened(visit, tmp_path):
    page = visit(save(tmp_path, support()), viewport={"width": 1280, "height": 720})
    node(page, "first").click()
    assert node(page, "first").locator(".name").evaluate("name => name.scrollWidth <= name.clientWidth")
    expect(page.locator("#node-facts .error")).to_have_text(ERROR)
    expect(page.locator("#node-facts .error")).to_be_in_viewport(ratio=1)
    before = page.locator("#tree-pane").bounding_box()
    page.locator("#divider").hover()
    page.mouse.down()
    page.mouse.move(before["x"] + before["width"] + 150, 400)
    page.mouse.up()
    page.reload()
    expect(page.locator("#tree")).to_be_visible()
    assert page.locator("#tree-pane").bounding_box()["width"] == pytest.approx(before["width"] + 150, abs=2)


@either_form
def test_the_new_keys_are_shown_or_one_click_away(visit, tmp_path, saved):
    page = visit(save(tmp_path, support()), saved=saved)
    expect(page.locator("#totals > *")).to_contain_text(["version 1.4.0", "user u-42", "2026"])
    expect(page.locator(".listed")).to_contain_text("2026")
    expect(page.locator("#scores")).to_have_text("helpfulness 0Too slow(judge)")
    expect(page.locator("#about")).to_contain_text('app.plan{"tier":"gold"}')
    expect(page.locator(".turn.replayed")).to_contain_text("I will check the address")
    page.get_by_role("button", name="definition").first.click()
    expect(page.locator(".turn .definition")).to_contain_text("Lists a customer's orders.")
    node(page, "second").click()
    expect(page.locator("#node-facts")).to_contain_text('"required": ["customer"]')
    node(page, "model").click()
    for fact in ('"temperature": 0.2', "tool_calls", "310 ms"):
        expect(page.locator("#node-facts")).to_contain_text(fact)


@either_form
def test_a_link_is_followed_both_ways(visit, tmp_path, saved):
    page = visit(save(tmp_path, support(), worker()), saved=saved, fragment=f"run={WORKER}")
    expect(page.locator("#links")).to_contain_text(f"trace {'c' * 32}, which is not among these runs")
    page.locator("#links a").click()
    expect(node(page, "second")).to_have_attribute("aria-selected", "true")
    assert PRODUCER in page.url
    expect(page.locator("#links")).to_have_text(f"{TOOL}is linked fromSend the mail")
    page.locator("#links a").click()
    expect(node(page, "job")).to_have_attribute("aria-selected", "true")
    page.go_back()
    expect(page.locator("#task")).to_have_text("Where is my lamp?")


@either_form
def test_search_finds_span_ids_run_ids_and_warnings(visit, tmp_path, saved):
    page = visit(save(tmp_path, support(), team()), saved=saved)
    for words in ("0000D1", "run-second", "no price is known"):
        page.fill("#search", "sunny")
        expect_listed(page, "team")
        page.fill("#search", words)
        expect(page.locator(".listed .task")).to_have_text(["Where is my lamp?"])


@either_form
def test_signals_and_the_reason_are_on_the_list_the_heading_and_the_turns(visit, tmp_path, saved):
    runs = list(fleet(6))
    for rank, ranked in enumerate((runs[5], runs[1]), 1):
        ranked.metadata_table = [MetadataRow(RANK_PROPERTY, f"{rank} of 2"), MetadataRow(REASON_PROPERTY, "it loops")]
    page = visit(save(tmp_path, runs[1], runs[5], runs[3]), saved=saved)
    expect_listed(page, "005", "001", "003")
    expect(page.locator(".listed").first).to_contain_text("repeated call")
    expect(page.locator("#reason .note > *")).to_have_text(["1 of 2", "it loops"])
    expect(page.locator("#signals")).to_contain_text("find")
    page.keyboard.press("g")
    expect(page.locator(".turn.target")).to_contain_text("repeated call")
    expect(page.locator('[data-step="user"] .signal')).to_have_count(0)
