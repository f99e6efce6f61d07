"""`export --format cases`."""

import json
from pathlib import Path

import pytest

import otel_runtree
from otel_runtree.labels.store import Answer
from tests import builders
from tests.analysis.made_items import answer, call, item_of, user, write
from tests.labels.chats import judge, message, store
from tests.labels.stores import command, save_answers


def exported(folder, *flags):
    return [json.loads(line) for line in command("export", folder, "--format", "cases", *flags).stdout.splitlines()]


def run(question, id, reply="Done.", **keys):
    return item_of(user(question), call("find", order=id), answer(reply), id=id, **keys)


def test_only_a_run_that_people_approved_is_a_reference(tmp_path):
    items = [run("Where?", "1", "Right"), run("Where? ", "2", "Wrong"), run("When?", "3"), run("When?", "4")]
    folder = Path(write(tmp_path / "runs", *items, run("Why?", "5")))
    save_answers(folder, "reader", items[0], [Answer("verdict", "success")])
    save_answers(folder, "reader", items[1], [Answer("verdict", "failure")])
    save_answers(folder, "reader", items[2], [Answer("verdict", "partial")])
    judge(folder, "model", {"item_id": "5", "scheme": "verdict", "value": "success"})
    judge(folder, "model", {"item_id": "5", "scheme": "note", "value": "It wrote to someone@shop.no."})
    where, when, why = exported(folder, "--redact-emails")
    assert (where["input"], where["target"]) == ("Where?", "Right")
    assert where["metadata"] == {
        "source": {"ids": ["1"]},
        "calls": [{"tool": "find", "arguments": {"order": "1"}}],
        "runs": 2,
        "labels": [{"question": "verdict", "value": "success", "annotator": "reader", "store": "viewer"}],
    }
    assert (when["metadata"]["source"]["ids"], when["metadata"]["labels"][0]["value"]) == (["3"], "partial")
    assert not any("target" in line or "calls" in line["metadata"] for line in (when, why))
    assert "someone@" not in json.dumps(why)


def test_an_id_is_stable_and_pairs_an_edited_replay_with_its_source(tmp_path):
    first = write(tmp_path / "first", run("Write to someone@shop.no", "1"), run("When?", "2"))
    result = command("export", first, "--format", "cases", "--redact-emails", "--out", tmp_path / "cases.jsonl")
    assert "masked or cut, and may need test values: 1" in result.stderr
    masked, when = otel_runtree.cases(tmp_path / "cases.jsonl")
    later = write(tmp_path / "later", run("When?", "3"), run("Write to the shop", "4", case_id=masked.id))
    assert [line["id"] for line in exported(later)] == [when.id, masked.id]
    pairs = map(json.loads, command("diff", first, later, "--json", "--redact-emails").stdout.splitlines())
    assert {(row["a"]["ids"][0], row["b"]["ids"][0]) for row in pairs} == {("1", "4"), ("2", "3")}


def test_a_named_case_takes_in_the_runs_that_have_its_words(tmp_path):
    [line] = exported(write(tmp_path / "runs", run("When?", "1"), run("When?", "2", case_id="eta")))
    assert (line["id"], line["metadata"]["runs"]) == ("eta", 2)


@pytest.mark.parametrize("flags", [[], ["--by", "session"], ["--where", "tool('refund')"]])
def test_a_chat_has_every_message_of_the_user(tmp_path, flags):
    history = [builders.user("Hello"), builders.assistant("How can I help?")]
    second = message(2, "Refund it", "Refunded.", history=history, orders=["A"])
    store(tmp_path / "runs", message(1, "Hello", "How can I help?"), second)
    [line] = exported(tmp_path / "runs", *flags)
    assert line["input"] == [{"role": "user", "content": "Hello"}, {"role": "user", "content": "Refund it"}]


def test_runs_without_words_are_counted(tmp_path):
    result = command("export", write(tmp_path / "runs", run("When?", "1")), "--format", "cases", "--no-content")
    assert (result.stdout, "none of the user's words: 1" in result.stderr) == ("", True)
