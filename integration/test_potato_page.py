"""What an annotator meets on a real Potato's page: markup in a run, replayed turns, and a queue that runs dry."""

import json
import time

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from integration.environments import environment, free_port, wait_for
from integration.potato import REQUIREMENT, Annotator, annotating, labels, put, runtree, stored
from integration.servers import running
from otel_runtree.model.item_parts import MetadataRow
from tests.aside_items import TITLE, with_asides
from tests.potato_items import MARKUP, OWN_QUESTIONS, delegation, with_more

JOINER = "\u2060"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "runs").mkdir()
    return tmp_path / "runs"


def with_text_everywhere(item_id, text):
    """Its first two turns are a replayed call and its result."""
    item = delegation(id=item_id, task_description=text, agent_name=f"lead{text}", service=text, tags=[text])
    item.metadata_table, item.attributes = [MetadataRow(text, text)], {text: [text]}
    for turn in item.conversation:
        turn.text = f'{turn.text[:-1]}, page="{text}")' if turn.step_type == "action" else turn.text + text
        turn.agent_id, turn.tool = turn.agent_id and turn.agent_id + text, turn.tool and turn.tool + text
        turn.speaker += text
    for run in item.run_tree:
        run.name, run.model, run.error = run.name + text, text, text
    call, result = item.conversation[4:6]
    item.conversation[:2] = [
        replace(turn, turn_id=f"old{n}", run_id="run-lead", text=f"earlier(n={n})", context=True)
        for n, turn in enumerate([call, result])
    ]
    return item


def elements(annotator):
    return annotator.page.evaluate(
        """() => [document.title, document.scripts.length, document.styleSheets.length, document.images.length,
                  document.querySelectorAll("#task_layout *").length, getComputedStyle(document.body).display]"""
    )


def test_markup_in_every_field_changes_nothing_on_any_route(browser, folder, tmp_path):
    with annotating(folder) as url:
        targets = {"1": folder, "2": f"potato+{url}", "3": f"otlp+{url}/api/traces/otel"}
        annotator, asked_for = Annotator(browser, url, "ann"), []
        annotator.page.on("request", lambda request: asked_for.append(request.url))
        for route, target in targets.items():
            pages = []
            for number, text in enumerate(["plain words", MARKUP]):
                item = with_text_everywhere(f"{route}{number}" * 16, text)
                put(tmp_path, item)
                assert runtree(folder, "convert", tmp_path / f"{item.id}.json", "--to", target).returncode == 0
                annotator.wait_for_item(item.id)
                pages.append(elements(annotator))
                shown = [turn.replace(JOINER, "") for turn in annotator.turns()]
                assert sum(text.replace(JOINER, "") in turn for turn in shown) >= 6
                replayed = annotator.page.locator(".agent-trace-step", has_text="earlier(n=")
                assert replayed.count() == replayed.filter(has_text="Replayed").count() == 2
                assert replayed.locator(".ta-chip").count() == 0
                annotator.label('city="Oslo"', "unsafe")
                annotator.give_verdict("success")
                annotator.next()
                annotator.wait_until_caught_up()
            assert pages[0] == pages[1]
    assert not [url for url in asked_for if "asked-for" in url]
    rows = [row for row in labels(folder) if row["level"] == "turn" and row["trace_id"].endswith("1")]
    assert [(row["task"], MARKUP in row["text"]) for row in rows] == [(MARKUP, True)] * 3
    assert [row["text"] for row in rows[:2]] == [item.conversation[4].text] * 2
    assert rows[0]["agent"] == f"scout{MARKUP}"


