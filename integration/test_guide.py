"""The README and the guide as a newcomer follows them: a fresh clone, Chromium's keyboard, and a real Phoenix."""

import os
import subprocess
import sysconfig
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from playwright.sync_api import expect

import otel_runtree
from integration import wheel
from integration.environments import ROOT, wait_for
from integration.phoenix import running_phoenix
from integration.viewer.annotating import expect_progress, press, save_labels
from integration.viewer.grouping import expect_runs, new_mode, open_notes
from tests.analysis.model_server import model_server
from tests.docs import guide
from tests.docs.pages import Block, Reader, blocks

_PATIENCE_MS = 60_000
_KEYS = {"success": "1", "failure": "3"}


def test_the_readmes_commands_work_in_a_fresh_clone(browser, tmp_path):
    clone = tmp_path / "clone"
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)

    def use_viewer(block, address):
        page = browser.new_page()
        page.goto(address)
        expect(page.locator(".listed")).to_have_count(3, timeout=_PATIENCE_MS)
        page.close()

    # pip needs the settings of this machine. The blocks share one shell, because the first activates the environment.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    reader = Reader(clone, variables | dict.fromkeys(["XDG_CACHE_HOME", "XDG_STATE_HOME"], str(tmp_path)), use_viewer)
    reader.follow(Block("sh", "".join(code for language, code in blocks(clone / "README.md") if language == "sh")))

    assert (clone / ".venv/bin/otel-runtree").is_file()
    assert "The viewer is at" in reader.printed


def browsing_reader(folder, browser, use_page, **variables):
    def use_viewer(block, address):
        page = browser.new_page()
        page.goto(address)
        page.locator(".turn").first.wait_for(timeout=_PATIENCE_MS)
        use_page(block, page)
        page.close()

    folder.mkdir()
    users = wheel.user_variables(Path(sysconfig.get_path("scripts")), folder.parent)
    return Reader(folder, users | variables, use_viewer)


def test_the_guides_keys_close_the_loop_and_its_labels_reach_phoenix(browser, tmp_path):
    def use_page(block, page):
        if "--annotator" in block.code:
            note_and_group(page, {item.id: item for item in otel_runtree.load(folder / "review")})
        else:
            page.locator('[data-run="run-booker"]').click(timeout=_PATIENCE_MS)
            expect(page.locator(".turn:not(.dim)").first).to_contain_text("booker(task=")

    folder, (loop, _) = tmp_path / "guide", guide.parts()
    with model_server(guide.too_strict) as (url, requests):
        reader = browsing_reader(folder, browser, use_page, MODEL="gpt-4.1-mini", OPENAI_BASE_URL=url)
        for block in loop:
            reader.follow(block)
    assert len(requests) == guide.RUNS + guide.CASES

    # The demo makes the same trace ids each time, so the labels fit the spans of a second run of it.
    with running_phoenix(tmp_path / "phoenix") as phoenix:
        address = f"http://127.0.0.1:{phoenix.http_port}"
        reader.follow(Block("sh", f"otel-runtree demo runs/ --runs {guide.RUNS} --to otlp+{address}"))
        roots = "SELECT count(*) FROM spans WHERE parent_id IS NULL"
        wait_for(lambda: phoenix.query(roots) == [(guide.RUNS,)], "the traces", seconds=600)
        reader.follow(Block("sh", f"otel-runtree labels review/ --to phoenix+{address}"))
        columns = "a.metadata ->> 'annotator', span_id, label"
        joined = "span_annotations a JOIN spans s ON s.id = span_rowid"
        stored = phoenix.query(f"SELECT {columns} FROM {joined} WHERE a.name = 'skipped_search'")

    assert sorted(stored) == sorted(
        (annotator, item.run_tree[0].span_id, "yes" if guide.skips_search(item) else "no")
        for item in otel_runtree.load(folder / "review")
        for annotator in ("ada", "rule")
    )


def test_the_guides_chats_are_labelled_as_sessions(browser, tmp_path):
    def label_chats(block, page):
        for session in each_opened(page, guide.CHAT_VERDICTS):
            save_labels(page, _KEYS[guide.CHAT_VERDICTS[session]])

    def see_the_new_turns(block, page):
        expect_progress(page, "1 of 2")
        expect(page.locator(".turn")).to_have_count(6)
        expect(page.locator(".turn", has_text="new or changed")).to_have_count(2)

    _, recipe = guide.parts()
    reader = browsing_reader(tmp_path / "guide", browser, lambda *given: uses.pop(0)(*given))
    uses = [label_chats, see_the_new_turns]
    for block in [*recipe, Block("sh", "otel-runtree view chats/ --by session --annotator ada")]:
        reader.follow(block)
    assert uses == []


def each_opened(page, ids):
    """The id of each run as it opens. The page writes it into the address a moment later."""
    waiting = set(ids)
    while waiting:
        page.wait_for_url(lambda url: id_in(url) in waiting, timeout=_PATIENCE_MS)
        waiting.remove(opened := id_in(page.url))
        yield opened


def id_in(url):
    return dict(parse_qsl(urlsplit(url).fragment)).get("run")


def note_and_group(page, items):
    for item in map(items.get, each_opened(page, items)):
        if guide.skips_search(item):
            press(page, "w")
            page.keyboard.type(guide.NOTE)
            press(page, "Escape")
        save_labels(page, _KEYS[guide.verdict_on(item)])
    expect_progress(page, f"{guide.DRAWN} of {guide.DRAWN}")

    open_notes(page, guide.SKIPPED_IN_DRAW)
    new_mode(page, guide.MODE_TITLE, guide.MODE_DEFINITION)
    for grouped in range(2, guide.SKIPPED_IN_DRAW + 1):
        press(page, "j", "1")
        expect_runs(page, grouped)

    press(page, "m")
    expect(page.locator("#mode-questions .question")).to_be_visible()
    for done in range(guide.SKIPPED_IN_DRAW, guide.DRAWN):
        expect_progress(page, f"{done} of {guide.DRAWN}")
        save_labels(page, "z")
    expect_progress(page, f"{guide.DRAWN} of {guide.DRAWN}")
