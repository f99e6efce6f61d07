"""`diff` beside `stats --compare` on the same runs, and how it grows. Each figure is the CPU time of a fresh process.

Every case differs between the sides, in its steps and mostly in its answer, which is the most work for `diff`.
"""

import os
import tempfile
from pathlib import Path

from benchmarks.analysis import run_python, write_items
from benchmarks.row import Row
from otel_runtree import Item

RUNS_A_SIDE = int(os.environ.get("BENCHMARK_CASES", 10_000))
_ROUNDS = 3
_GROWTH = 4
_SIDES = ("--compare", "old", "new")


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        usual, large = (_write_sides(Path(scratch, str(runs)), runs) for runs in (RUNS_A_SIDE, _GROWTH * RUNS_A_SIDE))

        def cpu(command: str, folder: str, *flags: str, cache: str = "kept") -> float:
            variables = {"XDG_CACHE_HOME": f"{scratch}/{cache}"}
            return run_python("-m", "otel_runtree", command, folder, *_SIDES, *flags, **variables).cpu

        first = [[cpu(name, usual, cache=f"{name}-{at}") for name in ("diff", "stats")] for at in range(_ROUNDS)]
        cpu("stats", usual)
        cpu("stats", large)
        rounds = [
            (cpu("diff", usual), cpu("diff", usual, "--json"), cpu("stats", usual), cpu("diff", large, "--json"))
            for _ in range(_ROUNDS)
        ]
    report, lines, stats, more_lines = zip(*rounds, strict=True)
    name, peer = f"`diff` of {RUNS_A_SIDE:,} runs a side", ("s", "`stats --compare`", "at most 3x")
    return [
        Row.of_rounds(f"{name}, with the first index", *zip(*first, strict=True), *peer),
        Row.of_rounds(f"{name}, indexed", report, stats, *peer),
        Row.of_rounds("The same with `--json`", lines, stats, *peer),
        Row.of_rounds(
            f"`--json` on {_GROWTH} times as many", more_lines, lines, "s", "the above", f"at most {_GROWTH}x"
        ),
    ]


def _write_sides(folder: Path, runs: int) -> str:
    """Each case gets two of the demo's runs, with the same question."""
    write_items(folder, 2 * runs)
    for number, path in enumerate(sorted(folder.iterdir())):
        item = Item.from_json(path.read_bytes())
        item.version, item.case_id = _SIDES[1 + number % 2], f"case-{number // 2}"
        next(turn for turn in item.conversation if turn.step_type == "user").text = f"Plan trip {number // 2}."
        path.write_bytes(item.to_json() + b"\n")
    return str(folder)
