"""The helper process: when there is one, what it keeps of the agent, and what happens when it is killed."""

import json
import os
import re
import signal
import subprocess
import sys

import psutil
import pytest

from otel_runtree import Dialect
from tests.drivers.live.agents import (
    PRELUDE,
    ROOT,
    Kept,
    agent,
    codes_of,
    eventually,
    helpers_of,
    items_in,
    lines_in,
    run,
    script,
    start_tool,
    tools_of,
    trace_id,
)


def helper_of(processor):
    return eventually(lambda: (pid := processor._lifecycle._supervisor.helper_pid) and psutil.Process(pid))


def has_ended(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "crosses"),
    [
        (
            {"redact_patterns": [re.compile("x")], "otlp_headers": {"a": "b"}, "redactor": "this_project:unchanged"},
            True,
        ),
        ({"redact_phones_and_ibans": True, "phone_regions": ["US"]}, True),
        ({"redactor": "builtins:str"}, False),
        ({"dialects": [Dialect("own", fields={"tool_name": "own.tool"})]}, True),
        ({"dialects": [Dialect("own", fields={"tool_name": "own.tool"}, parse={"own.tool": str})]}, False),
        ({"redactor": str}, False),
        ({"to": Kept()}, False),
    ],
)
def test_the_engine_stays_in_the_process_only_for_what_belongs_to_it(watch, tmp_path, monkeypatch, settings, crosses):
    (tmp_path / "this_project.py").write_text("unchanged = str")
    monkeypatch.syspath_prepend(tmp_path)
    processor, tracer = watch(tmp_path, **settings)
    with agent(tracer):
        start_tool(tracer, "search").end()
        tracer.start_span("step", attributes={"own.tool": "book"}).end()
    assert processor.force_flush()
    (item,) = items_in(tmp_path).values()
    assert tools_of(item) == ["search", "book"][: 1 + ("dialects" in settings)]
    assert (processor._lifecycle._supervisor.engine is None) == crosses


@pytest.mark.slow
@pytest.mark.parametrize("state", [None, "state"])
def test_killing_the_helper_again_and_again_loses_and_doubles_nothing(watch, tmp_path, caplog, state):
    file = tmp_path / "all.jsonl"
    processor, tracer = watch(file, tmp_path / "runs", state=state and tmp_path / state)

    def line_count():
        """It parses nothing, since the helper may be in the middle of a line."""
        return file.read_bytes().count(b"\n") if file.exists() else 0

    with agent(tracer) as lasting:
        names = []
        for round_number in range(3):
            start_tool(tracer, f"tool{round_number}").end()
            written = line_count()
            names += [run(tracer, "a", "b", context={}) for _ in range(300)]
            eventually(lambda: line_count() > written + 20)  # noqa: B023
            (helper := helper_of(processor)).kill()
            eventually(lambda: helper_of(processor) != helper)
    assert processor.force_flush()
    lines = lines_in(file)
    assert (
        sorted(line["id"] for line in lines)
        == sorted([*names, trace_id(lasting)])
        == sorted(items_in(tmp_path / "runs"))
    )
    assert {(line["complete"], line["revision"]) for line in lines} == {(True, 1)}
    assert tools_of(items_in(tmp_path / "runs")[trace_id(lasting)]) == ["tool0", "tool1", "tool2"]
    assert (processor.stats()["errors.helper"], caplog.text.count("is restarted")) == (3, 1)


@pytest.mark.slow
def test_the_agent_does_not_wait_for_a_helper_that_is_stopped(watch, tmp_path):
    processor, tracer = watch(tmp_path)
    (helper := helper_of(processor)).suspend()
    names = [run(tracer) for _ in range(500)]
    assert not processor.force_flush(50)
    helper.resume()
    assert processor.force_flush()
    assert sorted(items_in(tmp_path)) == sorted(names)


def test_a_full_spool_drops_counts_logs_once_and_marks_the_item(watch, tmp_path, caplog):
    processor, tracer = watch(tmp_path, max_spool_mb=0.2)
    (helper := helper_of(processor)).suspend()
    with agent(tracer) as root:
        for n in range(20):
            start_tool(tracer, f"tool{n}", result="page " * 4000).end()
        helper.resume()
        assert processor.force_flush()
    sound = run(tracer)
    assert processor.force_flush()
    items = items_in(tmp_path)
    item = items[trace_id(root)]
    assert (item["complete"], "dropped_spans" in codes_of(item), items[sound]["complete"]) == (False, True, True)
    assert 10 < processor.stats()["dropped.spool_full"] < 20
    assert caplog.text.count("max_spool_mb") == 1


