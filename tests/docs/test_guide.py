"""Every block of the guide as written. `integration/test_guide.py` presses its keys in Chromium."""

import json
import re

import pytest

import otel_runtree
from tests.analysis.model_server import model_server
from tests.docs import guide
from tests.docs.pages import Block, reader_in
from tests.viewer.served import Client


def save(client, item_id, **values):
    mode_ids = client.ask(f"run?id={item_id}").json()["labels"]["mode_ids"]
    answers = [{"question": name, "value": value, "mode_id": mode_ids.get(name)} for name, value in values.items()]
    assert client.ask("labels", {"id": item_id, "annotator": "ada", "answers": answers}).json()["saved"]


def note_and_group(client, items):
    for item in items:
        note = {"note": guide.NOTE} if guide.skips_search(item) else {}
        save(client, item.id, verdict=guide.verdict_on(item), **note)
    notes = [note["id"] for note in client.ask("notes").json()["notes"]]
    assert len(notes) == guide.SKIPPED_IN_DRAW
    mode = {"title": guide.MODE_TITLE, "definition": guide.MODE_DEFINITION, "notes": notes}
    assert client.ask("modes", {"action": "create", "annotator": "ada", **mode}).json()["no_yes"] == []
    for item in items:
        if not guide.skips_search(item):
            save(client, item.id, skipped_search="no")


@pytest.mark.slow
def test_the_loop_closes_without_a_model_and_again_with_one(tmp_path):
    def use_viewer(block, address):
        client = Client(address).when_read()
        if "--annotator" in block.code:
            note_and_group(client, list(otel_runtree.load(tmp_path / "review")))
        else:
            assert client.ask("state").json()["runs"] == guide.RUNS

    loop, _ = guide.parts()
    with_model = [block for block in loop if "$MODEL" in block.code]
    [diff] = [at for at, block in enumerate(loop) if "otel-runtree diff" in block.code]
    with model_server(guide.too_strict) as (url, requests):
        reader = reader_in(tmp_path, use_viewer, MODEL="gpt-4.1-mini", OPENAI_BASE_URL=url)
        for block in loop[: diff + 2]:
            if block not in with_model:
                reader.follow(block)
        assert requests == []

        for block in [*with_model, *loop[diff:]]:
            reader.follow(block)
            assert block is not loop[diff] or re.search("B passed by judges? model", reader.printed)
    assert len(requests) == guide.RUNS + guide.CASES
    assert guide.MODE_DEFINITION in requests[-1]["messages"][0]["content"]

    reader.follow(Block("sh", "otel-runtree stats runs/ review/ --json"))
    rates = {rate["judge"]: rate for rate in json.loads(reader.printed)["judges"]["total"]}
    truth = sum(map(guide.skips_search, otel_runtree.load(tmp_path / "runs"))) / guide.RUNS
    assert rates["rule"]["raw"] == truth < rates["model"]["raw"]
    assert all(rate["corrected"]["low"] < truth < rate["corrected"]["high"] for rate in rates.values())
    approved = {item.id for item in otel_runtree.load(tmp_path / "review") if guide.verdict_on(item) == "success"}
    assert {chat["item_id"] for chat in guide.json_lines(tmp_path / "train.jsonl")} == approved


@pytest.mark.slow
def test_a_chat_is_labelled_and_exported_whole_and_its_verdict_goes_stale_when_it_grows(tmp_path):
    def label_chats(block, address):
        client = Client(address).when_read()
        for session, verdict in guide.CHAT_VERDICTS.items():
            save(client, session, verdict=verdict)

    def next_in_queue(block, address):
        assert Client(address).when_read().ask("next").json() == "chat-1"

    _, recipe = guide.parts()
    reader = reader_in(tmp_path, label_chats)
    for block in recipe:
        reader.follow(block)

    [chat] = guide.json_lines(tmp_path / "chats.jsonl")
    assert [message["role"] for message in chat["messages"]] == ["user", "assistant"] * 2
    assert len(list(tmp_path.glob("chats/*.json"))) == 4
    [exporting] = [block for block in recipe if "otel-runtree export" in block.code]
    reader.follow(exporting)
    assert guide.json_lines(tmp_path / "chats.jsonl") == []
    reader_in(tmp_path, next_in_queue).follow(Block("sh", "otel-runtree view chats/ --by session --annotator ada"))
