"""The index of a large folder: the first reading beside only parsing it, and later commands beside only listing it.

Each figure is of a fresh process, with Python's start, its imports and its workers. The short ones are medians.
"""

import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.row import Row

ITEMS = int(os.environ.get("BENCHMARK_ITEMS", 100_000))
_ORIGINALS = 1000
_ROUNDS = 5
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
        return measure_folder(f"{scratch}/runs", f"{scratch}/cache")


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


def listing_seconds(folder: str) -> float:
    return median_of(lambda: run_python("-c", _SCAN, folder)).cpu


def median_of(run: Callable[[], Spent]) -> Spent:
    return sorted(run() for _ in range(_ROUNDS))[_ROUNDS // 2]


def run_python(*arguments: str, **variables: str) -> Spent:
    started = time.monotonic()
    variables = os.environ | variables | {"PYTHONDONTWRITEBYTECODE": ""}
    process = subprocess.Popen([sys.executable, *arguments], env=variables, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, arguments)
    return Spent(usage.ru_utime + usage.ru_stime, time.monotonic() - started, usage.ru_maxrss / 1024)
