"""A file of cases of version 1. Every release must open it, and derive the same ids: never edit the sample."""

import json
from pathlib import Path

import otel_runtree

SAMPLE = Path(__file__).with_name("cases-1.jsonl")


def test_it_opens_whole():
    written = list(map(json.loads, SAMPLE.read_bytes().splitlines()))
    keys = ("id", "input", "target", "metadata")
    assert [[getattr(case, key) for key in keys] for case in otel_runtree.cases(SAMPLE)] == [
        list(map(line.get, keys)) for line in written
    ]


def test_the_same_words_still_give_the_same_id(tmp_path):
    (tmp_path / "cases.jsonl").write_text('{"input": "When?"}')
    assert otel_runtree.cases(tmp_path / "cases.jsonl")[0].id == otel_runtree.cases(SAMPLE)[0].id
