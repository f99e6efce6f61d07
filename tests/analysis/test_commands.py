import json
from collections import Counter

import pytest
from click.testing import CliRunner

import otel_runtree
from otel_runtree.cli import main
from otel_runtree.labels.store import Answer
from otel_runtree.model.item_parts import Score
from otel_runtree.model.questions import load_questions
from tests.analysis.made_items import call, item_of, write
from tests.labels.stores import save_answers


def run(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def stats(*arguments):
    return json.loads(run("stats", *arguments, "--json").stdout)


def select(*arguments):
    """The reasons by id, in order."""
    items = map(json.loads, run("select", *arguments).stdout.splitlines())
    return {item["id"]: item["metadata_table"][0]["Value"] for item in items}


def label(folder, item, annotator, verdict):
    save_answers(folder, annotator, item, [Answer("verdict", verdict)], load_questions(folder), finish=True)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    run("demo", folder, "--runs", 300)
    return folder, list(otel_runtree.load(folder))


@pytest.mark.slow
def test_compare_names_the_planted_regression_first_and_nothing_within_a_version(demo):
    folder, items = demo
    first = stats(folder, "--compare", "1.0", "1.1")["changes"][0]
    assert (first["verdict"], first["name"], first["measure"]) == ("worse", "book_hotel", "error_rate")
    assert first["interval"][0] < 0.35 < first["interval"][1]
    assert run("stats", folder, "--compare", "1.1", "1.0").stdout.splitlines()[4].split()[:3] == [
        "better",
        "tool",
        "book_hotel",
    ]
    for version in ("1.0", "1.1"):
        middle = sorted(item.started_at for item in items if item.version == version)[75]
        halves = stats(folder, "--where", f"version = '{version}'", "--compare", f"..{middle}", f"{middle}..")
        assert sum(halves["runs"]) == 150
        assert {change["verdict"] for change in halves["changes"]} == {"unclear"}


def test_select_finds_every_planted_loop(demo):
    folder, items = demo
    loops = {item.id for item in items if any(turn.text == "No results." for turn in item.conversation)}
    chosen = select(folder, "-n", 30)
    assert (len(chosen), len(loops)) == (30, 12)
    assert all("search_sights" in chosen[item_id] for item_id in loops)
    assert sum("control" in reason for reason in chosen.values()) == 6
    assert select(folder) == chosen != select(folder, "--seed", 1)


def test_the_own_costs_of_agents_and_of_models_add_up_to_the_total(demo):
    folder, items = demo
    figures = stats(folder, "--by", "agent", "--by", "model", "--by", "day")
    for groups in ([figures["total"]], *figures["by"].values()):
        assert sum(group["cost_usd"] for group in groups) == pytest.approx(sum(item.usage.cost_usd for item in items))
        assert sum(group["input_tokens"] for group in groups) == sum(item.usage.input_tokens for item in items)


def test_figures_by_tool_and_by_attribute(tmp_path):
    calls = [call("pay\x1b[2J", fails=ms == 40, ms=ms, n=ms) for ms in (10, 20, 30, 40)]
    scores = [Score(name="quality", value=0.25, run_id="run-1")]
    write(tmp_path, item_of(*calls, attributes={"app.tier": 2}, scores=scores), item_of(id="b", status="error"))
    [tool] = stats(tmp_path)["by"]["tool"]
    assert [tool[key] for key in ("count", "error_rate", "median_ms", "p95_ms", "cost_usd")] == [
        4,
        0.25,
        25,
        38.5,
        None,
    ]
    assert (tool["signals"], tool["scores"]["quality"]["mean"]) == ({"unrecovered_failure": 1, "bad_score": 1}, 0.25)
    assert {group["name"]: group["failures"] for group in stats(tmp_path, "--by", "app.tier")["by"]["app.tier"]} == {
        "2": 0,
        None: 1,
    }
    assert "pay\\x1b[2J" in run("stats", tmp_path).stdout
    assert "app.tier" in run("stats", tmp_path, "--by", "tier", status=2).output
    assert "no version" in run("stats", tmp_path, "--compare", "1", "2", status=2).output


def test_since_and_sessions(tmp_path):
    times = {"a": "2026-03-01T10:00:00Z", "b": "2026-03-02T10:00:00Z"}
    write(tmp_path, *(item_of(id=key, started_at=time, session_id="s") for key, time in times.items()))
    assert list(select(tmp_path, "--since", "2026-03-02")) == ["b"]
    assert list(select(tmp_path, "--by", "session")) == ["s"]
    assert stats(tmp_path, "--by", "session")["total"]["runs"] == 1
    assert "age" in run("stats", tmp_path, "--since", "lately", status=2).output


def test_labels_are_in_where_and_stats_and_are_not_selected_again(tmp_path):
    a, b, c = (item_of(id=key) for key in "abc")
    runs, review = tmp_path / "runs", tmp_path / "review"
    write(runs, a, b, c)
    label(runs, a, "one", "success")
    label(runs, a, "two", "success")
    assert stats(runs)["total"]["labels"] == {"verdict": {"success": 2}}
    for condition in ("votes('verdict', 'success') >= 2", "label('verdict') = 'success'"):
        assert list(select(runs, "--include-labelled", "--where", condition)) == ["a"]
    assert "left out 1 with labels" in run("select", runs, "--to", review).stderr
    label(review, b, "one", "failure")
    run("select", runs, "--to", review, "--to", tmp_path / "next.jsonl")
    assert [item.id for item in otel_runtree.load(tmp_path / "next.jsonl")] == ["c"]
    assert "also an input" in run("select", runs, "--to", runs, status=2).output


def test_a_selection_is_varied(tmp_path):
    same = [item_of(*[call("pay", "down", fails=True)] * 3, id=f"same{n}") for n in range(60)]
    rare = item_of(call("mail", fails=True), call("mail"), id="rare")
    write(tmp_path, *same, rare, *(item_of(id=f"fine{n}") for n in range(30)))
    chosen = select(tmp_path, "--controls", 0)
    assert Counter(key[:4] for key in chosen) == {"same": 15, "rare": 1, "fine": 14}
    assert len(select(tmp_path, "-n", 85)) == 85
    assert len(select(tmp_path, "-n", 500)) == 91


@pytest.mark.parametrize("controls", [0, 0.2, 0.5, 1])
def test_strata_are_as_even_as_their_sizes_allow(tmp_path, controls):
    sizes = {"x": 30, "y": 9, "z": 2}
    write(tmp_path, *(item_of(id=f"{key}{n}", version=key) for key, size in sizes.items() for n in range(size)))
    chosen = select(tmp_path, "-n", 12, "--stratify", "version", "--controls", controls)
    assert Counter(key[0] for key in chosen) == {"x": 5, "y": 5, "z": 2}


def test_selecting_again_replaces_the_reason(tmp_path):
    run("select", write(tmp_path / "runs", item_of()), "--to", tmp_path / "review")
    [item] = map(json.loads, run("select", tmp_path / "review").stdout.splitlines())
    assert [row["Property"] for row in item["metadata_table"]] == ["Selected because", "Selection rank"]


@pytest.mark.parametrize("options", [[], ["--stratify", "version"]])
def test_one_failure_fills_only_half_whatever_comes_with_it(tmp_path, options):
    down, slips = call("pay", "down", fails=True), [[], [call("mail", fails=True), call("mail")]]
    same = [item_of(down, *slips[n % 2], id=f"same{n}", version=str(n % 3)) for n in range(48)]
    write(tmp_path, *same, *(item_of(id=f"fine{n}", version=str(n % 3)) for n in range(30)))
    assert Counter(key[:4] for key in select(tmp_path, "--controls", 0, *options)) == {"same": 15, "fine": 15}


def test_a_judge_is_not_a_person(tmp_path):
    a, b = item_of(id="a"), item_of(id="b")
    runs = tmp_path / "runs"
    write(runs, a, b)
    label(runs, a, "one", "success")
    verdicts = [{"item_id": key, "annotator": "model", "scheme": "verdict", "value": "success"} for key in "ab"]
    (tmp_path / "judge.jsonl").write_text("".join(json.dumps(row) + "\n" for row in verdicts))
    run("labels", runs, "--import", tmp_path / "judge.jsonl")
    for condition, expected in {
        "votes('verdict', 'success') >= 2": [],
        "label('verdict') = 'success'": ["a"],
        "judge('verdict') = 'success'": ["a", "b"],
    }.items():
        assert sorted(select(runs, "--include-labelled", "--where", condition)) == expected
    assert list(select(runs)) == ["b"]
    assert stats(runs)["total"]["labels"] == {"verdict": {"success": 1}, "verdict (judge)": {"success": 2}}


@pytest.mark.parametrize("options", [["--compare", "1", "2"], ["--by", "tier"]])
def test_names_in_a_message_do_not_drive_the_terminal(tmp_path, options):
    write(tmp_path, item_of(version="\x1b]0;x\x07", attributes={"\x1b]0;x\x07": 1}))
    assert "\\x1b]0;x\\x07" in run("stats", tmp_path, *options, status=2).output
