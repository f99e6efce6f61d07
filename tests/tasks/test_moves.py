import json
import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import zstandard

from otel_runtree import tasks
from otel_runtree.sources.transcripts.claude_usage import ClaudeCounter
from otel_runtree.tasks import pricing
from tests import transcript_lines as lines
from tests.transcript_lines import HAIKU, OPUS, SESSION, agent_file, append, assistant, session_file


def figures(event):
    event = event if isinstance(event, dict) else event.to_dict()
    return event["tokens_in"], event["tokens_out"], event["cost"]


def alter(state, statement):
    with closing(sqlite3.connect(state / "tasks.sqlite")) as db, db:
        db.execute(statement)


def test_a_move_names_the_latest_real_model_and_the_session(transcript, home, command):
    append(transcript, assistant("m1", model="claude-sonnet-4-6"), assistant("m2", model="<synthetic>"))
    append(agent_file(home, "a1"), assistant("m3", model=HAIKU, isSidechain=True))
    event = command("move", "login", "in review", "--json")
    stated = {key: event[key] for key in ("from", "to", "actor", "source", "model")}
    assert stated == {"from": None, "to": "in review", "actor": SESSION, "source": "cli", "model": "claude-sonnet-4-6"}


def test_the_transcript_is_found_in_the_default_folder(monkeypatch):
    monkeypatch.setenv("CLAUDE_CODE_SESSION_ID", SESSION)
    append(session_file(Path.home() / ".claude"), assistant("m1"))
    assert tasks.move("login", "plan").model == OPUS


def test_tokens_are_the_growth_with_cache_and_sub_agents_priced_per_call(transcript, home, command):
    command("create", "login")
    cache = {"cache_read_input_tokens": 1000, "cache_creation_input_tokens": 200}
    append(transcript, assistant("m1", usage=cache), assistant("m1", usage=cache))
    append(agent_file(home, "a1"), assistant("m2", model=HAIKU, isSidechain=True))
    assert figures(command("move", "login", "build", "--json")) == (1400, 20, 0.0025 + 0.00015)
    assert figures(command("move", "login", "done", "--json")) == (0, 0, 0)


def test_us_only_inference_costs_more(transcript, command):
    command("create", "login")
    append(transcript, assistant("m1", usage={"inference_geo": "us"}))
    assert command("move", "login", "done", "--json")["cost"] == pytest.approx(0.00075 * 1.1)


def test_a_cost_stays_as_it_was_captured(transcript, command, tmp_path):
    prices = append(tmp_path / "prices.json", {OPUS: {"input": 10_000, "output": 0}})
    command("create", "login")
    append(transcript, assistant("m1"))
    command("move", "login", "build", "--prices", prices)
    prices.unlink()
    assert command("show", "login", "--json")["totals"]["cost"] == 1


@pytest.mark.parametrize(
    ("field", "value"), {"model": "m", "tokens_in": 0, "tokens_out": 7, "cost": 0.5, "actor": "a"}.items()
)
def test_each_flag_overrides_its_own_field_only(transcript, command, field, value):
    tasks.create("login")
    append(transcript, assistant("m1"))
    event = command("move", "login", "build", "--" + field.replace("_", "-"), str(value), "--json")
    captured = {"model": OPUS, "tokens_in": 100, "tokens_out": 10, "cost": 0.00075, "actor": SESSION}
    assert {key: event[key] for key in captured} == captured | {field: value}
    assert tasks.move("login", "done").tokens_in == 0


def test_lines_that_are_no_messages_are_passed_over_and_a_torn_one_waits(transcript, command):
    tasks.create("login")
    whole = json.dumps(assistant("m2")) + "\n"
    wrong_types = [{"type": "assistant", "message": 5}, assistant("bad", fresh="many"), assistant("bad", fresh=-1)]
    append(transcript, "42\n", "[1,2]\n", "null\n", '"assistant"\n', *wrong_types, assistant("m1"), whole[:90])
    assert command("move", "login", "build", "--json")["tokens_in"] == 100
    append(transcript, whole[90:-1])
    assert tasks.move("login", "review").tokens_in == 100
    append(transcript, "\n")
    assert tasks.move("login", "done").tokens_in == 0


