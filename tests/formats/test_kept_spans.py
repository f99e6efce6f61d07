"""Kept spans of format version 1, beside their item. Every release must read them, whole: never edit the sample."""

import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import otel_runtree
from otel_runtree.cli import main

SAMPLE = Path(__file__).with_name("kept-spans-1")


def facts(item):
    return (
        (item.id, item.trace_id, item.revision, item.complete, item.service, item.redactions, item.scores),
        (item.usage.input_tokens, item.usage.output_tokens),
        [(turn.turn_id, turn.text) for turn in item.conversation],
        [(run.trace_id, run.span_id, run.parent_id) for run in item.run_tree],
        [warning.code for warning in item.warnings],
    )


def test_they_give_the_item_that_lies_beside_them():
    [stored], [again] = otel_runtree.load(SAMPLE), otel_runtree.convert(SAMPLE / ".spans")
    assert facts(again) == facts(stored)


def test_explain_finds_them():
    assert "→ agent run-worker" in CliRunner().invoke(main, ["explain", str(SAMPLE)]).stdout


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [('"intValue":"1"', '"intValue":"2"', "version 2.*upgrade"), ("revision", "edition", "damaged")],
)
def test_a_newer_or_damaged_header_is_refused_by_name(tmp_path, old, new, cause):
    [file] = shutil.copytree(SAMPLE / ".spans", tmp_path / "spans").iterdir()
    file.write_text(file.read_text("utf-8").replace(old, new, 1), "utf-8")
    with pytest.raises(otel_runtree.ConvertError, match=f"{file.name}.*{cause}"):
        next(otel_runtree.convert(file))
