"""The index of a large folder: the first reading beside only parsing it, and later commands beside only listing it.

Each figure is of a fresh process, with Python's start, its imports and its workers. The short ones are medians.
"""

import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.row import Row
from otel_runtree.model.item import Item
from tests.analysis.large_runs import with_many_agents
from tests.analysis.made_items import write

ITEMS = int(os.environ.get("BENCHMARK_ITEMS", 100_000))
_ORIGINALS = 1000
_ROUNDS = 5
_TRACES_PER_SESSION = 5
_AGENTS = 10_000
_ID = re.compile(rb"(?<![0-9a-f])(?:[0-9a-f]{32}|[0-9a-f]{16}|[0-9a-f]{12})(?![0-9a-f])")

_PARSE = """
import json, os, sys
for entry in os.scandir(sys.argv[1]):
    with open(entry.path, "rb") as file:
        json.loads(file.read())
"""
_SCAN = "import os, sys\nfor entry in os.scandir(sys.argv[1]): entry.stat()"
_INDEX = "import sys\nfrom otel_runtree.analysis.index import Index\nindex = Index(sys.argv[1:])\nindex.update()\n"


class Spent(NamedTuple):
    cpu: float
    wall: float
    megabytes: float


def write_items(folder: Path, count: int) -> None:
    """Copies of the demo's runs, each with ids of its own."""
    with tempfile.TemporaryDirectory() as made:
        run_python("-m", "otel_runtree", "demo", made, "--runs", str(min(count, _ORIGINALS)))
        originals = [(path.stem.encode(), path.read_bytes()) for path in sorted(Path(made).iterdir())]
    folder.mkdir(exist_ok=True)
    dice = random.Random(0)
    templates = [(item_id, _ID.split(text), _ID.findall(text)) for item_id, text in originals]
    for number in range(count):
        item_id, pieces, ids = templates[number % len(templates)]
        fresh = {old: dice.randbytes(len(old) // 2).hex().encode() for old in dict.fromkeys(ids)}
        text = b"".join(piece + fresh[old] for piece, old in zip(pieces, ids, strict=False)) + pieces[-1]
        (folder / f"{fresh[item_id].decode()}.json").write_bytes(text)


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        write_items(Path(scratch, "runs"), ITEMS)
        rows = measure_folder(f"{scratch}/runs", f"{scratch}/cache")
        shutil.rmtree(f"{scratch}/runs")
        return [*rows, *measure_sessions(Path(scratch)), measure_export(Path(scratch))]


def measure_folder(folder: str, cache: str) -> list[Row]:
    def command(*arguments: str) -> Spent:
        return median_of(
            lambda: run_python("-m", "otel_runtree", arguments[0], folder, *arguments[1:], XDG_CACHE_HOME=cache)
        )

    def stats_after_a_change() -> Spent:
        next(Path(folder).iterdir()).touch()
        return run_python("-m", "otel_runtree", "stats", folder, XDG_CACHE_HOME=cache)

    # An installed package has its bytecode, and the files are in the system's cache for us and the peer alike.
    run_python("-m", "otel_runtree", "--help")
    parse = min(run_python("-c", _PARSE, folder) for _ in range(2))
    first = run_python("-c", _INDEX, folder, XDG_CACHE_HOME=cache)
    scan = listing_seconds(folder)
    later = {"`stats`": command("stats")}
    later["`stats` after one file changed"] = median_of(stats_after_a_change)
    later["`stats --where`"] = command("stats", "--where", "signal('repeated_call') AND cost > 0.001")
    page = "index.query('SELECT id, task FROM items WHERE ' + index.search(['timed', 'c0f']) + ' LIMIT 100')"
    later["Opening the index, and a search"] = median_of(
        lambda: run_python("-c", _INDEX + page, folder, XDG_CACHE_HOME=cache)
    )
    slower = {"`stats --compare`": command("stats", "--compare", "1.0", "1.1"), "`select -n 30`": command("select")}
    peak = max(spent.megabytes for spent in (first, *later.values(), *slower.values()))
    peer = "`json.loads` of each file"
    return [
        Row(f"First index of {ITEMS:,} items, wall time", first.wall, parse.wall, "s", peer, "at most 3x"),
        Row("The same, CPU", first.cpu, parse.cpu, "s", peer, ""),
        *(Row(f"{name}, CPU", cost.cpu, scan, "s", "listing the folder", "1 s more") for name, cost in later.items()),
        *(Row(f"{name}, CPU", cost.cpu, scan, "s", "listing the folder", "") for name, cost in slower.items()),
        Row("Highest peak memory of any process", peak, 200, "MB", "the limit", "at most 1x"),
    ]


def measure_sessions(scratch: Path) -> list[Row]:
    """A tenth of the items, in sessions of five. Both commands print one table of tools."""
    folder, count = scratch / "sessions", ITEMS // 10
    write_items(folder, count)
    for number, path in enumerate(sorted(folder.iterdir())):
        item = Item.from_json(path.read_bytes())
        item.session_id = f"session-{number // _TRACES_PER_SESSION}"
        path.write_bytes(item.to_json() + b"\n")

    def after_a_change(*flags: str) -> float:
        next(folder.iterdir()).touch()
        command = "-m", "otel_runtree", "stats", str(folder), "--by", "tool", *flags
        return run_python(*command, XDG_CACHE_HOME=f"{scratch}/cache-of-sessions").cpu

    (first, first_peer), *rounds = [(after_a_change("--by", "session"), after_a_change()) for _ in range(1 + _ROUNDS)]
    ours, peer = zip(*rounds, strict=True)
    return [
        Row(f"First `stats --by session` of {count:,} items, CPU", first, first_peer, "s", "plain `stats`", ""),
        Row.of_rounds("The same after one file changed, CPU", ours, peer, "s", "plain `stats`", "about 1x"),
    ]


def measure_export(scratch: Path) -> Row:
    def seconds(agents: int) -> float:
        folder = write(scratch / f"agents-{agents}", with_many_agents(agents))
        command = "-m", "otel_runtree", "export", folder, "--format", "openai-chat"
        return median_of(lambda: run_python(*command, XDG_CACHE_HOME=f"{scratch}/cache-of-export")).cpu

    measure = f"`export` of a run with {_AGENTS:,} agents, CPU"
    return Row(measure, seconds(_AGENTS), seconds(_AGENTS // 10), "s", "a tenth of the agents", "at most 10x")


def listing_seconds(folder: str) -> float:
    return median_of(lambda: run_python("-c", _SCAN, folder)).cpu


def median_of(run: Callable[[], Spent]) -> Spent:
    return sorted(run() for _ in range(_ROUNDS))[_ROUNDS // 2]


def run_python(*arguments: str, status: int = 0, **variables: str) -> Spent:
    started = time.monotonic()
    variables = os.environ | variables | {"PYTHONDONTWRITEBYTECODE": ""}
    process = subprocess.Popen([sys.executable, *arguments], env=variables, stdout=subprocess.DEVNULL)
    _, ending, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(ending)
    if process.returncode != status:
        raise subprocess.CalledProcessError(process.returncode, arguments)
    return Spent(usage.ru_utime + usage.ru_stime, time.monotonic() - started, usage.ru_maxrss / 1024)
