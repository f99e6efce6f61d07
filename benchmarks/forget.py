"""Forgetting one user in a large folder that has been indexed, beside the first indexing of that folder."""

import json
import tempfile
from pathlib import Path

from benchmarks.analysis import ITEMS, run_python, write_items
from benchmarks.row import Row

_USERS, _RUNS_OF_A_USER = 3, 50
_INDEX = "import sys\nfrom otel_runtree.analysis.index import Index\nIndex(sys.argv[1:]).update()"


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        write_items(runs := Path(scratch, "runs"), ITEMS)
        # The files' names are random, so each user's runs are spread over the whole index.
        for number, file in enumerate(sorted(runs.iterdir())[:: ITEMS // (_USERS * _RUNS_OF_A_USER)]):
            owner = f"leaver-{number % _USERS}"
            item = json.loads(file.read_bytes()) | {"user_id": owner, "session_id": f"{owner}-{number // 12}"}
            file.write_text(json.dumps(item, separators=(",", ":")) + "\n")
        folders = {"XDG_CACHE_HOME": f"{scratch}/cache", "XDG_STATE_HOME": f"{scratch}/state"}
        run_python("-m", "otel_runtree", "forget", "--help", **folders)
        first = run_python("-c", _INDEX, str(runs), **folders)
        spent = sorted(
            (
                run_python("-m", "otel_runtree", "forget", str(runs), "--user", f"leaver-{number}", "--yes", **folders)
                for number in range(_USERS)
            ),
            key=lambda one: one.wall,
        )[_USERS // 2]
    name = f"`forget` of one user among {ITEMS:,} indexed runs"
    return [
        Row(f"{name}, wall time", spent.wall, first.wall, "s", "the first index", "under 0.25x"),
        Row("The same, CPU", spent.cpu, first.cpu, "s", "the first index", "under 0.25x"),
    ]