def test_a_missing_transcript_costs_the_move_its_figures_only(transcript, command):
    tasks.create("login")
    append(transcript, assistant("m1"))
    away = transcript.rename(transcript.with_suffix(".away"))
    event = command("move", "login", "build", "--json")
    assert (event["actor"], event["model"], *figures(event)) == (SESSION, None, None, None, None)
    away.rename(transcript)
    assert tasks.move("login", "done").tokens_in == 100


def test_a_move_is_recorded_when_capture_raises_and_the_next_catches_up(transcript, state, command):
    tasks.create("login")
    append(transcript, assistant("m1"))
    alter(state, "CREATE TRIGGER fail BEFORE INSERT ON cache BEGIN SELECT RAISE(ABORT, 'broken'); END")
    failed = command("move", "login", "build", "--json")
    assert (failed["model"], *figures(failed)) == (OPUS, None, None, None)
    assert failed["warnings"] == ["could not capture usage: IntegrityError: broken"]
    assert tasks.show("login").stage == "build"
    alter(state, "DROP TRIGGER fail")
    assert tasks.move("login", "done").tokens_in == 100


def test_a_price_table_that_cannot_be_loaded_costs_the_move_its_cost_only(transcript, process, tmp_path, monkeypatch):
    append(tmp_path / "broken" / "genai_prices.py", "raise ImportError('no pydantic')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "broken"), prepend=os.pathsep)
    process("create", "login")
    append(transcript, assistant("m1"))
    event = process("move", "login", "build", "--json")
    assert (figures(event), "no pydantic" in event["warnings"][0]) == ((100, 10, None), True)


def test_a_reader_whose_fields_have_changed_starts_again_and_counts_nothing_twice(transcript, state):
    tasks.create("login")
    alter(state, "UPDATE cache SET value = CAST(replace(value, 'model', 'older') AS BLOB)")
    event = tasks.move("login", "build")
    assert (event.model, *figures(event), event.warnings) == (OPUS, 0, 0, 0, ())


def test_an_unreadable_sub_agent_file_or_price_file_loses_nothing_else(transcript, home, tmp_path):
    tasks.create("login")
    agent_file(home, "a1").mkdir(parents=True)
    append(transcript, assistant("m1"))
    event = tasks.move("login", "build", prices=tmp_path / "absent.json")
    assert (figures(event), len(event.warnings)) == ((100, 10, None), 2)


def test_each_task_has_its_own_baseline_in_each_transcript(transcript, home, command, monkeypatch):
    first = command("move", "login", "plan", "--json")
    assert (first["model"], *figures(first)) == (OPUS, None, None, None)
    append(transcript, assistant("m1"))
    command("create", "docs")
    append(transcript, assistant("m2"))
    other = append(session_file(home, "other"), assistant("n1"))
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("CLAUDE_CODE_SESSION_ID", "other")
        collected = tasks.move("login", "build")
        assert collected.tokens_in == 100
        assert "no baseline in this session" in collected.warnings[0]
        append(other, assistant("n2", fresh=7))
        assert tasks.move("login", "test").tokens_in == 7
    assert [tasks.move(slug, "done").tokens_in for slug in ("login", "docs")] == [100, 0]


def test_a_call_that_straddles_a_move_is_counted_once(transcript):
    tasks.create("login")
    append(transcript, assistant("m1", output=1, stop=None))
    early = tasks.move("login", "build")
    append(transcript, assistant("m1", output=41), assistant("m0"))
    assert [figures(early), figures(tasks.move("login", "done"))] == [(100, 1, 0.000525), (0, 40, 0.001)]
    assert "final usage" in early.warnings[0]


def test_a_rewritten_transcript_adds_only_its_new_calls(transcript):
    tasks.create("login")
    transcript.unlink()
    append(transcript, assistant("m1", "x" * 2000), assistant("m0"))
    assert tasks.move("login", "build").tokens_in == 100


def test_a_move_reads_only_what_is_new(transcript, monkeypatch):
    tasks.create("login")
    append(transcript, assistant("m1"))
    read = []
    monkeypatch.setattr(ClaudeCounter, "count", lambda self, lines, calls: read.extend(lines))
    tasks.move("login", "build")
    assert [json.loads(line)["message"]["id"] for line in read] == ["m1"]


def test_a_later_move_loads_neither_the_price_table_nor_the_item_builder(transcript):
    tasks.create("login")
    append(transcript, assistant("m1"))
    arguments = [sys.executable, "-X", "importtime", "-m", "otel_runtree", "task", "move", "login", "done", "--json"]
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert json.loads(done.stdout)["cost"] == 0.00075
    assert [name for name in ("genai_prices", "otel_runtree.tree", "rich") if f" {name}" in done.stderr] == []


def test_cached_rates_are_looked_up_again_after_an_upgrade(transcript, monkeypatch):
    tasks.create("login")
    monkeypatch.setattr(pricing, "list_price", lambda *_: None)
    append(transcript, assistant("m1"))
    assert tasks.move("login", "build").cost == 0.00075
    monkeypatch.setattr(pricing, "_table_version", lambda: "upgraded")
    append(transcript, assistant("m2"))
    assert tasks.move("login", "done").cost is None


def test_a_cost_that_lacks_some_calls_says_so(transcript):
    tasks.create("login")
    append(transcript, assistant("m1", model="house-model"))
    assert figures(tasks.move("login", "build")) == (100, 10, None)
    append(transcript, assistant("m2", model="house-model"), assistant("m3"))
    event = tasks.move("login", "done")
    assert (event.cost, event.unpriced_calls) == (0.00075, 1)
    assert event.warnings == ("no price is known for house-model",)


def test_concurrent_moves_lose_and_double_nothing(transcript, process):
    tasks.create("login")

    def work_and_move(number):
        append(transcript, assistant(f"m{number}"))
        return process("move", "login", str(number)) if number % 3 == 0 else tasks.move("login", str(number))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work_and_move, range(1, 19)))
    task = tasks.show("login")
    assert (len(task.events), task.totals.tokens_in) == (19, 1800)
    assert [event.from_stage for event in task.events[1:]] == [event.to_stage for event in task.events[:-1]]


