import json

import pytest
from click.testing import CliRunner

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


@pytest.mark.parametrize("arguments", [["file/runs"], ["runs", "--to", "file/runs"]], ids=["folder", "target"])
def test_the_demo_fails_where_it_cannot_write(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    result = CliRunner().invoke(main, ["demo", *arguments], env={"OTEL_RUNTREE_SHUTDOWN_TIMEOUT": "0.5"})
    assert result.exit_code == 1
    assert "cannot write to" in result.output
