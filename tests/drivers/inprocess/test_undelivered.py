"""Without `state`, the items that a target has not taken by the exit are saved for the agent's next start."""

import re
import stat
import threading

import pytest
from click.testing import CliRunner

from otel_runtree import Refused
from otel_runtree.cli import main
from otel_runtree.drivers.helper.config import resolve_config
from otel_runtree.drivers.helper.undelivered_folders import folder_for, items_waiting_in, undelivered_folders
from otel_runtree.drivers.live.journal.refusals import refusals
from otel_runtree.drivers.live.journal.targets import recorded_targets
from otel_runtree.sinks.folder import FolderSink
from tests.drivers.live.agents import Kept, eventually, items_in, run, script, tools_of
from tests.drivers.live.state_bytes import state_bytes

# A function keeps the engine on a thread of the agent.
IN_HELPER_AND_ON_THREAD = pytest.mark.parametrize("settings", ["", "predicate=bool"], ids=["helper", "thread"])


@pytest.fixture
def blocked(tmp_path):
    """While this file exists, the target `blocked/runs` is down."""
    (tmp_path / "blocked").write_text("A file is in the folder's place.")
    return tmp_path / "blocked"


@pytest.fixture
def start(watch, blocked, tmp_path):
    """Starts an agent in this process, with its engine on a thread."""
    return lambda **settings: watch(
        blocked / "runs", tmp_path / "runs", predicate=bool, **{"shutdown_timeout": 0.3} | settings
    )


def leave(start, *tools, **settings):
    """An agent has a run for each tool, and ends. Returns the runs' ids."""
    processor, tracer = start(**settings)
    ids = [run(tracer, tool) for tool in tools]
    processor.shutdown()
    return ids


def play(folder, code, settings=""):
    return script(folder, f"otel_runtree.attach('blocked/runs', 'runs', shutdown_timeout=0.5, {settings}); {code}")


def tools_in(folder):
    return sorted(tool for item in items_in(folder).values() for tool in tools_of(item))


def saved():
    [folder] = undelivered_folders()
    return folder


def forget(*arguments):
    result = CliRunner().invoke(main, ["forget", *map(str, arguments), "--yes"])
    assert result.exit_code == 0, result.output
    return result.output


def folder_of(*targets, **settings):
    return folder_for(resolve_config(targets, settings, sees_starts=True))


@pytest.mark.slow
@IN_HELPER_AND_ON_THREAD
def test_the_next_start_delivers_what_earlier_ones_could_not(tmp_path, blocked, settings):
    for tool in ("monday", "tuesday"):
        said = play(tmp_path, f"run(tracer, '{tool}')", settings).stderr
        assert f"1 items for {blocked}/runs are saved in {saved()}" in said
        assert "had not reached" not in said
    assert stat.S_IMODE(saved().parent.stat().st_mode) == 0o700

    blocked.unlink()
    assert play(tmp_path, "run(tracer, 'friday')", settings).stderr == ""
    eventually(lambda: not list(saved().glob("*/*.sqlite*")))
    assert tools_in(blocked / "runs") == tools_in(tmp_path / "runs") == ["friday", "monday", "tuesday"]


@pytest.mark.slow
@IN_HELPER_AND_ON_THREAD
def test_saved_items_outlast_an_agent_that_is_killed_with_its_helper(tmp_path, blocked, settings):
    play(tmp_path, "run(tracer, 'monday')", settings)
    code = f"""
    processor = otel_runtree.attach("blocked/runs", "runs", {settings})
    eventually(lambda: any(name.startswith("failures") for name in processor.stats()))
    for helper in helpers_of():
        helper.kill()
    os.kill(os.getpid(), 9)
    """
    script(tmp_path, code, status=-9)
    assert items_waiting_in(saved()) == 1


@pytest.mark.slow
@IN_HELPER_AND_ON_THREAD
def test_a_child_that_skips_the_exit_handlers_has_its_items_saved_before_it_ends(tmp_path, blocked, settings):
    code = f"""
    import multiprocessing
    def work():
        otel_runtree.attach("blocked/runs", shutdown_timeout=0.5, {settings})
        run(tracer)
    (child := multiprocessing.get_context("fork").Process(target=work)).start()
    child.join()
    """
    said = script(tmp_path, code).stderr
    assert ("1 items for" in said, "had not reached" in said, items_waiting_in(saved())) == (True, False, 1)


@pytest.mark.slow
def test_a_shutdown_that_is_out_of_time_leaves_the_saving_to_the_helper(watch, blocked, caplog):
    processor, tracer = watch(blocked / "runs", shutdown_timeout=3)
    run(tracer)
    eventually(lambda: f"failures.{blocked}/runs" in processor.stats())
    processor.shutdown(1000)
    assert "left to the helper" in caplog.text
    eventually(lambda: items_waiting_in(saved()) == 1)


@pytest.mark.slow
def test_saved_items_still_count_as_undelivered_so_that_a_job_can_fail_on_them(start, blocked):
    processor, tracer = start()
    run(tracer)
    processor.shutdown()
    assert [processor.stats()[f"{count}.{blocked}/runs"] for count in ("undelivered", "saved")] == [1, 1]


@pytest.mark.slow
def test_a_flush_does_not_wait_for_saved_items(start, blocked, monkeypatch):
    leave(start, "monday")
    blocked.unlink()
    write, may_go_on = FolderSink.write, threading.Event()

    def write_old_items_slowly(sink, trace):
        if tools_of(trace.item.to_dict()) == ["monday"]:
            may_go_on.wait()
        write(sink, trace)

    monkeypatch.setattr(FolderSink, "write", write_old_items_slowly)
    processor, tracer = start()
    run(tracer, "friday")
    assert processor.force_flush(30_000)
    assert tools_in(blocked / "runs") == ["friday"]
    may_go_on.set()
    eventually(lambda: tools_in(blocked / "runs") == ["friday", "monday"])


