"""From a live agent to labels, through a real Potato in a real browser."""

import json
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

import otel_runtree
from integration.environments import ROOT, free_port, wait_for
from integration.potato import API_KEY, Annotator, annotating, labels, runtree, stored, variables
from otel_runtree.sinks.potato.otlp_route import shown_turns
from tests.potato_items import delegation

EXAMPLE = ROOT / "examples/sub-agent-tree"
CAPTURES = ROOT / "tests/corpus/captures"
TARGETS = {"folder": "{folder}", "webhook": "potato+{url}", "otlp": "otlp+{url}/api/traces/otel"}
WEATHER_CALL = 'get_weather(city="Bergen")'


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "runs"


@contextmanager
def agent(folder, target):
    """The example's agent, which has planned one trip and waits for more to do."""
    command, env = [sys.executable, EXAMPLE / "agent.py", target], variables(folder, OTEL_RUNTREE_POTATO_SETTLE="0.5")
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline().startswith("agent:")
        yield lambda line: print(line, file=process.stdin, flush=True)
        process.communicate()
    assert process.returncode == 0


def items_in(folder):
    return {item["id"]: item for item in (json.loads(path.read_bytes()) for path in folder.glob("*.json"))}


def convert(folder, *arguments):
    done = runtree(folder, "convert", *arguments)
    assert done.returncode == 0, done.stderr


def turn_labels(folder):
    return [label for label in labels(folder) if label["level"] == "turn"]


def each_item(annotator, count):
    annotator.wait_for_item()
    for _ in range(count):
        yield annotator.item_id
        annotator.give_verdict("success")
        annotator.next()


@pytest.mark.parametrize("route", TARGETS)
def test_a_live_run_appears_and_a_click_singles_out_a_sub_agent(browser, folder, route):
    with annotating(folder) as url, agent(folder, TARGETS[route].format(folder=folder, url=url)):
        annotator = Annotator(browser, url, "ann")
        annotator.wait_for_item()
        types = [annotator.node(name).locator(".rt-type").text_content() for name in ["researcher", "get_weather"]]
        assert types == ["chain", "tool"]

        annotator.node("researcher").click()
        lit, dimmed = annotator.turns(":not(.rt-dim)"), annotator.turns(".rt-dim")
        assert lit[0].startswith("researcher(")
        assert (lit[-3], lit[-1]) == (WEATHER_CALL, "Saturday is the dry one.")
        assert "Booked, reference BL-2041." in dimmed
        assert dimmed[-1].startswith("Hike on Saturday")
        annotator.node("researcher").click()
        assert annotator.turns(".rt-dim") == []

        annotator.page.locator(".agent-trace-step").last.scroll_into_view_if_needed()
        expect(annotator.node("researcher")).to_be_in_viewport()

        annotator.label(WEATHER_CALL, "unnecessary")
        stored(folder, "unnecessary")
    [label] = labels(folder)
    assert (label["value"], label["tool"], label["text"]) == ("unnecessary", "get_weather", WEATHER_CALL)
    assert (len(label["trace_id"]), len(label["span_id"])) == (32, 16)
    assert API_KEY not in (folder / ".potato/potato.log").read_text()


@pytest.mark.parametrize(("detail", "key"), [("agents", "run_id"), ("calls", "agent_id")])
def test_a_bound_scheme_appears_on_just_the_sub_agents_turns(browser, folder, detail, key):
    config = (EXAMPLE / "config.yaml").read_text()
    names = ["run-researcher", "run-booker"] if key == "run_id" else ["researcher", "booker"]
    if key == "agent_id":
        config = config.replace("runs: [run-researcher, run-booker]", "agents: [researcher, booker]")
    convert(folder, CAPTURES / "pydantic-ai", CAPTURES / "langgraph-openinference", "--detail", detail, "--to", folder)
    (folder / ".potato").mkdir()
    (folder / ".potato/config.yaml").write_text(config)
    items = items_in(folder)
    assert len(items) == 2
    with annotating(folder) as url:
        annotator = Annotator(browser, url, "ann")
        annotator.wait_for_item()
        while items:
            turns = items.pop(annotator.item_id)["conversation"]
            bound = [turn for turn in turns if turn.get(key) in names]
            assert annotator.turns(":has(.ta-chip)") == [turn["text"] for turn in bound]
            assert {turn["agent_id"] for turn in bound if turn["step_type"] == "answer"} == {"researcher", "booker"}
            assert turns[-1] not in bound
            annotator.next()
    assert (folder / ".potato/config.yaml").read_text() == config


