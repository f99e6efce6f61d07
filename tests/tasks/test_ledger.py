import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from otel_runtree import tasks
from tests.transcript_lines import OPUS, SESSION, append, assistant


def test_the_timeline_shows_a_dash_for_what_is_unknown_and_totals(transcript, command):
    tasks.create("login", "plan")
    append(transcript, assistant("m1", fresh=12_000))
    tasks.move("login", "build")
    header, created, moved, total = (line.split() for line in command("show", "login").splitlines())
    assert header[:5] == ["from", "to", "actor", "model", "duration"]
    assert created == ["-", "plan", SESSION, OPUS, "-", "-", "-", "-"]
    assert moved[:4] == ["plan", "build", SESSION, OPUS]
    assert moved[-3:] == total[-3:] == ["12,000", "10", "$0.0602"]


def test_totals_say_how_many_moves_they_lack(command):
    tasks.create("login")
    tasks.move("login", "build")
    tasks.move("login", "done", tokens_in=5, tokens_out=1, cost=0.5)
    assert "which the total lacks: 1" in command("show", "login")


def test_tasks_are_listed_oldest_first(command):
    tasks.create("b")
    tasks.move("a", "build")
    assert [(task["slug"], task["stage"]) for task in command("list", "--json")] == [("b", "created"), ("a", "build")]
    assert [line.split()[0] for line in command("list").splitlines()] == ["task", "b", "a"]


def test_names_stay_text_in_paths_and_terminals(state, tmp_path, command):
    slug, stage = "../../outside", "[red]\x1b[2J'; DROP TABLE events; 审查"
    printed = command("move", slug, stage) + command("show", slug) + command("list")
    assert "\x1b" not in printed
    assert printed.count("[red]\\x1b[2J'; DROP TABLE events; 审查") == 3
    assert sorted(tmp_path.rglob("*")) == [state, state / "tasks.sqlite"]


def test_a_name_that_the_output_cannot_encode_is_spelt_out(process, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    printed = process("move", "login", "审") + process("show", "login") + process("list")
    assert printed.count("\\u5ba1") == 3


def test_the_ledger_is_private_and_by_default_in_the_users_state_folder(monkeypatch):
    monkeypatch.delenv("OTEL_RUNTREE_STATE")
    tasks.create("login")
    (ledger,) = Path.home().rglob("tasks.sqlite")
    assert (ledger.stat().st_mode & 0o777, ledger.parent.stat().st_mode & 0o777) == (0o600, 0o700)


def test_an_unknown_task_is_named_and_leaves_no_ledger(state, command):
    assert "there is no task 'login'" in command("show", "login", status=1)
    assert (tasks.list_tasks(), state.exists()) == ([], False)


def test_a_task_is_created_once():
    tasks.create("login")
    with pytest.raises(tasks.TaskError, match="exists"):
        tasks.create("login")


@pytest.mark.parametrize(("stage", "given"), [(" ", {}), ("a", {"cost": float("nan")}), ("a", {"tokens_in": -1})])
def test_a_bad_name_or_figure_is_refused(stage, given):
    with pytest.raises(tasks.TaskError, match="must"):
        tasks.move("login", stage, **given)


def test_a_misspelt_keyword_is_refused():
    with pytest.raises(TypeError, match="'tokens'"):
        tasks.move("login", "build", tokens=5)


def test_a_newer_ledger_is_refused(state):
    tasks.create("login")
    with closing(sqlite3.connect(state / "tasks.sqlite")) as db:
        db.execute("PRAGMA user_version = 3")
    with pytest.raises(tasks.TaskError, match=r"format version 3.*upgrade"):
        tasks.move("login", "build")


def test_a_damaged_ledger_is_named(state):
    append(state / "tasks.sqlite", "not a database, though long enough to be taken for one" * 9)
    with pytest.raises(tasks.TaskError, match=r"tasks\.sqlite: file is not a database"):
        tasks.list_tasks()