@pytest.mark.slow
def test_a_write_that_fails_half_way_does_not_reach_the_agent_or_harm_later_spans(tmp_path):
    code = """
    import resource
    processor = otel_runtree.attach()
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, resource.RLIM_INFINITY))
    with agent(tracer):
        start_tool(tracer, "large", result="page " * 4000).end()
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
        start_tool(tracer, "small").end()
    """
    assert "the spool takes no more" in script(tmp_path, code).stderr
    (item,) = items_in(tmp_path / "runs").values()
    assert (tools_of(item), "dropped_spans" in codes_of(item)) == (["small"], True)


def test_the_helpers_trouble_reaches_the_logger_and_the_counts(watch, tmp_path, caplog):
    processor, tracer = watch(tmp_path / "runs")
    run(tracer)
    assert processor.force_flush()
    (tmp_path / "runs").rename(tmp_path / "moved")
    (tmp_path / "runs").write_text("A file is in the folder's place.")
    run(tracer)
    eventually(lambda: "Cannot deliver to" in caplog.text)
    assert {record.name for record in caplog.records} == {"otel_runtree"}
    assert processor.stats()[f"failures.{tmp_path / 'runs'}"] >= 1


@pytest.mark.slow
def test_it_has_no_port_pipe_terminal_or_named_file_and_ends_with_its_agent(tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    code = """
processor = otel_runtree.attach()
print("main is running", file=open("imports", "a"), flush=True)
with agent(tracer):
    start_tool(tracer, "search", result="unmasked").end()
    processor.force_flush()
    print(flush=True)
    time.sleep(60)
"""
    (tmp_path / "main.py").write_text(PRELUDE + code)
    environment = os.environ | {"PYTHONPATH": str(ROOT), "TMPDIR": str(temporary)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "main.py"], cwd=tmp_path, env=environment, **pipes) as process:
        process.stdout.readline()
        (helper,) = helpers_of(process.pid)
        assert (helper.net_connections("inet"), list(temporary.iterdir())) == ([], [])
        assert os.getpgid(helper.pid) != os.getpgid(process.pid)
        for number in (signal.SIGINT, signal.SIGTERM):
            helper.send_signal(number)
        helper.suspend()
        process.kill()
        assert process.communicate(timeout=30) == (b"", b"")
        helper.resume()
    eventually(lambda: has_ended(helper))
    assert (len(items_in(tmp_path / "runs")), list(temporary.iterdir())) == (1, [])
    assert (tmp_path / "imports").read_text() == "main is running\n"


def test_forked_workers_share_one_helper(tmp_path):
    code = """
    processor = otel_runtree.attach()
    for _ in range(3):
        if not (child := os.fork()):
            run(tracer)
            os._exit(not processor.force_flush() or len(helpers_of()))
        assert os.waitpid(child, 0)[1] == 0
    print(len(helpers_of()), len(items_in("runs")))
    """
    assert script(tmp_path, code).stdout == "1 3\n"


@pytest.mark.slow
def test_a_module_that_the_helper_imports_may_itself_attach(tmp_path):
    module = "import otel_runtree\nhide = lambda text: text.replace('done', 'x')\notel_runtree.attach('other')"
    (tmp_path / "app.py").write_text(module)
    code = """
    processor = otel_runtree.attach(redactor="app:hide")
    run(tracer)
    assert processor.force_flush()
    print(len(helpers_of(processor._lifecycle._supervisor.helper_pid)))
    """
    done = script(tmp_path, code)
    (item,) = items_in(tmp_path / "runs").values()
    assert (done.stdout, done.stderr, "done" in json.dumps(item)) == ("0\n", "", False)


@pytest.mark.parametrize("program", [None, "#!/bin/sh\nexit 7"], ids=["missing", "failing"])
def test_if_no_helper_can_start_the_engine_runs_on_a_thread(watch, tmp_path, monkeypatch, caplog, program):
    if program:
        (tmp_path / "python").write_text(program)
        (tmp_path / "python").chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    processor, tracer = watch(tmp_path / "runs")
    name = run(tracer)
    assert processor.force_flush()
    assert (list(items_in(tmp_path / "runs")), "on a thread" in caplog.text) == ([name], True)


