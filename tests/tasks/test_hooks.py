"""Usage across sessions, with and without hooks, and the files that `task hooks` changes."""

import json
import random
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

import otel_runtree
from otel_runtree import tasks
from otel_runtree.cli.task import task
from tests.transcript_lines import append, assistant, session_file, user


def run(*arguments, given=None, status=0):
    done = CliRunner().invoke(task, arguments, input=given)
    assert done.exit_code == status, done.output
    return done


@pytest.fixture(autouse=True)
def project(home, tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


@pytest.fixture
def session(home, project, monkeypatch):
    class Session:
        def __init__(self, name, hooks=True, folder=project):
            self.name, self.path, self.folder = name, session_file(home, name), folder
            monkeypatch.setenv("CLAUDE_CODE_SESSION_ID", name)
            if hooks:
                self.hook("SessionStart")

        def hook(self, event):
            given = {"session_id": self.name, "transcript_path": str(self.path), "cwd": str(self.folder)}
            assert run("hook", "claude-code", given=json.dumps(given | {"hook_event_name": event})).output == ""

        def works(self, tokens):
            reply = assistant(f"m{tokens}", "Done.", fresh=tokens, sessionId=self.name)
            append(self.path, user("Go on.", sessionId=self.name), reply)
            return self

    return Session


def test_three_sessions_with_hooks_total_what_convert_gives(session, home):
    first = session("s1").works(1)
    tasks.create("login", "plan")
    first.works(20).hook("SessionStart")  # A compaction.
    first.works(300).hook("SessionEnd")
    second = session("s2")
    append(second.path, first.path.read_text())  # A resumed session copies its history, after the hook has run.
    second.works(4000)  # It crashes, so no hook runs at its end.
    third = session("s3").works(50_000)
    assert tasks.move("login", "done").tokens_in == 54_320
    third.works(600_000).hook("SessionEnd")
    third.hook("SessionEnd")

    usages, shown, exported = [i.usage for i in otel_runtree.convert(home)], tasks.show("login"), tasks.export("login")
    assert (
        shown.totals.tokens_in == sum(usage.input_tokens for usage in usages) == exported.usage.input_tokens == 654_321
    )
    assert shown.totals.tokens_out == sum(usage.output_tokens for usage in usages)
    assert shown.totals.cost == pytest.approx(sum(usage.cost_usd for usage in usages)) == exported.usage.cost_usd
    assert shown.since_last_move.tokens_in == 600_000
    assert "600,000" in run("show", "login").output
    assert tasks.move("login", "reopened").tokens_in == 600_000
    assert tasks.show("login").totals.tokens_in == 654_321


def test_what_a_hook_collected_outlives_the_transcript(session):
    first = session("s1")
    tasks.create("login")
    first.works(5).hook("SessionEnd")
    first.path.unlink()
    session("s2").works(10)
    moved = tasks.move("login", "build")
    assert (moved.tokens_in, len(moved.warnings), tasks.move("login", "done").warnings) == (15, 1, ())


def test_a_session_goes_to_no_finished_task_nor_to_one_of_another_project(session, tmp_path):
    session("s1").works(1)
    tasks.create("login")
    session("s2", folder=tmp_path / "elsewhere").works(20).hook("SessionEnd")
    session("s3").works(300)
    tasks.create("docs")
    tasks.move("docs", "done")
    tasks.move("login", "done")
    session("s4").works(4000).hook("SessionEnd")
    assert [listed.totals.tokens_in for listed in tasks.list_tasks()] == [1, 300]


def test_without_hooks_a_move_collects_earlier_sessions_and_says_what_it_lacks(session):
    first = session("s1", hooks=False).works(1)
    tasks.create("login")
    first.works(20)
    session("s2", hooks=False).works(300)
    moved = tasks.move("login", "build")
    assert moved.tokens_in == 20
    assert "no baseline in this session" in moved.warnings[0]


def tokens_by_task():
    return {listed.slug: listed.totals.tokens_in for listed in tasks.list_tasks()}


@pytest.mark.parametrize("hooks", [True, False])
def test_tasks_that_are_open_together_each_get_the_work_before_their_own_moves(session, hooks):
    working = session("s1", hooks).works(0)
    for slug in "abc":
        tasks.create(slug)
    for slug, tokens in zip("abc", (1, 20, 300), strict=True):
        working.works(tokens)
        tasks.move(slug, "done")
    assert tokens_by_task() == {"a": 1, "b": 20, "c": 300}


def test_work_before_a_creation_goes_to_the_open_task_or_else_to_the_new_one(session):
    working = session("s1").works(0)
    tasks.create("a")
    working.works(1)
    tasks.create("b")
    working.works(20)
    tasks.move("b", "done")
    working.works(300)
    tasks.create("c")
    assert tokens_by_task() == {"a": 1, "b": 20, "c": 300}


def test_a_move_leaves_another_session_to_the_open_task_that_moved_last_there(session):
    first = session("s1").works(1)
    tasks.create("a")
    tasks.create("b")
    first.works(20)
    session("s2").works(300)
    assert [tasks.move(slug, "done").tokens_in for slug in "ab"] == [300, 20]


def test_without_hooks_a_task_that_joins_a_session_counts_from_the_last_move_there(session):
    session("s1", hooks=False).works(1)
    tasks.create("a")
    second = session("s2", hooks=False).works(20)
    tasks.create("b")
    second.works(300)
    assert [tasks.move(slug, "done").tokens_in for slug in "ab"] == [300, 0]


def test_a_call_that_grows_after_a_move_stays_with_its_task(session):
    working = session("s1").works(0)
    tasks.create("a")
    tasks.create("b")
    append(working.path, assistant("m1", output=1, stop=None))
    tasks.move("a", "done")
    append(working.path, assistant("m1", output=41))
    assert (tasks.move("b", "done").tokens_out, tasks.show("a").since_last_move.tokens_out) == (0, 40)


def test_a_tasks_export_has_none_of_the_words_of_a_task_in_between(session):
    working = session("s1").works(0)
    tasks.create("a")
    tasks.create("b")
    for number, slug in enumerate("aba", 1):
        append(working.path, user(f"Ask {number}."), assistant(f"m{number}", f"Reply {number}."))
        tasks.move(slug, f"stage {number}")
    said = [turn.text for turn in tasks.export("a").conversation]
    assert said[-4:] == ["Ask 1.", "Reply 1.", "Ask 3.", "Reply 3."]


@pytest.mark.parametrize("seed", range(4))
def test_tasks_add_up_to_their_sessions_in_any_order_of_work_moves_and_resumes(session, home, monkeypatch, seed):
    chance, sessions = random.Random(seed), [session("s0").works(1)]
    tasks.create("open throughout")
    for number in range(2, 40):
        working, step = chance.choice(sessions), chance.random()
        monkeypatch.setenv("CLAUDE_CODE_SESSION_ID", working.name)
        if step < 0.1:
            working.hook("SessionEnd")
            sessions[sessions.index(working)] = resumed = session(f"s{number}")
            append(resumed.path, working.path.read_text())
        elif step < 0.2:
            sessions.append(session(f"s{number}").works(number))
        else:
            append(working.path, assistant(f"m{number}", output=1, stop=None, sessionId=working.name))
            tasks.move(chance.choice("abcd"), chance.choice(["build", "done"]))
            append(working.path, assistant(f"m{number}", output=number, sessionId=working.name))
    for working in sessions:
        working.hook("SessionEnd")

    def totals(usages):
        columns = [
            (usage.input_tokens or 0, usage.output_tokens or 0, usage.cost_usd or 0) for usage in usages if usage
        ]
        return [sum(column) for column in zip(*columns, strict=True)]

    listed, used = tasks.list_tasks(), pytest.approx(totals(item.usage for item in otel_runtree.convert(home)))
    assert [
        sum(getattr(task.totals, key) or 0 for task in listed) for key in ("tokens_in", "tokens_out", "cost")
    ] == used
    assert totals(tasks.export(task.slug).usage for task in listed) == used


def fork_of(original, session, name, *, is_copied_first, hooks=True):
    """A fork's copy of the lines may be written before or after the hook of its start."""
    if is_copied_first:
        append(original.path.with_name(f"{name}.jsonl"), original.path.read_text())
    fork = session(name, hooks)
    if not is_copied_first:
        append(fork.path, original.path.read_text())
    return fork


@pytest.mark.parametrize("is_copied_first", [True, False])
@pytest.mark.parametrize("moved_in_fork", ["a", "b", None])
def test_a_call_that_a_fork_has_copied_is_counted_once(session, moved_in_fork, is_copied_first):
    original = session("s1").works(1)
    tasks.create("a")
    original.works(20)
    fork = fork_of(original, session, "s2", is_copied_first=is_copied_first).works(300)
    if moved_in_fork:
        tasks.move(moved_in_fork, "build")
    fork.hook("SessionEnd")
    original.works(4000).hook("SessionEnd")
    assert sum(tokens_by_task().values()) == 4321
    assert sum(tasks.export(slug).usage.input_tokens for slug in tokens_by_task()) == 4321


def test_without_hooks_a_baseline_in_a_fork_hides_nothing_in_the_original(session):
    original = session("s1", hooks=False).works(1)
    tasks.create("a")
    fork_of(original.works(20), session, "s2", is_copied_first=True, hooks=False)
    tasks.create("b")
    session("s1", hooks=False)
    assert tasks.move("b", "done").tokens_in == 20


def test_what_came_before_a_task_is_not_counted_in_a_later_fork(session):
    original = session("s1", hooks=False).works(1)
    tasks.create("a")
    fork_of(original, session, "s2", is_copied_first=False).works(20).hook("SessionEnd")
    assert tokens_by_task() == {"a": 20}


def test_a_move_that_creates_a_task_names_a_near_match_and_rm_takes_it_back(session):
    working = session("s1").works(1)
    tasks.create("login-form")
    working.works(20)
    (warning,) = tasks.move("login-from", "build").warnings
    assert warning.startswith("created the task 'login-from'; if you meant 'login-form'")
    working.works(300).hook("SessionEnd")
    assert run("rm", "login-from").output.startswith("login-from: removed")
    assert "no task" in run("rm", "login-from", status=1).output
    assert tasks.move("login-form", "build").tokens_in == 320
    assert [listed.totals.tokens_in for listed in tasks.list_tasks()] == [321]


@pytest.mark.parametrize("given", ["", "[]", "{", '{"hook_event_name": "SessionEnd", "session_id": "../*"}'])
def test_a_hook_never_fails(given):
    assert run("hook", "codex", given=given).stdout == ""


def test_a_hook_gives_up_on_a_locked_ledger(state, monkeypatch):
    tasks.create("login")
    monkeypatch.setattr("otel_runtree.tasks.hooks._WAIT_SECONDS", 0.01)
    with closing(sqlite3.connect(state / "tasks.sqlite")) as db:
        db.execute("BEGIN IMMEDIATE")
        done = run("hook", "codex", given='{"hook_event_name": "SessionStart", "session_id": "t"}')
    assert "locked" in done.stderr


def contents(project):
    return {path: path.is_file() and path.read_bytes() for path in project.rglob("*")}


OWN = '{"hooks": [{"type": "command", "command": "echo é"}]}'


@pytest.mark.parametrize(
    ("settings", "instructions"),
    [
        (None, None),
        ("{}", "No line end"),
        ('\ufeff{\r\n\t"model": "opus",\r\n\t"n": 1.50\r\n}\r\n', "# Rules\r\n\r\nBe brief.\r\n"),
        (f'{{\n  "hooks": {{\n    "SessionStart": [{OWN}],\n    "Stop": [ ]\n  }},\n  "z": "}}"\n}}\n', "é\n\n"),
    ],
)
def test_installing_twice_and_undoing_leaves_every_byte(project, settings, instructions):
    if settings:
        (project / ".claude").mkdir()
        (project / ".claude/settings.json").write_bytes(settings.encode())
        (project / "CLAUDE.md").write_bytes(instructions.encode())
    before = contents(project)
    assert "SessionEnd" in run("hooks").output
    assert contents(project) == before
    run("hooks", "--install")
    installed = contents(project)
    hooks = json.loads(installed[project / ".claude/settings.json"])["hooks"]
    for event in ("SessionStart", "SessionEnd"):
        assert "task hook claude-code" in hooks[event][-1]["hooks"][0]["command"]
    assert installed[project / "CLAUDE.md"].count(b"\n- When") == 3
    run("hooks", "--install")
    assert contents(project) == installed
    run("hooks", "--uninstall")
    assert contents(project) == before


def test_the_agents_are_those_that_the_project_has_files_of():
    Path("AGENTS.md").write_text("Be brief.\n")
    run("hooks", "--install")
    assert Path(".codex/hooks.json").exists()
    assert not Path(".claude").exists()


@pytest.mark.parametrize("settings", ["{,}", "[]", '{"hooks": []}'])
def test_settings_that_cannot_be_read_stop_the_install_before_any_change(project, settings):
    append(project / ".codex/hooks.json", settings)
    before = contents(project)
    done = run("hooks", "--install", "--agent", "claude-code", "--agent", "codex", status=1)
    assert "cannot change .codex/hooks.json" in done.output
    assert contents(project) == before


def test_a_mark_that_lost_its_partner_costs_none_of_the_users_lines():
    written = "<!-- otel-runtree task hooks -->\n- When you begin.\n\n# My rules\nBe brief.\n"
    Path("CLAUDE.md").write_text(written)
    for flag in ("--install", "--install", "--uninstall"):
        run("hooks", flag)
    assert Path("CLAUDE.md").read_text() == written


def test_a_command_of_the_users_that_also_runs_our_hook_stays(project):
    group = {"hooks": [{"type": "command", "command": "./notify.sh && otel-runtree task hook claude-code"}]}
    append(project / ".claude/settings.json", {"hooks": {"SessionEnd": [group]}})
    before = contents(project)
    run("hooks", "--install", "--state", "R&D; it's")
    assert "notify.sh" in Path(".claude/settings.json").read_text()
    run("hooks", "--uninstall")
    assert contents(project) == before
