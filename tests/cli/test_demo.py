import json

import pytest
from click.testing import CliRunner

import otel_runtree
from otel_runtree.cli import main


def test_the_demo_writes_a_failed_run_a_clean_one_and_one_that_recovers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, ["demo"], catch_exceptions=False)
    items = sorted(
        (json.loads(file.read_text()) for file in tmp_path.glob("runs/*")), key=lambda item: item["started_at"]
    )
    lost = items.pop(0)
    assert (lost["complete"], lost["status"]) == (True, "error")
    failed = [[run["id"] for run in item["run_tree"] if run["status"] == "error"] for item in items]
    assert failed == [[], ["run-book_hotel-1"]]
    for item in items:
        assert [agent["id"] for agent in item["agents"]] == ["orchestrator", "researcher", "booker"]
        assert (item["complete"], item["status"], item.get("warnings")) == (True, "success", None)
        assert item["usage"]["cost_usd"] > 0
    assert result.exit_code == 0
    assert "✗ book_hotel" in result.output
    assert "otel-runtree view runs/" in result.output


def test_the_demo_says_when_tracing_is_off(tmp_path):
    result = CliRunner().invoke(main, ["demo", str(tmp_path)], env={"OTEL_SDK_DISABLED": "true"})
    assert result.exit_code == 1
    assert "OTEL_" in result.output


def test_the_demo_also_delivers_to_another_target(tmp_path):
    lines = tmp_path / "all.jsonl"
    result = CliRunner().invoke(main, ["demo", str(tmp_path / "runs"), "--runs", "4", "--to", str(lines)])
    assert result.exit_code == 0
    written = {json.loads(line)["id"] for line in lines.read_text().splitlines()}
    assert len(written) == 4
    assert written == {file.stem for file in tmp_path.glob("runs/*")}


def test_the_demo_plays_cases_with_a_version_that_always_searches(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command in ("demo --runs 12", "export runs --format cases --out cases.jsonl", "demo after --cases cases.jsonl"):
        assert CliRunner().invoke(main, command).exit_code == 0
    before, after = list(otel_runtree.load("runs")), list(otel_runtree.load("after"))

    assert {item.case_id: item.task_description for item in after} == {
        case.id: case.input for case in otel_runtree.cases("cases.jsonl")
    }
    assert {item.version for item in after} == {"1.2"}
    assert not {item.id for item in before} & {item.id for item in after}
    searched = [
        {"search_sights" in {call.name for call in item.tool_calls()} for item in side} for side in (before, after)
    ]
    assert searched == [{True, False}, {True}]


@pytest.mark.parametrize(
    ("line", "flags", "message"),
    [
        ('{"id": "moon", "input": "Fly me to the moon."}', [], "and not case moon"),
        ("not JSON", [], "line 1"),
        ('{"input": "Hello"}', ["--runs", "2"], "either --runs or --cases"),
    ],
)
def test_the_demo_refuses_cases_that_it_cannot_play(line, flags, message, tmp_path):
    (file := tmp_path / "cases.jsonl").write_text(line)
    result = CliRunner().invoke(main, ["demo", str(tmp_path / "after"), "--cases", str(file), *flags])
    assert result.exit_code != 0
    assert message in result.output
    assert not (tmp_path / "after").exists()


@pytest.mark.parametrize("arguments", [["file/runs"], ["runs", "--to", "file/runs"]], ids=["folder", "target"])
def test_the_demo_fails_where_it_cannot_write(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    result = CliRunner().invoke(main, ["demo", *arguments], env={"OTEL_RUNTREE_SHUTDOWN_TIMEOUT": "0.5"})
    assert result.exit_code == 1
    assert "cannot write to" in result.output


def test_other_cases_add_runs_to_a_folder_and_the_same_cases_replace_theirs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    CliRunner().invoke(main, ["demo", "--runs", "2"])
    first, second = CliRunner().invoke(main, ["export", "runs", "--format", "cases"]).stdout.splitlines()
    for line in (first, second, first):
        (tmp_path / "cases.jsonl").write_text(line)
        assert CliRunner().invoke(main, ["demo", "after", "--cases", "cases.jsonl"]).exit_code == 0
    assert len(list((tmp_path / "after").glob("*.json"))) == 2
