"""The viewer's server on a large folder that is already indexed, beside only listing that folder.

Each figure is the server's CPU time for the requests that the page makes. The first includes Python's start.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import psutil

from benchmarks.analysis import ITEMS, Spent, listing_seconds, median_of, run_python, write_items
from benchmarks.row import Row
from otel_runtree.viewer.page import MAX_SAVED_BYTES
from tests.viewer.served import Client

_PERIODS = 30
# A smaller BENCHMARK_ITEMS gives a page that is saved, so the refusal is measured only this many times past the limit.
_FAR_TOO_LARGE = 1.5


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        write_items(Path(scratch, "runs"), ITEMS)
        rows = measure_folder(f"{scratch}/runs", f"{scratch}/cache")
        return [*rows, *measure_saving(f"{scratch}/runs", f"{scratch}/cache", Path(scratch, "page.html"))]


def measure_folder(folder: str, cache: str) -> list[Row]:
    with _viewer(folder, cache) as (server, _):
        peak_while_indexing = _peak_megabytes(server)
    scan = listing_seconds(folder)
    with _viewer(folder, cache) as (server, get):
        times = [0.0]

        def row(measure: str, goal: str = "about 1 s more") -> Row:
            times.append(sum(server.cpu_times()[:2]))
            return Row(f"`view`: {measure}, CPU", times[-1] - times[-2], scan, "s", "listing the folder", goal)

        page = get("list")
        get("run", id=page["runs"][0]["id"])
        rows = [row(f"start, scan, first page and first run of {page['all']:,}")]
        assert get("list", q="hotel")["total"] > page["all"] / 2
        rows.append(row("search for a word that most runs have"))
        assert get("list", q=page["runs"][-1]["id"][4:20])["total"] == 1
        rows.append(row("search for part of an id"))
        step = (page["last"] - page["first"]) / _PERIODS
        get("overview", edges=",".join(f"{page['first'] + step * at:.0f}" for at in range(_PERIODS + 2)))
        rows.append(row("overview", goal=""))
        peak = max(peak_while_indexing, _peak_megabytes(server))
    return [*rows, Row("`view`: peak memory, the first indexing included", peak, 200, "MB", "the limit", "at most 1x")]


def measure_saving(folder: str, cache: str, page: Path) -> list[Row]:
    """A page of a tenth of the runs, and the refusal of a page of all, beside `stats` on the same indexed folder."""

    def command(*arguments: str, status: int = 0) -> Spent:
        return run_python("-m", "otel_runtree", *arguments, status=status, XDG_CACHE_HOME=cache, XDG_STATE_HOME=cache)

    stats = median_of(lambda: command("stats", folder))
    saving = command("view", folder, "--where", "number % 10 = 0", "--out", str(page))
    size = page.stat().st_size
    measure = f"`view --out`: a page of {ITEMS // 10:,} runs and {size / 1e6:,.0f} MB, peak memory"
    rows = [Row(measure, saving.megabytes, stats.megabytes, "MB", "`stats`", "about 1x")]
    if size * 10 > _FAR_TOO_LARGE * MAX_SAVED_BYTES:
        refusal = median_of(lambda: command("view", folder, "--out", str(page), status=1))
        rows.append(
            Row(f"`view --out`: refusing {ITEMS:,} runs, CPU", refusal.cpu, stats.cpu, "s", "`stats`", "about 1x")
        )
    return rows


@contextmanager
def _viewer(folder: str, cache: str) -> Iterator[tuple[psutil.Process, Callable[..., Any]]]:
    """A server that has read the folder once, and a function that asks it."""
    command = [sys.executable, "-m", "otel_runtree", "view", folder]
    variables = os.environ | {"XDG_CACHE_HOME": cache, "XDG_STATE_HOME": cache}
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as server:
        try:
            client = Client(server.stdout.readline().split()[-1])

            def get(route: str, **fields: str) -> Any:
                return client.ask(f"{route}?{urlencode(fields)}").json()

            while get("state")["reading"]:
                time.sleep(0.7)  # The page polls at this pace.
            yield psutil.Process(server.pid), get
        finally:
            server.terminate()


def _peak_megabytes(process: psutil.Process) -> float:
    return int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