def test_a_potato_of_ones_own_gets_safe_copies(browser, folder, tmp_path):
    put(tmp_path, item := with_text_everywhere("mine", MARKUP))
    assert runtree(folder, "convert", tmp_path / "mine.json", "--to", f"potato+folder:{folder}/in").returncode == 0
    config = {
        "annotation_task_name": "Mine",
        "task_dir": ".",
        "output_annotation_dir": "out",
        "require_password": False,
        "data_directory": "in",
        "item_properties": {"id_key": "id", "text_key": "task_description"},
        "instance_display": {"fields": [{"key": "conversation", "type": "agent_trace"}]},
        "annotation_schemes": [{"name": "verdict", "annotation_type": "radio", "description": "?", "labels": ["ok"]}],
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    port, program = free_port(), environment("potato", REQUIREMENT) / "potato"
    command = [program, "start", "config.yaml", "--host", "127.0.0.1", "--port", str(port)]
    with running(command, folder, [port], {"POTATO_GENERATED_TEMPLATES_DIR": "templates"}):
        annotator = Annotator(browser, f"http://127.0.0.1:{port}", "ann")
        annotator.wait_for_item()
        assert annotator.page.title() != "ran"
        assert annotator.page.locator("img[src='/asked-for']").count() == 0
        annotator.give_verdict("ok")
        stored(folder, "ok")
    assert [(row["task"], row["stale"]) for row in labels(folder)] == [(item.task_description, False)]
    (runs := tmp_path / "originals").mkdir()
    for present, is_stale in [(item, False), (with_more(item, "Also a hat."), True)]:
        put(runs, present)
        assert json.loads(runtree(runs, "labels", runs, "--project", folder).stdout)["stale"] == is_stale


def test_the_queue_never_closes(browser, folder):
    put(folder, delegation(id="a"))
    with annotating(folder) as url:
        annotator = Annotator(browser, url, "ann")
        annotator.wait_for_item("a")
        annotator.label('city="Oslo"', "unsafe")
        stored(folder, "unsafe")
        annotator.page.reload()
        annotator.wait_for_item("a")
        annotator.page.wait_for_selector(".ta-chip[data-value=unsafe].ta-selected")
        annotator.page.click("#next-btn")
        expect(annotator.page.locator("#runtree-notice")).to_have_count(0)
        annotator.give_verdict("failure")
        annotator.next()
        annotator.wait_until_caught_up()

        put(folder, delegation(id="b"))
        expect(annotator.page.locator("#instance_id")).to_have_value("b", timeout=60_000)
        annotator.wait_for_item("b")
        annotator.give_verdict("success")
        annotator.next()
        annotator.wait_until_caught_up()

        annotator.sign_out()
        annotator.sign_in("ann")
        annotator.wait_until_caught_up()
    with annotating(folder) as url:
        annotator = Annotator(browser, url, "ann")
        annotator.wait_until_caught_up()
        annotator.previous()
        annotator.wait_for_item("a")
        annotator.give_verdict("partial")
        stored(folder, "partial")
        annotator.next()
        annotator.next()
        annotator.wait_until_caught_up()
        put(folder, delegation(id="c"))
        expect(annotator.page.locator("#instance_id")).to_have_value("c", timeout=60_000)
    assert {(row["item_id"], row["value"]) for row in labels(folder)} == {
        ("a", "unsafe"),
        ("a", "partial"),
        ("b", "success"),
    }


@pytest.mark.parametrize("is_waiting", [False, True], ids=["on a run", "on the waiting page"])
def test_logging_out_always_signs_out(browser, folder, is_waiting):
    put(folder, delegation(id="a"))
    with annotating(folder) as url:
        annotator, still_signed_in = Annotator(browser, url, "ann"), 0
        annotator.wait_for_item("a")
        if is_waiting:
            annotator.give_verdict("success")
            annotator.next()
        for _ in range(20):
            annotator.wait_until_caught_up() if is_waiting else annotator.wait_for_item("a")
            annotator.sign_out()
            if annotator.is_signed_in:
                still_signed_in += 1
                annotator.page.context.clear_cookies()
                annotator.page.goto(url)
            annotator.sign_in("ann")
    assert still_signed_in == 0


def test_an_answer_given_just_before_logging_out_is_saved(browser, folder):
    put(folder, delegation(id="a"))
    with annotating(folder) as url:
        annotator = Annotator(browser, url, "ann")
        annotator.wait_for_item("a")
        annotator.page.wait_for_load_state("networkidle")
        annotator.page.evaluate(
            """() => [".ta-chip[data-value=unsafe]", "input[schema=verdict][value=failure]", ".logout-btn"]
                     .forEach((selector) => document.querySelector(selector).click())"""
        )
        annotator.page.wait_for_selector("#login-email")
        assert not annotator.is_signed_in
    assert {row["value"] for row in labels(folder)} == {"unsafe", "failure"}


def test_a_removed_run_leaves_the_queue_and_its_labels_keep_their_text(browser, folder):
    for name in "abcd":
        put(folder, delegation(id=name))
    with annotating(folder) as url:
        annotator = Annotator(browser, url, "ann")
        annotator.wait_for_item("a")
        annotator.label('city="Oslo"', "unsafe")
        annotator.give_verdict("failure")
        stored(folder, "failure")
        for name in "abd":
            (folder / f"{name}.json").unlink()
        log = folder / ".potato/potato.log"
        wait_for(lambda: len(list(folder.glob(".potato/shown/*.json"))) == 3, "the copies to be put aside")
        wait_for(lambda: annotator.page.request.get(f"{url}/api/instance_data").json().get("removed_from_folder"), log)
        annotator.next()
        annotator.wait_for_item("c")
        annotator.previous()
        annotator.wait_for_item("c")
        annotator.give_verdict("success")
        annotator.page.click("#next-btn")
        annotator.wait_until_caught_up()
        put(folder, delegation(id="e"))
        expect(annotator.page.locator("#instance_id")).to_have_value("e", timeout=60_000)
        before = labels(folder)
    put(folder, delegation(id="b"))
    with annotating(folder) as url:
        annotator, offered = Annotator(browser, url, "ann"), set()
        annotator.wait_for_item()
        while offered != {"b", "e"}:
            assert not annotator.page.locator("#runtree-notice").count()
            offered |= {annotator.item_id} - {"c"}
            annotator.give_verdict("success")
            annotator.next()
    assert [row for row in labels(folder) if row["item_id"] in "ac"] == before
    assert {(row["missing"], row["text"]) for row in before if row["item_id"] == "a"} == {
        ("item", 'forecast(city="Oslo")'),
        ("item", None),
    }


def test_own_questions_a_long_result_and_a_new_sub_agent(browser, folder):
    (folder / "questions.toml").write_text(OWN_QUESTIONS, "utf-8")
    item = delegation(id="a")
    item.conversation[5].text = "line\n" * 1500
    item.conversation[6].agent_id = item.run_tree[2].name = name = "customer_support_escalation_specialist_for_billing"
    with annotating(folder) as url:
        put(folder, item)
        annotator = Annotator(browser, url, "ann")
        annotator.wait_for_item("a")
        page = annotator.page
        assert page.evaluate("document.documentElement.scrollHeight") < 3000
        expect(page.locator("form#tone")).to_be_in_viewport()
        assert annotator.node(name).locator(".rt-name").evaluate("name => name.scrollWidth <= name.clientWidth")
        assert annotator.turns(":has(.ta-text)") == ["It snows."]
        page.fill(".ta-text", "too short")
        annotator.label('city="Oslo"', "slow")
        for scheme, value in [("tone", "yes"), ("stars", "2")]:
            page.locator(f"input[schema={scheme}][value='{value}']").dispatch_event("click")
        annotator.next()
        annotator.wait_until_caught_up()
    answers = {row["scheme"]: (row["value"], row["turn"]) for row in labels(folder)}
    assert answers == {"tone": ("yes", None), "stars": (2, None), "faults": ("slow", 4), "note": ("too short", 6)}


@pytest.mark.parametrize("button", ["#next-btn", ".logout-btn", None], ids=["next", "logout", "reload"])
def test_answers_on_turns_are_saved_though_the_page_is_left_at_once(browser, folder, button):
    (folder / "questions.toml").write_text(OWN_QUESTIONS, "utf-8")
    with annotating(folder) as url:
        put(folder, delegation(id="a"))
        annotator = Annotator(browser, url, "ann")
        annotator.wait_for_item("a")
        page = annotator.page
        for scheme, value in [("tone", "yes"), ("stars", "2")]:
            page.locator(f"input[schema={scheme}][value='{value}']").dispatch_event("click")
        stored(folder, "stars")
        # With the page's clock stopped, no time at all passes between the last key and the leaving.
        page.clock.install()
        page.clock.pause_at(time.time() + 60)
        page.fill(".ta-text", "too short")
        annotator.label('city="Oslo"', "slow")
        questions = []

        def leave_after_all(question):
            """A person takes longer over the browser's question than Potato does over the save."""
            questions.append(question.type)
            stored(folder, "too short")
            question.accept()

        page.on("dialog", leave_after_all)
        with page.expect_navigation():
            page.click(button) if button else page.evaluate("location.reload()")
        stored(folder, "too short")
        assert questions == ([] if button else ["beforeunload"])
    rows = {row["scheme"]: row for row in labels(folder)}
    assert {scheme: row["value"] for scheme, row in rows.items()} == {
        "tone": "yes",
        "stars": 2,
        "faults": "slow",
        "note": "too short",
    }
    assert (rows["note"]["turn"], rows["note"]["step_type"]) == (6, "answer")


def test_a_config_that_potato_refuses_gives_its_reason_and_no_traceback(folder):
    (folder / ".potato").mkdir()
    (folder / ".potato/config.yaml").write_text("annotation_task_name: Mine\n")
    done = runtree(folder, "annotate", folder, "--port", str(free_port()))
    assert "config.yaml" in done.stderr
    assert "item_properties" in done.stderr
    assert "Traceback" not in done.stderr and "File " not in done.stderr


def test_an_annotator_sees_which_turns_are_asides_or_the_applications_on_every_route(browser, folder, tmp_path):
    with annotating(folder) as url:
        annotator = Annotator(browser, url, "ann")
        for digit, target in {"1": folder, "2": f"potato+{url}", "3": f"otlp+{url}/api/traces/otel"}.items():
            put(tmp_path, item := with_asides(digit * 32))
            assert runtree(folder, "convert", tmp_path / f"{item.id}.json", "--to", target).returncode == 0
            annotator.wait_for_item(item.id)
            steps = annotator.page.locator(".agent-trace-step")
            expect(steps.filter(has_text=TITLE)).to_contain_text("Aside: Agent")
            expect(steps.filter(has_text="So far:")).to_contain_text("Summary")
            assert steps.filter(has_text="Aside: ").locator(".ta-chip").count() == 0
            annotator.give_verdict("success")
            stored(folder, item.id)
            annotator.next()
