"""A task ledger of format version 1, with its made-up transcripts. Every release must go on from it: never edit them.

The task `login` went through a Claude Code session and then a Codex thread. One call straddles a move, one is an
advisor's, and one has no price. `tasks.json` is what `task list --json` printed.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from otel_runtree import tasks
from tests.transcript_lines import SESSION, append, assistant, rollout_file, session_file, token_count, turns

SAMPLE = Path(__file__).with_name("ledger-1")


@pytest.fixture(autouse=True)
def ledger(private_home, tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_RUNTREE_STATE", str(tmp_path))
    with closing(sqlite3.connect(tmp_path / "tasks.sqlite")) as db:
        db.executescript((SAMPLE / "tasks.sql").read_text("utf-8"))
    for agent in ("claude", "codex"):
        shutil.copytree(SAMPLE / agent, Path.home() / f".{agent}")


def test_every_event_and_total_is_read():
    written = json.loads((SAMPLE / "tasks.json").read_bytes())
    for task, was in zip((task.to_dict() for task in tasks.list_tasks()), written, strict=True):
        assert (task["slug"], task["stage"]) == (was["slug"], was["stage"])
        # A later release may add keys.
        for part, old in zip([*task["events"], task["totals"]], [*was["events"], was["totals"]], strict=True):
            assert {key: part[key] for key in old} == old


def test_an_export_has_each_call_with_its_counts_and_frozen_cost():
    item = tasks.export("login")
    calls = [(run["model"], run["usage"]) for run in item.to_dict()["run_tree"] if run["run_type"] == "llm"]

    def usage(tokens_in, tokens_out, **more):
        return {"input_tokens": tokens_in, "output_tokens": tokens_out, **more}

    cache = {"cache_read_tokens": 3000, "cache_write_tokens": 500, "cache_write_1h_tokens": 200}
    assert calls == [
        ("claude-opus-4-8", usage(3600, 1, cost_usd=0.0318, **cache)),
        ("claude-opus-4-8", usage(0, 40, cost_usd=0.002)),
        ("claude-opus-4-8", usage(100, 10, cost_usd=0.00075)),
        ("claude-sonnet-4-6", usage(70, 7, cost_usd=0.000315)),
        ("house-model", usage(100, 10)),
        ("claude-opus-4-8", usage(100, 10, cost_usd=0.00075)),
        ("gpt-5.4", usage(1000, 20, cache_read_tokens=400, reasoning_tokens=12, cost_usd=0.0019)),
        ("gpt-5.4", usage(300, 30, cost_usd=0.0012)),
    ]
    assert {warning.code for warning in item.warnings} == {"usage_lower_bound", "unpriced_model"}


def test_an_export_keeps_its_id_and_finds_the_words_of_both_agents():
    item = tasks.export("login")
    assert (item.id, item.revision) == ("9abead9ce1110775f240369d192f4061", 5)
    answers = [text for kind, text in turns(item) if kind == "answer"]
    assert answers == ["I will patch the form.", "In login.html.", "Patched.", "It is sound."]


def test_a_move_in_the_claude_code_session_counts_only_what_is_new(monkeypatch):
    monkeypatch.setenv("CLAUDE_CODE_SESSION_ID", SESSION)
    append(session_file(Path.home() / ".claude"), assistant("m4", fresh=7, output=3))
    event = tasks.move("login", "reopened")
    assert (event.from_stage, event.tokens_in, event.tokens_out, event.warnings) == ("done", 7, 3, ())


def test_a_move_in_the_codex_thread_counts_only_what_is_new(monkeypatch):
    monkeypatch.setenv("CODEX_THREAD_ID", "t1")
    append(rollout_file(Path.home() / ".codex", "t1"), token_count((1057, 28, 400), (7, 3)))
    event = tasks.move("login", "reopened")
    assert (event.from_stage, event.tokens_in, event.tokens_out, event.warnings) == ("done", 7, 3, ())


def test_reading_changes_no_byte_and_a_move_upgrades_the_format(tmp_path):
    before = (tmp_path / "tasks.sqlite").read_bytes()
    tasks.list_tasks(), tasks.export("login")
    assert (tmp_path / "tasks.sqlite").read_bytes() == before
    tasks.move("login", "reopened")
    with closing(sqlite3.connect(tmp_path / "tasks.sqlite")) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (2,)


def test_a_ledger_of_format_2_is_read_with_what_its_hooks_collected(tmp_path):
    """Its task has 1 token before `create`, 20 from a session's end, 300 in a move, and 4,000 after that."""
    (tmp_path / "2").mkdir()
    with closing(sqlite3.connect(tmp_path / "2/tasks.sqlite")) as db:
        db.executescript((SAMPLE.with_name("ledger-2.sql")).read_text("utf-8"))
    task = tasks.show("login", state=tmp_path / "2")
    assert [part.tokens_in for part in (*task.events, task.since_last_move, task.totals)] == [1, 320, 4000, 4321]
    assert tasks.export("login", state=tmp_path / "2").usage.input_tokens == 4321