def test_labels_survive_a_revision_and_a_restart(browser, folder):
    with annotating(folder, "--annotators-per-item", "1") as url, agent(folder, folder) as tell:
        annotator = Annotator(browser, url, "ann")
        annotator.wait_for_item()
        first = annotator.item_id
        annotator.label(WEATHER_CALL, "bad_arguments")
        stored(folder, "bad_arguments")
        tell("late")
        wait_for(lambda: any("send_confirmation" in p.read_text() for p in folder.glob(".potato/inbox/[!.]*")), "it")
        annotator.give_verdict("failure")
        annotator.page.click("#next-btn")
        annotator.wait_for_item("~copy2")
        annotator.wait_for_changes()
        annotator.give_verdict("partial")
        annotator.next()
        annotator.wait_until_caught_up()
        annotator.page.close()
        tell("")
        wait_for(lambda: len(items_in(folder)) == 2, "the second run")

    item = items_in(folder)[first]
    [weather] = [run for run in item["run_tree"] if run["name"] == "get_weather"]
    [label] = turn_labels(folder)
    assert item["revision"] == 2
    assert (label["trace_id"], label["span_id"], label["agent"]) == (first, weather["span_id"], "researcher")

    with annotating(folder, "--annotators-per-item", "1") as url:
        annotator = Annotator(browser, url, "ann")
        annotator.wait_for_item()
        assert annotator.item_id == f"{first}~copy2"
        annotator.page.wait_for_selector(".ta-chip[data-value=bad_arguments].ta-selected")
        assert "Sent." in annotator.turns()
        annotator.next()
        second = annotator.item_id
        assert annotator.page.locator(".agent-trace-step:has(.ta-likert)").count() == 2
        annotator.label("Two nights are booked", "4")
        stored(folder, "booker")
        assert Annotator(browser, url, "bo").item_id is None, "a labelled item was handed out again"
    earlier, later = turn_labels(folder)
    assert earlier == label
    assert (later["trace_id"], later["scheme"], later["value"], later["agent"]) == (second, "delegation", 4, "booker")


@pytest.mark.parametrize(("route", "stride"), [("folder", 1), ("webhook", 20), ("otlp", 8)])
def test_corpus_items_render_and_so_does_an_odd_one(browser, folder, tmp_path, route, stride):
    """Over HTTP everything is sent twice, and must arrive once."""
    odd = tmp_path / "odd.json"
    markup = "<img src=x onerror=\"document.title='ran'\"> {{ 7 * 7 }}"
    chain = [{"id": f"n{depth}", "parent_id": f"n{max(depth - 1, 0)}", "name": markup} for depth in range(400)]
    turns = [{"speaker": markup, "text": f"{markup} \ud83d", "step_type": None, "run_id": "n399", "agent_id": markup}]
    turns.insert(0, {"speaker": "User", "text": "Hello", "agent_id": "main"})
    written = {"id": "by/hand", "task_description": markup, "steps": 8, "conversation": turns, "run_tree": chain}
    odd.write_text(json.dumps(written, indent=2))
    captures = sorted(CAPTURES.iterdir())[::stride]
    sources = [odd, *captures, *sorted(CAPTURES.with_name("langsmith").iterdir())]
    items = [item for source in sources for item in otel_runtree.convert(source)]
    converted = tmp_path / "items.jsonl"
    converted.write_bytes(b"".join(item.to_json() + b"\n" for item in items[1:]))
    if route == "folder":
        folder.mkdir()
        for path in odd, converted:
            shutil.copy(path, folder)
    by_id = {item.id: item for item in items}
    with annotating(folder) as url:
        for _ in range(0 if route == "folder" else 2):
            convert(folder, odd, converted, "--to", TARGETS[route].format(url=url))
        annotator = Annotator(browser, url, "ann")
        for item_id in each_item(annotator, len(by_id)):
            item = by_id.pop("by/hand" if "hand" in item_id else item_id.removeprefix("webhook_"))
            shown = [text.replace("<\u2060", "<") for text in annotator.turns()]
            nodes = annotator.page.locator(".rt-node").count()
            assert annotator.page.title() != "ran"
            if route == "otlp":
                for turn in item.conversation:
                    assert turn.step_type == "system" or turn.text.rstrip(")") in "\n".join(shown)
                assert shown == [turn.text for turn in shown_turns(item)]
                assert nodes >= len(item.run_tree)
            else:
                assert shown == [turn.text for turn in item.conversation]
                assert nodes == len(item.run_tree)
        annotator.wait_until_caught_up()


def test_a_failed_run_comes_first(browser, folder):
    folder.mkdir()
    (folder / "runs.jsonl").write_bytes(
        b"\n".join(delegation(id=f"run{n}", status="error" if n == 1 else "success").to_json() for n in range(3))
    )
    with annotating(folder) as url:
        annotator = Annotator(browser, url, "ann")
        expect(annotator.page.get_by_text("This run failed")).to_be_visible(timeout=60_000)
        assert list(each_item(annotator, 3)) == ["run1", "run0", "run2"]


def test_a_wrong_key_gives_one_message(folder):
    with annotating(folder) as url:
        sources = [CAPTURES / "pydantic-ai", CAPTURES / "strands"]
        done = runtree(folder, "convert", *sources, "--to", f"potato+{url}", OTEL_RUNTREE_POTATO_API_KEY="wrong-secret")
    assert done.returncode != 0
    assert done.stderr.count("OTEL_RUNTREE_POTATO_API_KEY") == 1
    assert "wrong-secret" not in done.stderr


def test_the_example_does_it_all_with_one_command(browser, folder):
    port = free_port()
    command = [sys.executable, EXAMPLE / "run.py", "--folder", folder, "--port", str(port), "--route", "webhook"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=variables(folder), **pipes) as example:
        try:
            assert any(line.startswith("agent:") for line in example.stdout)
            annotator = Annotator(browser, f"http://127.0.0.1:{port}", "ann")
            wait_for((folder / ".potato/labels/runtime_items.jsonl").exists, "the live run")
            seen = list(each_item(annotator, len(items_in(folder)) + 1))
        finally:
            example.terminate()
        rows = [json.loads(line) for line in example.stdout]
    assert sorted(row["item_id"] for row in rows) == sorted(seen)
    assert sum(item_id.startswith("webhook_") for item_id in seen) == 1
