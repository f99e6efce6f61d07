import subprocess
import sys

import pytest

from tests.drivers.live.agents import ROOT, items_in, script

TRACES = ROOT / "tests/corpus/captures/pydantic-ai/traces.jsonl"


def command(folder, redirection, *arguments):
    shell = ["sh", "-c", f'exec "$@" {redirection}', "sh", sys.executable, "-m", "otel_runtree", *arguments]
    return subprocess.run(shell, cwd=folder, capture_output=True, text=True, timeout=90)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("redirection", "arguments", "stream"),
    [("<&-", ["convert", "-"], "input"), (">&-", ["convert", TRACES], "output"), (">&-", ["show", TRACES], "output")],
)
def test_a_command_that_needs_a_closed_stream_says_so(tmp_path, redirection, arguments, stream):
    done = command(tmp_path, redirection, *arguments)
    assert (done.returncode, done.stderr) == (1, f"otel-runtree: the standard {stream} is closed\n")


def test_a_command_that_needs_none_of_them_works(tmp_path):
    assert command(tmp_path, "<&- >&- 2>&-", "convert", TRACES, "--to", "runs/").returncode == 0
    assert len(items_in(tmp_path / "runs")) == 1


def test_an_attached_process_gives_its_items_up_without_waiting(tmp_path):
    code = "sys.stdout = None; p = otel_runtree.attach('-'); run(tracer); assert p.force_flush()"
    assert "the standard output is closed" in script(tmp_path, code).stderr