@pytest.mark.slow
def test_a_later_helper_has_the_settings_and_folder_of_the_first(watch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OTEL_RUNTREE_CONTENT", "off")
    processor, tracer = watch("runs")
    monkeypatch.chdir("/")
    monkeypatch.delenv("OTEL_RUNTREE_CONTENT")
    helper_of(processor).kill()
    run(tracer)
    assert processor.force_flush()
    (item,) = items_in(tmp_path / "runs").values()
    assert "done" not in json.dumps(item)


@pytest.mark.slow
def test_a_shutdown_leaves_no_process_behind(watch, tmp_path):
    for has_runs in (False, True):
        processor, tracer = watch(tmp_path)
        helper = helper_of(processor)
        if has_runs:
            run(tracer)
        processor.shutdown()
        eventually(lambda: has_ended(helper))  # noqa: B023
    assert len(items_in(tmp_path)) == 1


@pytest.mark.slow
def test_an_exit_gives_up_on_a_dead_target_and_says_so(tmp_path):
    (tmp_path / "blocked").write_text("A file is in the folder's place.")
    code = "otel_runtree.attach('blocked/runs', 'runs', shutdown_timeout=0.5); run(tracer); print(helpers_of()[0].pid)"
    done = script(tmp_path, code)
    assert ("1 items for" in done.stderr, len(items_in(tmp_path / "runs"))) == (True, 1)
    eventually(lambda: not psutil.pid_exists(int(done.stdout)) or has_ended(psutil.Process(int(done.stdout))))


@pytest.mark.slow
def test_a_redactor_that_is_named_keeps_what_the_program_set_up_in_its_module(tmp_path):
    (tmp_path / "privacy.py").write_text("NAMES = []\nhide = lambda text: 'x' if text in NAMES else text")
    script(
        tmp_path,
        "import privacy; privacy.NAMES.append('done'); otel_runtree.attach(redactor='privacy:hide'); run(tracer)",
    )
    (item,) = items_in(tmp_path / "runs").values()
    assert "done" not in json.dumps(item)


@pytest.mark.slow
def test_the_helper_is_no_child_that_a_program_would_wait_for(tmp_path):
    code = """
    otel_runtree.attach()
    from contextlib import suppress
    with suppress(ChildProcessError):
        os.wait()
    print(len(helpers_of()))
    """
    assert script(tmp_path, code).stdout == "1\n"


@pytest.mark.slow
@pytest.mark.parametrize("state", [None, "state"])
def test_removing_the_spools_folder_stops_nothing(tmp_path, state):
    (tmp_path / "tmp").mkdir()
    code = f"""
    import shutil
    processor = otel_runtree.attach(state={state!r})
    assert processor.force_flush()
    shutil.rmtree({state or "tmp"!r})
    time.sleep(0.6)
    run(tracer)
    """
    done = script(tmp_path, code, TMPDIR=str(tmp_path / "tmp"))
    assert (len(items_in(tmp_path / "runs")), done.stderr) == (1, "")


@pytest.mark.slow
def test_a_deleted_working_directory_is_no_obstacle(tmp_path):
    code = f"""
    os.mkdir("gone"), os.chdir("gone"), os.rmdir("../gone")
    otel_runtree.attach({str(tmp_path / "runs")!r})
    run(tracer)
    """
    assert (script(tmp_path, code).stderr, len(items_in(tmp_path / "runs"))) == ("", 1)


@pytest.mark.slow
def test_a_flush_under_a_frozen_clock_does_not_answer_later_ones(watch, tmp_path):
    processor, tracer = watch(tmp_path, grace=3600)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("time", "monotonic", "perf_counter"):
            patch.setattr(f"time.{name}", lambda: 1.7e9)
        assert processor.force_flush()
    name = run(tracer)
    assert (processor.force_flush(), list(items_in(tmp_path))) == (True, [name])


@pytest.mark.slow
def test_a_copy_of_the_journal_that_a_killed_helper_left_is_deleted(watch, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    processor, _ = watch(tmp_path / "runs")
    assert processor.force_flush()
    (tmp_path / f"otel-runtree-{processor._lifecycle._spool.marker.hex()}-copy").mkdir()
    helper_of(processor).kill()
    eventually(lambda: [path.name for path in tmp_path.iterdir()] == ["runs"])


@pytest.mark.slow
def test_children_that_exit_while_a_target_is_down_count_nothing_as_lost(tmp_path):
    (tmp_path / "blocked").write_text("A file is in the folder's place.")
    code = """
    import multiprocessing
    processor = otel_runtree.attach("blocked/runs", shutdown_timeout=0.3)
    (child := multiprocessing.get_context("fork").Process(target=run, args=[tracer])).start()
    child.join()
    os.unlink("blocked")
    assert processor.force_flush(30_000)
    """
    assert ("had not reached" in script(tmp_path, code).stderr, len(items_in(tmp_path / "blocked/runs"))) == (False, 1)
