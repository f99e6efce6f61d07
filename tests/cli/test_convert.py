import json
import os
import pty
import socket
import subprocess
import sys

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

import otel_runtree
from otel_runtree.cli import main
from otel_runtree.sinks import retry
from tests.sources.examples import agent_run, lines, request

COMMAND = [sys.executable, "-m", "otel_runtree", "convert"]
TRACES = lines(request(agent_run(1)), request(agent_run(2)))


def run(*arguments, stdin=TRACES):
    return CliRunner().invoke(main, ["convert", *map(str, arguments)], input=stdin, catch_exceptions=False)


def with_changes(*statements):
    """The command in a process of its own, after some changes to its constants."""
    modules = "import os, otel_runtree.drivers.offline.convert as offline, otel_runtree.cli.progress as progress"
    return [
        sys.executable,
        "-c",
        "; ".join([modules, *statements, "from otel_runtree.cli import main; main()"]),
        "convert",
    ]


@pytest.fixture
def many_traces(tmp_path):
    (tmp_path / "many.jsonl").write_bytes(lines(*(request(agent_run(number)) for number in range(1, 900))))
    return tmp_path / "many.jsonl"


def test_items_go_to_the_standard_output_and_nothing_else_is_said():
    result = run("-")
    assert [json.loads(line)["agent_name"] for line in result.stdout.splitlines()] == ["librarian"] * 2
    assert (result.exit_code, result.stderr) == (0, "")


def test_every_target_gets_the_same_lines(tmp_path):
    result = run("-", "--to", tmp_path / "runs", "--to", tmp_path / "all.jsonl", "--to", "-", "--detail", "agents")
    in_folder = "".join(path.read_text() for path in sorted((tmp_path / "runs").iterdir()))
    assert result.stdout == in_folder == (tmp_path / "all.jsonl").read_text()
    assert '"run_type":"llm"' not in result.stdout
    assert f"wrote 2 items to {tmp_path}/runs\n" in result.stderr


def test_items_are_not_appended_to_the_file_that_they_come_from(tmp_path):
    (path := tmp_path / "traces.jsonl").write_bytes(TRACES)
    result = run(path, "--to", path)
    assert (result.exit_code, path.read_bytes()) == (2, TRACES)
    assert "it is also an input" in result.stderr


def test_what_was_skipped_is_summed_up():
    health_check = request([replace(agent_run(3)[0], name="GET /health", attributes={})])
    untraced = {"resourceLogs": [{"scopeLogs": [{"logRecords": [{}, {}]}]}]}
    result = run("-", stdin=TRACES + lines(health_check, untraced, {"resourceMetrics": []}))
    assert result.exit_code == 0
    assert result.stderr.splitlines() == [
        "otel-runtree: skipped 1 trace with no agent, model or tool span",
        "otel-runtree: skipped 1 request of metrics or profiles",
        "otel-runtree: skipped 2 log records with no trace id",
    ]


def test_a_bad_line_is_named_safely_and_fails_the_command_after_the_rest():
    result = run("-", "no\x1b[2Jfile", stdin=b"oops\n" + TRACES)
    assert (result.exit_code, len(result.stdout.splitlines())) == (1, 2)
    assert result.stderr.splitlines() == [
        "otel-runtree: <stdin>:1: this is not a JSON object: 'oops'",
        "otel-runtree: no\\x1b[2Jfile: No such file or directory",
    ]


def test_a_dead_target_gets_one_message_and_the_others_their_items(tmp_path, monkeypatch):
    monkeypatch.setattr(retry, "COMMAND_ATTEMPTS", 2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        result = run("-", "--to", f"otlp+http://127.0.0.1:{deaf.getsockname()[1]}", "--to", tmp_path)
    assert (result.exit_code, len(list(tmp_path.iterdir())), result.stderr.lower().count("refused")) == (1, 2, 1)


def test_a_transcript_can_be_piped_in():
    said = {"sessionId": "s", "uuid": "u", "timestamp": "2027-01-01T00:00:00Z"}
    answer = {"id": "m", "role": "assistant", "model": "m", "content": [{"type": "text", "text": "Done."}]}
    transcript = lines(
        said | {"type": "user", "message": {"role": "user", "content": "Tidy up"}},
        said
        | {"type": "assistant", "uuid": "v", "message": answer | {"usage": {"input_tokens": 4, "output_tokens": 2}}},
    )
    item = json.loads(run("-", stdin=transcript.decode().encode("utf-16")).stdout)
    assert [turn["text"] for turn in item["conversation"]] == ["Tidy up", "Done."]


def test_a_closed_pipe_ends_quietly(many_traces):
    with subprocess.Popen([*COMMAND, many_traces], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline())["complete"]
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        "pass",
        "import otel_runtree.drivers.offline.store as store; store.MEMORY_BUDGET = 10**5",
        "import otel_runtree.drivers.offline.workers as workers; workers._start = lambda build: os._exit(1)",
    ],
    ids=["in memory", "spilled", "killed workers"],
)
def test_several_cores_give_the_same_lines_as_one(many_traces, change):
    command = with_changes("offline._MIN_RECORDS_TO_FORK = 0", "os.sched_getaffinity = lambda pid: {0, 1}", change)
    output = subprocess.run([*command, many_traces], capture_output=True, check=True).stdout
    assert output.splitlines() == [item.to_json() for item in otel_runtree.convert(many_traces)]


@pytest.mark.slow
def test_progress_shows_on_a_terminal_and_is_wiped(many_traces):
    screen, terminal = pty.openpty()
    command = [*with_changes("progress.FIRST_AFTER = 0"), many_traces]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    shown = os.read(screen, 65536)
    os.close(screen)
    os.close(terminal)
    assert shown.startswith(b"\rreading    [#")
    assert shown.endswith(b"\r\x1b[K")
