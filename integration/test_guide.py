"""The README and the guide as a newcomer follows them: a fresh clone, Chromium's keyboard, and a real Phoenix."""

import os
import subprocess
import sysconfig
from collections import Counter
from pathlib import Path

from playwright.sync_api import expect

import otel_runtree
from integration import wheel
from integration.environments import ROOT, wait_for
from integration.phoenix import running_phoenix
from tests.docs.pages import GUIDE, PHOENIX, READERS_VERDICTS, VERDICTS, Block, Reader, blocks

_PATIENCE_MS = 60_000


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


def test_the_guides_labels_reach_phoenix(browser, tmp_path):
    def use_viewer(block, address):
        page = browser.new_page()
        page.goto(address)
        if "--annotator" in block.code:
            label_by_keyboard(page)
        else:
            page.locator('[data-run="run-booker"]').click(timeout=_PATIENCE_MS)
            expect(page.locator(".turn:not(.dim)").first).to_contain_text("booker(task=")
        page.close()

    (folder := tmp_path / "guide").mkdir()
    reader = Reader(folder, wheel.user_variables(Path(sysconfig.get_path("scripts")), tmp_path), use_viewer)
    with running_phoenix(tmp_path / "phoenix") as phoenix:
        for language, code in blocks(GUIDE):
            if "phoenix+http" in code:
                roots = "SELECT count(*) FROM spans WHERE parent_id IS NULL"
                wait_for(lambda roots=roots: phoenix.query(roots) == [(100,)], "the traces", seconds=600)
            reader.follow(Block(language, code.replace(PHOENIX, f"127.0.0.1:{phoenix.http_port}")))
        columns = "a.metadata ->> 'annotator', label, span_id"
        stored = phoenix.query(f"SELECT {columns} FROM span_annotations a JOIN spans s ON s.id = span_rowid")

    assert Counter(annotator for annotator, _, _ in stored) == {"ada": 10, "judge": 10}
    assert sorted(label for annotator, label, _ in stored if annotator == "ada") == sorted(READERS_VERDICTS)
    assert {span for _, _, span in stored} == {
        item.run_tree[0].span_id for item in otel_runtree.load(folder / "review")
    }


def label_by_keyboard(page):
    page.locator(".turn").first.wait_for(timeout=_PATIENCE_MS)
    for done, verdict in enumerate(READERS_VERDICTS):
        expect(page.locator("#progress")).to_have_text(f"{done} of 10 labelled", timeout=_PATIENCE_MS)
        expect(page.locator("#label-bar")).not_to_have_attribute("aria-busy", "true", timeout=_PATIENCE_MS)
        page.keyboard.press(str(VERDICTS.index(verdict) + 1))
        page.keyboard.press("Enter")
    expect(page.locator("#progress")).to_have_text("10 of 10 labelled", timeout=_PATIENCE_MS)
