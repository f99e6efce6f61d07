"""A command that cannot finish a file says so, and leaves the old files as they were."""

import json
import random
import resource
import subprocess
import sys

import pytest
from click.testing import CliRunner

from otel_runtree.cli import main

pytestmark = pytest.mark.slow

ROOM = 100_000
TABLES = [f"out/{name}" for name in ("items", "runs", "turns", "scores")]
SETTINGS = json.dumps({"permissions": {"allow": ["Bash(npm test)"]}})


@pytest.fixture
def project(private_home, tmp_path, monkeypatch):
    """An empty folder, beside a chat that is too long for the room on the disk, even when it is compressed."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    words = random.Random(0).randbytes(2 * ROOM).hex(" ", 3)
    chat = [{"role": role, "content": words[start::10]} for start, role in enumerate(["user", "assistant"] * 5)]
    (tmp_path / "chat.json").write_text(json.dumps(chat))
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


def error_of(arguments, room):
    done = subprocess.run(
        [sys.executable, "-B", "-m", "otel_runtree", *arguments],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1), done.stderr
    return done.stderr.strip()


@pytest.mark.parametrize(
    ("command", "old"),
    [
        ("export ../chat.json --format trl --out out", {"out": "old"}),
        ("export ../chat.json --format csv --out out", {f"{table}.csv": "old" for table in TABLES}),
        ("export ../chat.json --format parquet --out out", {f"{table}.parquet": "old" for table in TABLES}),
        ("view ../chat.json --out out.html", {"out.html": "old"}),
        ("task hooks --install", {".claude/settings.json": SETTINGS + " " * ROOM}),
        ("task hooks --install", {".claude/settings.json": SETTINGS, "CLAUDE.md": "." * ROOM}),
    ],
    ids=["lines", "csv", "parquet", "page", "settings", "instructions"],
)
def test_the_old_files_stay_whole(project, command, old):
    if "chat.json" in command:
        assert CliRunner().invoke(main, command.replace("--out out", "--out ../indexed").split()).exit_code == 0
    for name, text in old.items():
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(text)
    assert error_of(command.split(), ROOM).endswith("File too large")
    assert {str(path.relative_to(project)): path.read_text() for path in project.rglob("*") if path.is_file()} == old


def test_an_index_that_cannot_be_written_is_an_error_in_one_line(project):
    assert "is the disk full?" in error_of(["export", "../chat.json", "--format", "trl"], 1000)
