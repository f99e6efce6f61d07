"""The index, the journal and the ledger on the oldest SQLite that the README allows, and the message below that."""

import _sqlite3
import os
import re
import subprocess
import sys

import pytest

from integration.environments import ROOT, conda_environment
from integration.otlp_parts import RUNTREE, files_of

USERS_OF_SQL = (
    *("tests/analysis/test_index.py", "tests/analysis/test_label_figures.py", "tests/viewer", "tests/formats"),
    *("tests/analysis/test_index_by_session.py", "tests/analysis/test_usage_duplicates.py"),
    *("tests/drivers/live/test_journal.py", "tests/drivers/live/test_damaged_journal.py"),
)


def with_sqlite(version):
    """Variables under which Python uses that version. Its own library only fills in the symbols that it lacks."""
    old = conda_environment(f"sqlite-{version}", f"sqlite={version}").parent / "lib/libsqlite3.so.0"
    own = re.search(r"/\S+/libsqlite3\S+", subprocess.check_output(["ldd", _sqlite3.__file__], text=True))[0]
    variables = os.environ | {"LD_PRELOAD": f"{old} {own}"}
    asking = [sys.executable, "-c", "import sqlite3; print(sqlite3.sqlite_version)"]
    assert subprocess.check_output(asking, env=variables, text=True).strip() == version
    return variables


@pytest.mark.timeout(600)
def test_the_oldest_version_runs_our_sql():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *USERS_OF_SQL]
    assert subprocess.run(command, cwd=ROOT, env=with_sqlite("3.25.3")).returncode == 0


@pytest.mark.parametrize("command", ["stats", "select", "view", "serve"])
def test_an_older_version_is_named(command, tmp_path):
    arguments = {
        "select": [*files_of("pydantic-ai"), "--to", "out"],
        "view": [*files_of("pydantic-ai"), "--port", "0"],
        "serve": ["--to", "out", "--state", "state", "--http", "127.0.0.1:0", "--grpc", "127.0.0.1:0"],
    }.get(command, files_of("pydantic-ai"))
    variables = with_sqlite("3.24.0") | {"XDG_CACHE_HOME": str(tmp_path)}
    done = subprocess.run(
        [*RUNTREE, command, *arguments], cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=60
    )
    assert done.returncode and "SQLite 3.24.0, and otel-runtree needs 3.25" in done.stderr, done.stderr
    assert "Traceback" not in done.stderr
