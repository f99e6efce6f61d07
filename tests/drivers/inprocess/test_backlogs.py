"""Without `state`, the items that a target has not taken by the exit wait for the next agent."""

import re
import stat

import pytest
from click.testing import CliRunner

from otel_runtree.cli import main
from otel_runtree.drivers.helper.backlogs import backlog_folder, default_backlogs
from otel_runtree.drivers.helper.config import resolve_config
from tests.drivers.live.agents import Kept, items_in, run, script, tools_of
from tests.drivers.live.state_bytes import state_bytes

IN_HELPER_AND_ON_THREAD = pytest.mark.parametrize("settings", ["", "predicate=bool"], ids=["helper", "thread"])


@pytest.fixture
def blocked(tmp_path):
    """While this file exists, the target `blocked/runs` is down."""
    (tmp_path / "blocked").write_text("A file is in the folder's place.")
    return tmp_path / "blocked"


def play(folder, code, settings=""):
    return script(folder, f"otel_runtree.attach('blocked/runs', 'runs', shutdown_timeout=0.5, {settings}); {code}")


def tools_in(folder):
    return sorted(tool for item in items_in(folder).values() for tool in tools_of(item))


def folder_for(*targets, **settings):
    return backlog_folder(resolve_config(targets, settings, sees_starts=True))


@pytest.mark.slow
@IN_HELPER_AND_ON_THREAD
def test_the_next_agent_delivers_what_earlier_ones_could_not(tmp_path, blocked, settings):
    first, second = (play(tmp_path, f"run(tracer, '{tool}')", settings) for tool in ("monday", "tuesday"))
    [folder] = default_backlogs().iterdir()
    assert f"1 items for {blocked}/runs wait in {folder}" in first.stderr
    assert f"2 items for {blocked}/runs wait in {folder}" in second.stderr
    assert "had not reached" not in first.stderr + second.stderr
    assert stat.S_IMODE(default_backlogs().stat().st_mode) == 0o700

    blocked.unlink()
    assert play(tmp_path, "run(tracer, 'friday')", settings).stderr == ""
    assert tools_in(blocked / "runs") == tools_in(tmp_path / "runs") == ["friday", "monday", "tuesday"]
    assert [path.name for path in folder.rglob("*") if path.is_file() and path.stat().st_size] == []


@pytest.mark.slow
def test_an_agent_that_has_no_run_leaves_the_items_where_they_are(tmp_path, blocked):
    play(tmp_path, "run(tracer, 'monday')")
    play(tmp_path, "import time; time.sleep(2)")
    assert b"monday" in state_bytes(next(default_backlogs().iterdir()))


@pytest.mark.slow
def test_what_waits_is_masked_and_can_be_delivered_with_other_settings(tmp_path, blocked):
    play(tmp_path, "run(tracer, 'monday', 'ACC-1234')", "redact_patterns=['ACC-[0-9]+']")
    [folder] = default_backlogs().iterdir()
    assert b"ACC-1234" not in state_bytes(folder)
    blocked.unlink()
    play(tmp_path, "pass", f"state={str(folder)!r}")
    assert tools_in(blocked / "runs") == ["[REDACTED:pattern]", "monday"]


@pytest.mark.slow
def test_forget_erases_a_waiting_run_through_another_target_of_its_agent(tmp_path, blocked):
    erased = play(tmp_path, "print(run(tracer, 'monday')); run(tracer, 'tuesday')").stdout.strip()
    result = CliRunner().invoke(main, ["forget", str(tmp_path / "runs"), "--id", erased, "--yes"])
    assert result.exit_code == 0, result.output
    assert b"monday" not in state_bytes(next(default_backlogs().iterdir()))
    blocked.unlink()
    play(tmp_path, "run(tracer, 'friday')")
    assert tools_in(blocked / "runs") == ["friday", "tuesday"]


@pytest.mark.slow
def test_items_that_cannot_be_kept_are_counted_as_lost(tmp_path, blocked, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(blocked))
    said = play(tmp_path, "run(tracer)").stderr
    assert "Cannot keep undelivered items" in said
    assert f"1 items had not reached {blocked}/runs" in said


def test_nothing_is_kept_for_an_object_since_another_program_may_have_one_of_its_name(watch):
    processor, tracer = watch(Kept(fault=OSError("down")), shutdown_timeout=0.1)
    run(tracer)
    processor.shutdown()
    assert processor.stats()["undelivered.kept"] == 1
    assert not default_backlogs().exists()


def test_agents_share_a_folder_only_if_they_deliver_and_mask_alike(monkeypatch):
    backend = "otlp+http://127.0.0.1:1"
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    folders = [
        folder_for(backend),
        folder_for(backend, "runs"),
        folder_for(f"{backend}?project=other"),
        folder_for(backend, otlp_headers={"authorization": "other"}),
        folder_for(backend, content=False),
        folder_for(backend, redact_patterns=["a"]),
        folder_for(backend, redact_patterns=["b"]),
        folder_for(backend, redactor=str.lower),
        folder_for("s3://runs"),
    ]
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:2")
    assert len({*folders, folder_for("s3://runs")}) == len(folders) + 1
    assert folder_for("runs", backend, Kept(), sink_timeout=60, redact_secrets=True) == folders[1]
    assert folder_for(backend, redact_patterns=[re.compile("a")]) == folders[5]


def test_the_folder_keeps_its_name_so_that_a_later_release_finds_the_items():
    folder = folder_for("otlp+http://127.0.0.1:1", otlp_headers={"a": "b"}, redact_emails=True)
    assert folder.name == "8a43c6353b063dc9"
