"""The copies that Potato is given as runs change. `integration/test_potato_revisions.py` has the real Potato."""

import json

import pytest
from msgspec.structs import replace

from otel_runtree.labels.current import current_label_sets
from otel_runtree.labels.potato.items import ItemFolder
from otel_runtree.labels.potato.watched import WatchedFolder
from tests.labels.stores import labels, rows
from tests.potato_items import (
    ASK,
    TRACE_ID,
    add_database,
    delegation,
    files_holding,
    message,
    with_more,
    with_renamed_call,
)


def start(folder, by="trace", open_ids=()):
    (folder / ".potato").mkdir(exist_ok=True)
    return WatchedFolder(folder / ".potato", ItemFolder(folder, pytest.fail, by), open_ids)


def offered(folder):
    """The copies in the watched folder that have not been withdrawn, by Potato's ids."""
    copies = (json.loads(path.read_bytes()) for path in (folder / ".potato/inbox").iterdir())
    return {copy["id"]: copy for copy in copies if copy["conversation"]}


def answer(folder, *pages):
    """Store a verdict and a label on the call, as they are after a save from each of these pages of one copy."""
    turns = json.dumps({"v": 1, "turns": {f"{ASK}:call0": {"values": ["unsafe"]}}})
    fields = [[{"schema": "verdict", "name": "ok"}, "ok"], [{"schema": "step_errors", "name": "_data"}, turns]]
    for shown in (page["runtree_shown"] for page in pages):
        fields.append([{"schema": "runtree_shown", "name": json.loads(shown)["fingerprint"]}, shown])
    path = folder / ".potato/labels/ann/user_state.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"user_id": "ann", "instance_id_to_label_to_value": {pages[0]["id"]: fields}}))


def revise(folder, watched, item):
    (folder / "item.json").write_bytes(item.to_json())
    watched.update()


@pytest.mark.parametrize("order", [1, -1])
def test_answers_from_two_pages_of_one_copy_cover_only_what_both_showed(folder, order):
    watched = start(folder)
    before = offered(folder)[TRACE_ID]
    revise(folder, watched, with_more(delegation(), "A hat."))
    answer(folder, *[before, offered(folder)[TRACE_ID]][::order])
    watched.update()
    assert rows(labels(folder), "value", "stale") == [("ok", True), ("unsafe", False)]
    assert list(offered(folder)) == [f"{TRACE_ID}~copy2"]


def test_a_labelled_copy_follows_its_item_only_while_its_turns_keep_their_ids(folder):
    watched = start(folder)
    answer(folder, offered(folder)[TRACE_ID])
    revise(folder, watched, delegation(revision=2, tags=["late"]))
    revise(folder, watched, with_renamed_call(delegation(revision=2)))
    [copy] = offered(folder).values()
    assert (copy["id"], copy["tags"], copy["conversation"][4]["turn_id"]) == (TRACE_ID, ["late"], f"{ASK}:call0")
    start(folder)
    assert offered(folder) == {}
    assert rows(labels(folder), "stale") == [(False,), (False,)]


def test_a_stale_label_keeps_the_words_that_were_labelled(folder):
    watched, item = start(folder), delegation(revision=2)
    answer(folder, offered(folder)[TRACE_ID])
    item.conversation[4] = replace(item.conversation[4], text='forecast(city="Rome")')
    revise(folder, watched, item)
    start(folder).close()
    assert rows(labels(folder), "text", "stale") == [(None, True), ('forecast(city="Oslo")', True)]


@pytest.mark.parametrize("item_id", ["a~copy2", "webhook_a", f"{TRACE_ID}-r2", "a/<b>"])
def test_an_id_that_looks_like_one_of_potatos_stays_the_items_own(folder, item_id):
    (folder / "item.json").write_bytes(delegation(id=item_id).to_json())
    watched = start(folder)
    answer(folder, *offered(folder).values())
    revise(folder, watched, with_more(delegation(id=item_id), "A hat."))
    assert rows(labels(folder), "item_id", "stale", "missing") == [(item_id, True, None), (item_id, False, None)]
    assert [copy["id"].replace("\u2060", "") for copy in offered(folder).values()] == [f"{item_id}~copy2"]


def test_a_session_that_loses_a_trace_is_offered_without_it(tmp_path):
    for number in 1, 2:
        (tmp_path / f"{number}.json").write_bytes(message(number).to_json())
    watched = start(tmp_path, "session")
    (tmp_path / "2.json").unlink()
    watched.update()
    assert [turn["text"] for turn in offered(tmp_path)["chat"]["conversation"]] == ["Question 1?", "Answer 1."]


@pytest.mark.parametrize("open_ids", [(), [TRACE_ID]])
@pytest.mark.parametrize("is_noticed", [True, False])
def test_a_deleted_run_without_answers_is_not_kept_once_potato_has_ended(folder, open_ids, is_noticed):
    watched = start(folder, open_ids=open_ids)
    (folder / "item.json").unlink()
    if is_noticed:
        watched.update()
    watched.close()
    assert files_holding(folder, "What should I wear?") == []


def test_a_run_that_was_deleted_meanwhile_leaves_no_text_at_the_next_start(folder):
    start(folder)
    add_database(folder / ".potato", {TRACE_ID: "wear"})
    for name in "potato.log", ".0123.tmp":
        (folder / ".potato" / name).write_text("What should I wear?")
    (folder / "item.json").unlink()
    start(folder)
    assert files_holding(folder, "wear") == []


def test_a_copy_that_someone_has_open_loads_first_and_a_revision_of_it_gets_another(folder):
    watched = start(folder, open_ids=[TRACE_ID])
    assert (json.loads((folder / ".potato/labelled.jsonl").read_text())["id"], offered(folder)) == (TRACE_ID, {})
    revise(folder, watched, with_more(delegation(), "A hat."))
    assert list(offered(folder)) == [f"{TRACE_ID}~copy2"]


def test_reading_the_labels_opens_no_copy_but_those_that_were_labelled(folder):
    watched = start(folder)
    answer(folder, offered(folder)[TRACE_ID])
    (folder / "item.json").unlink()
    watched.update()
    for name in "inbox", "shown":
        # Opening a folder as a file would be reported.
        (folder / ".potato" / name / "other.json").mkdir()
    result = labels(folder)
    assert (rows(result, "missing"), result.exit_code) == ([("item",), ("item",)], 0)
    assert len(current_label_sets(folder, pytest.fail)) == 1