def test_codex_is_counted_with_its_sub_agents_also_once_archived_and_compressed(tmp_path, monkeypatch, command):
    monkeypatch.setenv("CODEX_HOME", str(tmp_path))
    monkeypatch.setenv("CODEX_THREAD_ID", "t1")
    main = append(
        lines.rollout_file(tmp_path, "t1"), lines.meta("t1"), *lines.turn("a", "Go"), lines.token_count((50, 5))
    )
    assert command("create", "login", "--json")["model"] == "gpt-5.4"
    append(main, lines.token_count((50, 5)), lines.token_count((1050, 15, 400), (1000, 10, 400)))
    child = [lines.meta("t2", parent="t1"), *lines.turn("b", "Help", "gpt-5.5"), lines.token_count((200, 20))]
    append(lines.rollout_file(tmp_path, "t2"), *child)
    event = command("move", "login", "build", "--json")
    assert (event["actor"], event["model"], *figures(event)) == ("t1", "gpt-5.4", 1200, 30, 0.00335)
    append(main, lines.token_count((1057, 16, 400), (7, 1)))
    (tmp_path / "archived_sessions").mkdir()
    (tmp_path / "archived_sessions" / f"{main.name}.zst").write_bytes(zstandard.compress(main.read_bytes()))
    main.unlink()
    assert tasks.move("login", "done").tokens_in == 7


def test_of_two_nested_agents_the_one_that_wrote_last_is_the_actor(transcript, tmp_path, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(tmp_path))
    monkeypatch.setenv("CODEX_THREAD_ID", "t1")
    append(lines.rollout_file(tmp_path, "t1"), lines.meta("t1"))
    os.utime(transcript, (0, 0))
    assert tasks.move("login", "build").actor == "t1"


@pytest.mark.parametrize("session", ["*", f"../-srv-app/{SESSION}"])
def test_a_session_id_cannot_steer_a_path(transcript, monkeypatch, session):
    monkeypatch.setenv("CLAUDE_CODE_SESSION_ID", session)
    assert tasks.move("login", "build").model is None


def test_no_call_is_lost_when_a_shared_session_is_resumed(transcript, home, monkeypatch):
    for slug in "ab":
        tasks.move(slug, "plan")
    append(transcript, assistant("m1", "Working.", fresh=700))
    append(session_file(home, resumed := SESSION.replace(SESSION[:8], "99999999")), transcript.read_text())
    for session in (resumed, SESSION):
        monkeypatch.setenv("CLAUDE_CODE_SESSION_ID", session)
        tasks.move("a", "build")
    assert {task.slug: task.totals.tokens_in or 0 for task in tasks.list_tasks()} == {"a": 0, "b": 700}
