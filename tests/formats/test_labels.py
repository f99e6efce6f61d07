"""Every format of the store must keep opening. The first has a change, a withdrawal, a cut line and two imports."""

import json
import os
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from otel_runtree.labels.annotator import Annotator
from otel_runtree.labels.store import LabelStore
from otel_runtree.model.questions import DEFAULT_QUESTIONS
from tests.labels.stores import backend, labels, rows
from tests.potato_items import delegation

SAMPLE = Path(__file__).with_name("labels-1")


def test_a_version_1_store_opens_whole():
    result = labels(SAMPLE)
    assert rows(result, "store", "annotator", "value", "text", "comment") == [
        ("viewer", "ann", "partial", None, None),
        ("viewer", "ann", "unsafe", 'forecast(city="Oslo")', None),
        ("import", "judge", 0.4, None, "No source."),
        ("label-studio", "user-7", "success", None, None),
    ]
    store = LabelStore(SAMPLE)
    assert Annotator(store, "ann", DEFAULT_QUESTIONS).has_finished(store.label_sets()[0])


@pytest.mark.parametrize(
    ("added", "verdicts_are_stale"),
    [(None, False), ({"aside": True}, False), ({"step_type": "system"}, False), ({}, True)],
    ids=["unchanged", "an aside", "instructions", "an answer"],
)
def test_labels_of_version_1_hold_until_the_dialogue_goes_on(tmp_path, added, verdicts_are_stale):
    shutil.copytree(SAMPLE / ".labels", tmp_path / ".labels")
    item = delegation()
    item.conversation += [] if added is None else [replace(item.conversation[-1], turn_id=f"{'2' * 16}:text", **added)]
    (tmp_path / "item.json").write_bytes(item.to_json())
    assert set(rows(labels(tmp_path), "level", "missing", "stale")) == {
        ("run", None, verdicts_are_stale),
        ("turn", None, False),
    }


def test_a_version_2_store_opens_whole_and_its_digests_still_match():
    """It also has a save that was undone, and a model's answers that share one list of turns."""
    assert rows(labels(SAMPLE.with_name("labels-2")), "store", "annotator", "value", "turn", "stale") == [
        ("viewer", "ann", "failure", None, True),
        ("viewer", "ann", "unsafe", 4, False),
        ("viewer", "bo", "success", None, False),
        ("import", "judge", 0.4, None, False),
        ("potato", "cy", "partial", None, False),
        *(("import", "mini", "unsafe", turn, False) for turn in (2, 3, 4)),
    ]


def test_labels_go_out_again_under_the_ids_and_times_of_a_version_1_record(tmp_path):
    shutil.copytree(SAMPLE / ".labels", tmp_path / ".labels")
    with backend() as (address, requests):
        target = "langfuse+" + address.replace("://", "://pk:sk@")
        labels(tmp_path, "--to", target)
        shutil.copy(SAMPLE / "sent.json", next(tmp_path.glob(".labels/sent-*.json")))
        requests.clear()
        labels(tmp_path, "--to", target)
    sent = {score["id"]: score["timestamp"] for score in (json.loads(request.body) for request in requests[1:])}
    assert sent == json.loads((SAMPLE / "sent.json").read_bytes())["timestamps"]


def sent_with_record(folder, record, written=None):
    """The requests that bring Langfuse up to date from this record, on the labels of version 1."""
    shutil.copytree(SAMPLE / ".labels", folder / ".labels")
    with backend() as (address, requests):
        target = "langfuse+" + address.replace("://", "://pk:sk@")
        labels(folder, "--to", target)
        path = shutil.copy(record, next(folder.glob(".labels/sent-*.json")))
        os.utime(path, written and (written, written))
        requests.clear()
        assert labels(folder, "--to", target).exit_code == 0
    return [
        (request.method, json.loads(request.body)["id"] if request.body else request.path[-32:])
        for request in requests[1:]
    ]


def test_labels_that_are_newer_than_a_version_1_record_replace_their_old_scores(tmp_path):
    record = json.loads((SAMPLE / "sent.json").read_bytes())
    record["timestamps"] = dict.fromkeys(record["timestamps"], "2020-01-01T00:00:00Z")
    (tmp_path / "old.json").write_text(json.dumps(record))
    requests = sent_with_record(tmp_path / "items", tmp_path / "old.json", written=1)
    earlier = json.loads((SAMPLE / "sent.json").read_bytes())["timestamps"].keys()
    assert [(method, key in earlier) for method, key in requests][:8] == [("DELETE", True), ("POST", False)] * 4


def test_a_version_2_record_knows_what_is_sent_and_what_is_left_to_do(tmp_path):
    """One label is sent, one unsure, one waits for a deletion, and one was withdrawn. A deletion is to be repeated."""
    assert sent_with_record(tmp_path, SAMPLE.with_name("sent-2.json")) == [
        ("POST", "7e53d8b590bada6b1faedad0b781abff"),
        ("DELETE", "f5eae33c8862bf32afc4bb8dc74239eb"),
        ("POST", "3be16d7afab9f4b84ce3b07a71718320"),
        ("DELETE", "49be1b4f1c7df23bb0868ea2630347bd"),
    ]
