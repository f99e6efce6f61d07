import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from otel_runtree.cli import main
from tests.transcript_lines import SESSION, append, assistant, session_file, user


@pytest.fixture(autouse=True)
def state(private_home, tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_RUNTREE_STATE", str(tmp_path / "state"))
    return tmp_path / "state"


@pytest.fixture
def home(private_home, tmp_path, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "claude"))
    monkeypatch.setenv("CLAUDE_CODE_SESSION_ID", SESSION)
    return tmp_path / "claude"


@pytest.fixture
def transcript(home):
    """A session that has already made one call."""
    return append(session_file(home), user("Fix the login bug."), assistant("m0", "I will track this as a task."))


@pytest.fixture
def command():
    """Runs `otel-runtree task ...` in this process."""

    def run(*arguments, status=0):
        done = CliRunner().invoke(main, ["task", *map(str, arguments)], catch_exceptions=False)
        assert done.exit_code == status, done.stderr
        return json.loads(done.stdout) if "--json" in arguments else done.stdout + done.stderr

    return run


@pytest.fixture
def process():
    """Runs `otel-runtree task ...` in a process of its own."""

    def run(*arguments, status=0):
        done = subprocess.run(
            [sys.executable, "-m", "otel_runtree", "task", *arguments], capture_output=True, text=True
        )
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout) if "--json" in arguments else done.stdout + done.stderr

    return run
