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

from benchmarks.analysis import ITEMS, listing_seconds, write_items
from benchmarks.row import Row
from tests.viewer.served import Client

_PERIODS = 30


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        write_items(Path(scratch, "runs"), ITEMS)
        return measure_folder(f"{scratch}/runs", f"{scratch}/cache")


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
