"""A late score of format version 1, beside its item. Every release must join it, whole: never edit the sample."""

import shutil
from pathlib import Path

import pytest

import otel_runtree

SAMPLE = Path(__file__).with_name("late-score-1")


def test_it_is_joined_whole():
    [item] = otel_runtree.load(SAMPLE)
    assert item.to_dict()["scores"] == [
        {
            "name": "thumbs",
            "value": 0,
            "label": "down",
            "comment": "Wrong city.",
            "source": "user",
            "run_id": "run-lead",
        }
    ]


@pytest.mark.parametrize(("content", "cause"), [('{"score_version": 2}', "upgrade"), ('{"score_v', "truncated")])
def test_one_that_cannot_be_read_is_named_and_costs_no_other(tmp_path, content, cause):
    folder = shutil.copytree(SAMPLE, tmp_path / "runs")
    (next(folder.glob("late-scores/*")) / "other.json").write_text(content)
    [item] = otel_runtree.load(folder)
    [warning] = item.warnings
    assert (len(item.scores), warning.code) == (1, "unreadable_score")
    assert "other.json" in warning.message
    assert cause in warning.message
