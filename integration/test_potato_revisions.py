"""A label in a real Potato covers only the conversation that was on its annotator's page."""

import json
import shutil

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from integration.environments import ROOT, wait_for
from integration.potato import Annotator, annotating, labels, put, runtree, stored
from tests.potato_items import ASK, TOOL, TRACE_ID, delegation, message, with_more, with_renamed_call

CALL = 'forecast(city="Oslo")'
TICKED = ".ta-chip.ta-selected"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "runs").mkdir()
    return tmp_path / "runs"


def rows(folder, *columns):
    return sorted(tuple(row[column] for column in columns) for row in labels(folder))


def approved(folder, *flags):
    done = runtree(folder, "export", folder, "--format", "trl", "--where", "votes('verdict', 'success') > 0", *flags)
    assert "Traceback" not in done.stderr
    return done.stdout


def wait_until_potato_has(annotator, text):
    """Potato's copy of the annotator's present item changes a moment after the folder. The open page does not."""
    wait_for(lambda: text in annotator.page.request.get(f"{annotator.url}/api/instance_data").text(), text)


def test_a_revision_that_arrives_while_the_page_is_open_is_not_covered(browser, folder):
    put(folder, first := delegation())
    with annotating(folder) as url:
        ann = Annotator(browser, url, "ann")
        ann.wait_for_item(TRACE_ID)
        put(folder, second := with_more(with_renamed_call(first), "Also a hat."))
        wait_until_potato_has(ann, "Also a hat.")
        ann.label(CALL, "unsafe")
        ann.label("I need the weather.", "made_up")
        ann.give_verdict("success")
        stored(folder, "success")
        assert rows(folder, "value", "stale") == [("made_up", False), ("success", True), ("unsafe", False)]
        assert not approved(folder)
        assert TRACE_ID in runtree(folder, "select", folder, "-n", "1").stdout

        ann.page.click("#next-btn")
        ann.wait_for_item("~copy2")
        assert ann.wait_for_changes() == ["Also a hat."]
        assert ann.turns(f":has({TICKED})") == ["I need the weather.", CALL]
        expect(ann.page.locator("input[schema=verdict]:checked")).to_have_count(0)
        ann.label("I need the weather.", "made_up")
        ann.give_verdict("success")
        ann.next()
        ann.wait_until_caught_up()
        assert rows(folder, "value", "stale", "item_id", "turn_id") == [
            ("success", False, TRACE_ID, None),
            ("unsafe", False, TRACE_ID, f"{TOOL}:call"),
        ]
        assert "Also a hat." in approved(folder)
        assert TRACE_ID not in runtree(folder, "select", folder, "-n", "1").stdout

        # The call gets its first id back, and nothing that was said changes. The next run is the next to open.
        put(folder, replace(with_more(first, "Also a hat."), revision=second.revision + 1, tags=["late"]))
        put(folder, delegation(id="next", started_at="2030-01-01T00:00:00Z"))
        ann.wait_for_item("next")
        expect(ann.page.locator("#runtree-changed")).to_have_count(0)
    assert rows(folder, "value", "stale", "turn_id") == [("success", False, None), ("unsafe", False, f"{ASK}:call0")]
    assert not [path for path in folder.glob(".potato/inbox/*") if "~copy3" in path.read_text()]


def test_a_session_comes_back_once_however_much_it_has_grown_and_across_restarts(browser, folder):
    copies = folder / ".potato/inbox"

    def grow(*numbers):
        for number in numbers:
            put(folder, message(number))
            wait_for(lambda n=number: any(f"Answer {n}." in path.read_text() for path in copies.glob("[!.]*")), "it")

    def approve(annotator):
        annotator.give_verdict("success")
        annotator.next()
        annotator.wait_until_caught_up()

    put(folder, message(1))
    with annotating(folder, "--by", "session") as url:
        grow(2, 3)
        ann = Annotator(browser, url, "ann")
        wait_until_potato_has(ann, "Answer 3.")
        ann.page.reload()
        ann.wait_for_item("chat")
        approve(ann)
        ann.page.close()
        assert "Answer 3." in approved(folder)
        grow(4, 5, 6)
        assert len(list(folder.glob(".potato/inbox/*"))) == 2
        assert not approved(folder)
    put(folder, message(7))
    with annotating(folder, "--by", "session") as url:
        ann = Annotator(browser, url, "ann")
        ann.wait_for_item("chat~copy2")
        assert ann.wait_for_changes()[1::2] == [f"Answer {number}." for number in (4, 5, 6, 7)]
        approve(ann)
    with annotating(folder, "--by", "session") as url:
        ann = Annotator(browser, url, "ann")
        ann.wait_until_caught_up()
        assert "Answer 7." in approved(folder, "--by", "session")
        grow(8)
        ann.wait_for_item("chat~copy3")
        assert ann.wait_for_changes() == ["Question 8?", "Answer 8."]
        assert not approved(folder, "--by", "session")
        ann.give_verdict("failure")
        stored(folder, "failure")
    assert rows(folder, "item_id", "value", "stale") == [("chat", "failure", False)]


