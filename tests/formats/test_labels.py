"""A store of format 1 must keep opening. It has a change, a withdrawal, a line cut by a crash, and two imports."""

import json
import shutil
from pathlib import Path

from otel_runtree.labels.annotator import Annotator
from otel_runtree.labels.store import LabelStore
from otel_runtree.model.questions import DEFAULT_QUESTIONS
from tests.labels.stores import backend, labels, rows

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


def test_labels_go_out_again_under_the_ids_and_times_of_a_version_1_record(tmp_path):
    shutil.copytree(SAMPLE / ".labels", tmp_path / ".labels")
    with backend() as (address, requests):
        target = "langfuse+" + address.replace("://", "://pk:sk@")
        labels(tmp_path, "--to", target)
        shutil.copy(SAMPLE / "sent.json", next(tmp_path.glob(".labels/sent-*.json")))
        requests.clear()
        labels(tmp_path, "--to", target)
    sent = {score["id"]: score["timestamp"] for score in (json.loads(request.body) for request in requests)}
    assert sent == json.loads((SAMPLE / "sent.json").read_bytes())["timestamps"]
