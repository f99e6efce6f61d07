"""What labels, prompts and prices do to the figures."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import genai_prices
import pytest

from otel_runtree.model.questions import load_questions
from tests.analysis.made_items import item_of, write
from tests.labels.chats import chosen, counted, judge, message, write_spans
from tests.labels.stores import command


@pytest.fixture
def runs(tmp_path):
    items = [item_of(id=f"r{n}", version="AB"[n % 2], prompt_version=f"greet@{n % 2}, route@9") for n in range(24)]
    return Path(write(tmp_path / "runs", *items))


def answers(question, value_of):
    return [{"item_id": f"r{n}", "scheme": question, "value": value_of(n)} for n in range(24)]


def compared(runs, *sides):
    changes = json.loads(command("stats", runs, "--json", "--compare", *sides).stdout)["changes"]
    return {(change["measure"], change["of"]): change["verdict"] for change in changes if change["by"] is None}


def test_judges_are_kept_apart_by_name(runs):
    judge(runs, "strict", *answers("verdict", lambda n: "failure"))
    assert counted(runs) == {"verdict (judge)": {"failure": 24}}
    judge(runs, "kind", *answers("verdict", lambda n: "success")[:1])
    assert counted(runs) == {"verdict (judge kind)": {"success": 1}, "verdict (judge strict)": {"failure": 24}}
    assert chosen(runs, "judge('verdict', 'kind') = 'success' AND judge('verdict') IS NULL") == ["r0"]


@pytest.mark.parametrize(
    ("is_declared", "note"),
    [(True, "ok"), (False, "remark {}"), (False, "It did not ask which order was meant, case {}.")],
)
def test_notes_are_no_measure_and_can_still_be_searched(runs, is_declared, note):
    if is_declared:
        (runs / "questions.toml").write_text('[[question]]\nname = "note"\ntype = "text"\n')
    judge(runs, "gpt", *answers("note", note.format)[: 3 if len(note) > 20 else 24])
    assert (counted(runs), compared(runs, "A", "B").keys() - {("time", None)}) == ({}, set())
    assert chosen(runs, f"id = 'r1' AND judge('note') = '{note.format(1)}'") == ["r1"]


def test_a_judges_numbers_are_one_measure(runs):
    judge(runs, "gpt", *answers("groundedness", lambda n: 0.9 - n % 2 / 2 + n / 1000))
    assert compared(runs, "A", "B")["score", "groundedness (judge)"] == "worse"
    assert not any(measure == "label" for measure, _ in compared(runs, "A", "B"))


def test_a_fall_on_a_scale_shows_in_its_mean(runs):
    judge(runs, "gpt", *answers("helpfulness", lambda n: 5 - 4 * (n % 2) + n % 5))
    assert compared(runs, "A", "B")["score", "helpfulness (judge)"] == "worse"


def test_a_selection_gets_the_questions_of_its_source_unless_it_has_its_own(runs, tmp_path):
    for name in "first", "second":
        (runs / "questions.toml").write_text(f'[[question]]\nname = "{name}"\ntype = "text"\n')
        command("select", runs, "-n", 2, "--to", tmp_path / "review")
    assert [question.name for question in load_questions(tmp_path / "review")] == ["first"]


def test_prompt_versions_group_filter_and_compare(runs):
    groups = json.loads(command("stats", runs, "--json", "--by", "prompt_version").stdout)["by"]["prompt_version"]
    assert {group["name"]: group["runs"] for group in groups} == {"greet@0, route@9": 12, "greet@1, route@9": 12}
    assert len(chosen(runs, "prompt_version LIKE 'greet@1%'")) == 12
    for sides in ("greet@0", "greet@1"), ("0", "1"), ("greet@0, route@9", "greet@1, route@9"):
        assert json.loads(command("stats", runs, "--json", "--compare", *sides).stdout)["runs"] == [12, 12]


@pytest.mark.slow
def test_the_index_follows_an_upgrade_of_the_price_table(tmp_path):
    table = shutil.copytree(Path(genai_prices.__file__).parent, tmp_path / "site/genai_prices") / "data.py"
    spans, current = write_spans(tmp_path / "t.jsonl", message(1, "Hi", "Hello.")), table.read_text("utf-8")

    def cost(content):
        table.write_text(content, "utf-8")
        stats = [sys.executable, "-m", "otel_runtree", "stats", spans, "--json"]
        printed = subprocess.check_output(stats, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")})
        return json.loads(printed)["total"]["cost_usd"]

    assert cost(current.replace("gpt-4.1", "not-yet-known")) is None
    assert cost(current) > 0