def test_whoever_had_not_labelled_the_earlier_conversation_gets_only_the_later_one(browser, folder):
    put(folder, first := delegation())
    with annotating(folder) as url:
        ann, bo = Annotator(browser, url, "ann"), Annotator(browser, url, "bo")
        bo.wait_for_item(TRACE_ID)
        ann.wait_for_item(TRACE_ID)
        ann.give_verdict("success")
        ann.next()
        ann.wait_until_caught_up()
        put(folder, with_more(first, "Also a hat."))
        ann.wait_for_item("~copy2")
        ann.give_verdict("failure")
        stored(folder, "failure")
        bo.page.reload()
        bo.wait_for_item("~copy2")
        bo.give_verdict("failure")
        bo.next()
        bo.wait_until_caught_up()
        assert bo.turns(":has(.runtree-new)") == []
    alpha = json.loads(runtree(folder, "labels", folder, "--agreement").stdout.splitlines()[0])
    assert (alpha["units"], alpha["agreed"]) == (1, 1)
    assert rows(folder, "annotator", "value", "stale") == [("ann", "failure", False), ("bo", "failure", False)]


@pytest.mark.parametrize(("target", "prefix"), [("potato+{}", "webhook_"), ("otlp+{}/api/traces/otel", "")])
def test_a_label_over_http_covers_the_revision_that_potato_took_in(browser, folder, tmp_path, target, prefix):
    """The items are kept in a folder that Potato does not watch, so they reach it only over HTTP."""
    served = tmp_path / "served"

    def send(item):
        put(folder, item)
        assert runtree(folder, "convert", folder, "--to", target.format(url)).returncode == 0

    with annotating(served) as url:
        (folder / ".potato").symlink_to(served / ".potato")
        send(first := delegation())
        ann = Annotator(browser, url, "ann")
        ann.wait_for_item(TRACE_ID)
        ann.label(CALL, "unsafe")
        ann.give_verdict("success")
        ann.next()
        ann.wait_until_caught_up()
        assert rows(folder, "value", "stale") == [("success", False), ("unsafe", False)]
        assert "Take a coat." in approved(folder)

        send(with_more(with_renamed_call(first), "Also a hat."))
        assert rows(folder, "value", "stale", "turn_id") == [("success", True, None), ("unsafe", False, f"{TOOL}:call")]
        assert rows(served, "value", "stale") == [("success", True), ("unsafe", False)]
        assert not approved(folder)

        ann.wait_for_item("-r2")
        ann.label(CALL, "unsafe")
        ann.give_verdict("success")
        ann.next()
        ann.wait_until_caught_up()
    for items in folder, served:
        assert rows(items, "item_id", "value", "stale") == [
            (f"{prefix}{TRACE_ID}-r2", value, False) for value in ("success", "unsafe")
        ]
    assert "Also a hat." in approved(folder)


def test_a_run_that_was_labelled_with_the_last_release_comes_back_when_it_changes(browser, folder):
    shutil.copytree(ROOT / "tests/formats/potato-0", folder, dirs_exist_ok=True)
    before = labels(folder)
    with annotating(folder) as url:
        ann = Annotator(browser, url, "ann")
        ann.wait_until_caught_up()
        assert labels(folder) == before
        put(folder, with_more(with_renamed_call(delegation(id="kept")), "Also a hat."))
        ann.wait_for_item("kept~copy2")
        assert ann.wait_for_changes() == ["Also a hat."]
        assert ann.turns(f":has({TICKED})") == [CALL]
        # Leaving saves the label that was filled in, after which Potato counts the run as labelled.
        ann.sign_out()
        ann.sign_in("ann")
        assert ann.wait_for_changes() == ["Also a hat."]
        ann.page.get_by_text("Go there").click()
        expect(ann.page.locator(".runtree-new")).to_be_in_viewport()
    assert ("kept", "success", True) in rows(folder, "item_id", "value", "stale")
