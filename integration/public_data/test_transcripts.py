"""Real Claude Code and Codex recordings, against totals that two independent tools agree on."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import otel_runtree
from integration.environments import PUBLIC_DATA

RECORDINGS = PUBLIC_DATA / "transcripts"
EXPECTED = json.loads((RECORDINGS / "expected.json").read_text("utf-8"))
SESSIONS = [(agent, session) for agent in ("claude", "codex") for session in EXPECTED[agent]]
VARIABLES = {"claude": ("CLAUDE_CONFIG_DIR", "CLAUDE_CODE_SESSION_ID"), "codex": ("CODEX_HOME", "CODEX_THREAD_ID")}


def file_of(agent, session):
    (path,) = (RECORDINGS / agent).rglob(f"*{session}.jsonl")
    return path


def expected(agent, session):
    """A Codex thread's stated total leaves out its sub-agents, which an item and a move include."""
    family = [about for key, about in EXPECTED[agent].items() if session in (key, about.get("parent_thread_id"))]
    return summed([about["total"] for about in family])


def summed(totals):
    total = {
        name: sum(counts[name] for counts in totals)
        for name in ("input", "output", "cache_read", "cache_write", "cost_usd")
    }
    tokens_in = total["input"] + total["cache_read"] + total["cache_write"]
    return (
        tokens_in,
        total["output"],
        pytest.approx(total["cost_usd"], abs=1e-9),
        total["cache_read"],
        total["cache_write"],
    )


def figures(usage):
    return (
        usage.input_tokens,
        usage.output_tokens,
        usage.cost_usd,
        usage.cache_read_tokens,
        usage.cache_write_tokens or 0,
    )


def test_there_are_nine_sessions():
    assert len(SESSIONS) == 9


@pytest.mark.parametrize(("agent", "session"), SESSIONS)
def test_one_file_converts_to_its_sessions_tokens_and_cost(agent, session):
    (item,) = otel_runtree.convert(file_of(agent, session))
    assert (item.session_id, figures(item.usage)) == (session, expected(agent, session))


def test_the_folders_count_every_call_once():
    items = list(otel_runtree.convert(RECORDINGS / "claude", RECORDINGS / "codex"))
    tops = [(agent, session) for agent, session in SESSIONS if not EXPECTED[agent][session].get("parent_thread_id")]
    assert {item.session_id: figures(item.usage) for item in items} == {top[1]: expected(*top) for top in tops}


def test_three_parallel_sub_agents_are_three_runs_with_their_own_totals():
    ((session, about),) = ((key, about) for key, about in EXPECTED["claude"].items() if about["subagents"])
    (item,) = otel_runtree.convert(file_of("claude", session))
    started = {turn.run_id for turn in item.conversation if turn.addressee}
    runs = [run for run in item.run_tree if run.id in started and run.parent_id == item.run_tree[0].id]
    assert len(runs) == 3
    assert sorted(figures(run.usage) for run in runs) == sorted(
        summed([counts]) for counts in about["subagents"].values()
    )


@pytest.mark.parametrize(("agent", "session"), SESSIONS)
def test_moves_while_a_session_grows_add_up_to_its_total(agent, session, tmp_path):
    """Every file is cut in the middle of a line at each move."""
    shutil.copytree(RECORDINGS / agent, tmp_path / agent, copy_function=shutil.copyfile)
    origin = EXPECTED[agent][session].get("forked_from_id")
    growing = {path: path.read_bytes() for path in tmp_path.rglob("*.jsonl") if not (origin and origin in path.name)}
    folder_variable, session_variable = VARIABLES[agent]
    variables = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), folder_variable: str(tmp_path / agent)}

    def task(*arguments):
        command = [sys.executable, "-m", "otel_runtree", "task", *arguments]
        return json.loads(subprocess.check_output(command, env=variables | {session_variable: session}))

    for third in range(4):
        for path, data in growing.items():
            path.write_bytes(data[: len(data) * third // 3])
        task("move", "work", f"stage {third}", "--json")
    totals, exported = task("show", "work", "--json")["totals"], task("export", "work")["usage"]
    assert (totals["tokens_in"], totals["tokens_out"], totals["cost"]) == expected(agent, session)[:3]
    assert (exported["input_tokens"], exported["output_tokens"], exported["cost_usd"]) == expected(agent, session)[:3]
