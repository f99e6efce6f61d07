"""Sending at a steady rate, and the time until each item's file is there."""

import os
import statistics
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks.traffic import check
from integration.environments import wait_for


def paced(things: Iterable, a_second: float) -> Iterator:
    started = time.monotonic()
    for count, thing in enumerate(things):
        time.sleep(max(0, started + count / a_second - time.monotonic()))
        yield thing


def item_files(folder: Path) -> list[Path]:
    return [folder / name for name in os.listdir(folder) if not name.startswith(".")]  # noqa: PTH208


class Arrivals:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sent: dict[Path, float] = {}

    def sent(self, trace_id: str) -> None:
        self._sent[self._folder / f"{trace_id}.json"] = time.time()

    def percentile_99(self) -> float:
        """In milliseconds. A file's change time is that of its rename into place."""
        wait_for(lambda: all(file.exists() for file in self._sent), "the items")
        check((file.read_bytes() for file in self._sent), len(self._sent))
        delays = [file.stat().st_ctime - sent for file, sent in self._sent.items()]
        return statistics.quantiles(delays, n=100)[-1] * 1000
