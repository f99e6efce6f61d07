"""`stats` counts once the usage that a second trace repeats."""

import json

import pytest
from click.testing import CliRunner

from otel_runtree.cli import main
from otel_runtree.model.item_parts import Usage
from otel_runtree.model.item_tree import set_turn_ranges
from tests.analysis.display.items import item, run, save, turn

WHOLE, FIRST, SECOND = (650, 60), (300, 20), (350, 40)
WORDS = (("user", "Where is it?"), ("action", "find()"), ("answer", "In Oslo."))


def traced(id, *calls, words=(), second=0, seconds=5, run_type="llm", **fields):
    total = list(map(sum, zip(*calls, strict=True)))
    usages = [Usage(*tokens, cost_usd=tokens[0] / 100) for tokens in (total, *calls)]
    runs = [run("top", usage=usages[0])]
    runs += [run(f"call{at}", "top", run_type=run_type, usage=usage) for at, usage in enumerate(usages[1:])]
    turns = [turn(text, "top", step) for step, text in words]
    set_turn_ranges(runs, turns)
    times = {"started_at": f"2026-03-01T10:00:{second:02}.000Z", "duration_ms": seconds * 1000}
    return item(id, runs, turns, usage=usages[0], **times | fields)


def real(id="real", words=WORDS, **fields):
    return traced(id, FIRST, SECOND, words=words, **fields)


def stats(folder, *arguments):
    result = CliRunner().invoke(main, ["stats", str(folder), *arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def left_out(folder, *arguments):
    return json.loads(stats(folder, "--json", *arguments)).get("usage_duplicates", 0)


@pytest.mark.parametrize(
    "items",
    [
        [real(), traced("copy", WHOLE)],
        [real(), traced("copy", SECOND, second=5, seconds=0)],
        [real(), traced("copy", WHOLE, words=WORDS[2:])],
        [real(), traced("copy", WHOLE, words=WORDS)],
        [real(words=()), traced("copy", WHOLE, run_type="chain")],
        [real(words=[("user", "[WITHHELD]")], redactions={"content": 1}), traced("copy", WHOLE)],
    ],
    ids=["the total", "one call, at the end", "the answer too", "every turn too", "no capture", "withheld"],
)
def test_a_second_trace_is_left_out_and_counted(tmp_path, items):
    printed = json.loads(stats(save(tmp_path, *items), "--json", "--by", "model"))
    assert (printed["total"]["runs"], printed["total"]["cost_usd"], printed["usage_duplicates"]) == (1, 6.5, 1)
    assert sum(model["input_tokens"] for model in printed["by"]["model"]) == 650
    assert stats(tmp_path).endswith("Left out 1 trace that only repeated another run's usage.\n")


@pytest.mark.parametrize(
    "items",
    [
        [real(), real("twin")],
        [real(words=()), real("twin", words=())],
        [real(words=WORDS[1:2]), traced("shorter", FIRST)],
        [real(), traced("other", WHOLE, words=[("user", "Who are you?")])],
        [real(), traced("later", WHOLE, second=6)],
        [real(second=6), traced("earlier", WHOLE)],
        [real(), traced("other", (650, 61))],
        [real(), traced("failed", FIRST, words=WORDS[:2], status="error")],
        [real(), traced("undated", WHOLE, started_at=None)],
    ],
    ids=lambda items: items[1].id,
)
def test_two_real_runs_both_count(tmp_path, items):
    assert json.loads(stats(save(tmp_path, *items), "--json"))["total"]["runs"] == 2


def test_each_run_of_a_large_batch_is_paired_with_one_duplicate(tmp_path):
    save(tmp_path, *(real(f"real{n}") for n in range(120)), *(traced(f"copy{n}", WHOLE, second=1) for n in range(125)))
    assert left_out(tmp_path) == 120


def test_a_duplicate_counts_while_its_original_is_not_among_the_runs(tmp_path):
    assert left_out(save(tmp_path, traced("copy", WHOLE))) == 0
    assert left_out(save(tmp_path, real())) == 1
    assert left_out(tmp_path, "--where", "id = 'copy'") == 0
    assert json.loads(stats(tmp_path, "--json", "--compare", "2026-03-01", "2026-03-01"))["runs"] == [1, 1]
    (tmp_path / "real.json").unlink()
    assert left_out(tmp_path) == 0