@pytest.mark.slow
def test_a_saved_item_that_is_refused_stays_for_the_command_refused(start, blocked, monkeypatch):
    [item_id] = leave(start, "monday")

    def refuse(sink, trace):
        raise Refused("no")

    monkeypatch.setattr(FolderSink, "write", refuse)
    leave(start)
    assert [refusal.id for refusal in refusals(saved() / "slot-0")] == [item_id]


@pytest.mark.slow
def test_an_agent_that_is_given_a_state_still_delivers_what_it_saved_before(start, blocked, tmp_path):
    leave(start, "monday")
    blocked.unlink()
    start(state=tmp_path / "state")
    eventually(lambda: tools_in(blocked / "runs") == ["monday"])


@pytest.mark.slow
def test_an_agent_with_other_masking_sends_nothing_and_says_how_to(start, blocked, caplog):
    leave(start, "ACC-1234", redact_patterns=["ACC-[0-9]+"])
    assert b"ACC-1234" not in state_bytes(saved())
    blocked.unlink()
    leave(start)
    assert (f"1 items wait in {saved()}" in caplog.text, tools_in(blocked / "runs")) == (True, [])
    leave(start, state=saved(), shutdown_timeout=30)
    assert tools_in(blocked / "runs") == ["[REDACTED:pattern]"]
    caplog.clear()
    leave(start)
    assert "wait in" not in caplog.text


@pytest.mark.slow
def test_no_more_is_saved_than_a_backlog_may_hold(start, blocked, caplog):
    leave(start, "monday", max_backlog_mb=1e-6)
    leave(start, "tuesday", max_backlog_mb=1e-6)
    assert (items_waiting_in(saved()), f"1 items had not reached {blocked}/runs" in caplog.text) == (1, True)


@pytest.mark.slow
@pytest.mark.parametrize("is_running", [False, True], ids=["at rest", "beside an agent"])
def test_forget_erases_a_saved_run_through_another_target_of_its_agent(start, tmp_path, blocked, is_running):
    erased, _ = leave(start, "monday", "tuesday")
    if is_running:
        processor, _ = start()
        eventually(lambda: f"failures.{blocked}/runs" in processor.stats())
    assert f"{blocked}/runs (another target" in forget(tmp_path / "runs", "--id", erased)
    if is_running:
        processor.shutdown()
    assert b"monday" not in state_bytes(saved())
    blocked.unlink()
    start()
    eventually(lambda: not items_waiting_in(saved()))
    assert tools_in(blocked / "runs") == ["tuesday"]


@pytest.mark.slow
def test_a_run_that_is_forgotten_during_the_outage_is_not_saved(start, tmp_path):
    processor, tracer = start()
    erased, _ = run(tracer, "monday"), run(tracer, "tuesday")
    eventually(lambda: len(items_in(tmp_path / "runs")) == 2 and any(map(recorded_targets, undelivered_folders())))
    forget(tmp_path / "runs", "--id", erased)
    processor.shutdown()
    assert (b"monday" in state_bytes(saved()), items_waiting_in(saved())) == (False, 1)


@pytest.mark.slow
def test_forget_names_the_saved_items_that_its_paths_do_not_lead_to(start, tmp_path):
    [erased] = leave(start, "monday")
    (tmp_path / "runs").rename(tmp_path / "backend")
    assert f"{saved()} (items that wait for other targets" in forget(tmp_path / "backend", "--id", erased)
    forget(saved(), "--id", erased)
    assert b"monday" not in state_bytes(saved())


@pytest.mark.slow
def test_items_that_cannot_be_saved_are_counted_as_lost(tmp_path, blocked, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(blocked))
    said = play(tmp_path, "run(tracer)").stderr
    assert "Cannot save undelivered items" in said
    assert f"1 items had not reached {blocked}/runs at shutdown; set state" in said


def test_nothing_is_saved_for_an_object_since_another_program_may_have_one_of_its_name(watch):
    processor, tracer = watch(Kept(fault=OSError("down")), shutdown_timeout=0.1)
    run(tracer)
    processor.shutdown()
    assert (processor.stats()["undelivered.kept"], undelivered_folders()) == (1, [])


def test_agents_share_a_folder_only_if_they_deliver_and_mask_alike(monkeypatch, blocked):
    backend = "otlp+http://127.0.0.1:1"
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    folders = [
        folder_of(backend, "runs"),
        folder_of(backend, redact_patterns=["a"]),
        folder_of(backend, redact_patterns=["b"]),
        folder_of(backend, redact_patterns=[re.compile("b", re.IGNORECASE)]),
        folder_of(backend),
        folder_of(f"{backend}?project=other"),
        folder_of(backend, otlp_headers={"authorization": "other"}),
        folder_of(backend, sink_client_cert=blocked),
        folder_of(backend, content=False),
        folder_of(backend, keep_attributes=["app.*"]),
        folder_of(backend, redactor="shlex:quote"),
        folder_of(backend, redactor="urllib.parse:quote"),
        folder_of("s3://runs"),
    ]
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:2")
    assert len({*folders, folder_of("s3://runs")}) == len(folders) + 1
    assert folder_of("runs", backend, Kept(), sink_timeout=60, redact_secrets=True) == folders[0]
    assert folder_of(backend, redact_patterns=[re.compile("a")]) == folders[1]


def test_the_folder_keeps_its_name_so_that_a_later_release_finds_the_items():
    folder = folder_of("otlp+http://127.0.0.1:1", otlp_headers={"a": "b"}, redact_emails=True)
    assert folder.name == "7c5ea47ebdc5a4b4"
