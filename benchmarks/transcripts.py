"""CPU to total 200 MB of transcripts beside ccusage, and of one task move in a long transcript beside an empty one."""

import json
import math
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.made_up_sessions import Author
from benchmarks.row import Row
from integration.environments import CACHE

CCUSAGE_VERSION = "20.0.24"
ROUNDS = 7

# The peer's work, done by the functions that a move uses: find, read, merge, price and sum each session.
_TOTAL_EACH_SESSION = """
import json, sys
from otel_runtree.prices import Prices
from otel_runtree.tasks.transcript import AGENTS, read_new_calls
agent, prices = AGENTS["claude-code"], Prices()
for session in sys.argv[1:]:
    main, found = agent.find_session(session), {}
    for path in (main, *agent.sub_agent_files(main, session)):
        read_new_calls(agent, path, None, found)
    calls = found.values()
    cost = sum(prices.cost(call.model, call.usage, provider=agent.provider, at_ns=call.at_ns) for call in calls)
    tokens = {"tokens_in": sum(call.input for call in calls), "tokens_out": sum(call.output for call in calls)}
    print(json.dumps(tokens | {"cost": cost}))
"""
# More than the peer does: each session's calls are also committed to the ledger.
_MOVE_IN_EACH_SESSION = """
import json, os, sys
from otel_runtree import tasks
for session in sys.argv[1:]:
    os.environ["CLAUDE_CODE_SESSION_ID"] = session
    print(json.dumps(tasks.move(session, "next").to_dict()))
"""


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as totalling, tempfile.TemporaryDirectory() as moving:
        return [*_totalling(Path(totalling)), _moving(Path(moving))]


def _totalling(home: Path) -> list[Row]:
    author = Author()
    sessions = [author.new_id() for _ in range(100)]
    files = {session: _empty_session(home, f"-srv-app{at % 10}", session) for at, session in enumerate(sessions)}
    _run([sys.executable, "-c", _MOVE_IN_EACH_SESSION, *sessions], home, OTEL_RUNTREE_STATE=str(home / "baselines"))
    for session, path in files.items():
        author.extend(path, session, 1_500_000)
        for agent in ("a" + author.new_id()[:8] for _ in range(2)):
            author.extend(path.with_suffix("") / "subagents" / f"agent-{agent}.jsonl", session, 245_000, agent)

    their_command = [_ccusage(), "claude", "session", "--json", "--offline", "--mode", "calculate"]
    totalling, moving, theirs = [], [], []
    for attempt in range(ROUNDS):
        seconds, printed = _run(their_command, home)
        theirs.append(seconds)
        totals = json.loads(printed)["totals"]
        state = shutil.copytree(home / "baselines", home / f"state-{attempt}")
        for program, ours in ((_TOTAL_EACH_SESSION, totalling), (_MOVE_IN_EACH_SESSION, moving)):
            seconds, printed = _run([sys.executable, "-c", program, *sessions], home, OTEL_RUNTREE_STATE=str(state))
            ours.append(seconds)
            rows = [json.loads(line) for line in printed.splitlines()]
            tokens = sum(row["tokens_in"] + row["tokens_out"] for row in rows)
            assert tokens == totals["totalTokens"] == author.totals.total()
            assert math.isclose(sum(row["cost"] for row in rows), totals["totalCost"])
    peer = f"ccusage {CCUSAGE_VERSION}"
    return [
        _row("Totalling usage and cost in 200 MB of transcripts", totalling, theirs, peer, "at most 2x"),
        _row("The same as 100 task moves, each committed to the ledger", moving, theirs, peer, "at most 2x"),
    ]


def _moving(home: Path) -> Row:
    author = Author()
    long = _empty_session(home, "-srv-app", "long")
    _empty_session(home, "-srv-app", "empty")
    author.extend(long, "long", 50_000_000)

    def move(session: str) -> tuple[float, int | None]:
        command = [sys.executable, "-m", "otel_runtree", "task", "move", session, "next", "--json"]
        seconds, printed = _run(command, home, CLAUDE_CODE_SESSION_ID=session)
        return seconds, json.loads(printed)["tokens_out"]

    move("long"), move("empty")
    in_long, in_empty = [], []
    for _ in range(ROUNDS):
        author.totals.clear()
        author.extend(long, "long", 200_000)
        seconds, tokens_out = move("long")
        assert tokens_out == author.totals["output_tokens"]
        in_long.append(seconds)
        in_empty.append(move("empty")[0])
    what = "A task move in a 50 MB transcript that grew by 200 kB"
    return _row(what, in_long, in_empty, "a move in an empty transcript", "at most 3x")


def _row(what: str, ours: list[float], theirs: list[float], peer: str, target: str) -> Row:
    return Row(what, statistics.median(ours), statistics.median(theirs), "s of CPU", peer, target)


def _empty_session(home: Path, project: str, session: str) -> Path:
    path = home / ".claude" / "projects" / project / f"{session}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    return path


def _run(command: list, home: Path, **variables: str) -> tuple[float, str]:
    """CPU seconds and output. The command sees nothing of the user's own sessions."""
    variables |= {"HOME": str(home), "CLAUDE_CONFIG_DIR": str(home / ".claude"), "PATH": os.environ["PATH"]}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    printed = subprocess.run(command, env=variables, check=True, stdout=subprocess.PIPE, text=True).stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, printed


def _ccusage() -> Path:
    """Its native binary, so that starting Node is not held against it."""
    folder = CACHE / f"ccusage-{CCUSAGE_VERSION}"
    if not (folder / "node_modules" / "@ccusage").exists():
        subprocess.run(["npm", "install", "--silent", "--prefix", folder, f"ccusage@{CCUSAGE_VERSION}"], check=True)
    binary = next(folder.glob("node_modules/@ccusage/*/bin/ccusage"))
    binary.chmod(0o755)
    return binary


if __name__ == "__main__":
    print(*measure(), sep="\n")
