"""The figures behind the overview's plots."""

from __future__ import annotations

import json
from bisect import bisect_right
from collections.abc import Sequence

from msgspec import Struct

from otel_runtree.analysis.index import Index
from otel_runtree.analysis.stats import percentile
from otel_runtree.viewer.label_figures import LabelFigures
from otel_runtree.viewer.queries import IN_LISTED

# A unary `+` keeps SQLite from using an index for `number`, with which it would look up every item for every name.
_CALL_TOTALS = (
    f"SELECT name, sum(calls), sum(failures) FROM call_totals WHERE kind = '{{}}' AND +number {IN_LISTED} GROUP BY name"
)
_SIGNALS = f"FROM signals WHERE name IS NOT :hidden AND +number {IN_LISTED}"
_GROUPS = {
    "tool": _CALL_TOTALS.format("tool"),
    "agent": _CALL_TOTALS.format("agent"),
    "version": "SELECT version, count(*), sum(status IS 'error') FROM copies "
    f"WHERE version != '' AND number {IN_LISTED} GROUP BY version",
    "signal": f"SELECT name, count(DISTINCT number), 0 {_SIGNALS} GROUP BY name",
}
_RUNS = (
    "SELECT number, started_at, status IS 'error', status IS 'success' AND failures > 0, coalesce(cost, 0), "
    f"duration * 1000, unpriced_calls FROM copies WHERE number {IN_LISTED}"
)
# Reading the runs in batches bounds the memory, and lets other requests use the index in between.
_RUNS_PER_QUERY = 10_000


class _Totals(Struct):
    runs: int = 0
    failed: int = 0
    recovered: int = 0
    cost: float = 0


class Overview(Struct):
    whole: _Totals
    periods: list[_Totals]
    flagged: int
    """How many runs have a signal."""
    unpriced: bool
    usage_duplicates: int
    """How many runs add no cost, because they only repeat the usage of another in the list."""
    median_ms: float | None
    p95_ms: float | None
    groups: dict[str, list[tuple[str, int, int]]]
    """For each tool, agent, version and signal: its name, how often it occurs, and how often it failed."""
    labels: LabelFigures | None = None


def overview_of(index: Index, numbers: Sequence[int], bounds: Sequence[str], hidden_signal: str | None) -> Overview:
    """The items with these numbers. The periods lie between the `bounds`, which are in the form of `started_at`."""
    whole, periods = _Totals(), [_Totals() for _ in bounds[1:]]
    times, unpriced, ordered = [], False, sorted(numbers)
    originals = index.usage_originals()
    listed = set(ordered if originals else ())
    duplicates = {number for number, original in originals.items() if number in listed and original in listed}
    for start in range(0, len(ordered), _RUNS_PER_QUERY):
        rows = index.query(_RUNS, {"listed": json.dumps(ordered[start : start + _RUNS_PER_QUERY])})
        for number, started_at, failed, recovered, cost, _, _ in rows:
            period = bisect_right(bounds, started_at or "") - 1
            for total in (whole, periods[period]) if 0 <= period < len(periods) else (whole,):
                total.runs += 1
                total.failed += failed
                total.recovered += recovered
                total.cost += 0 if number in duplicates else cost
        times += [time for *_, time, _ in rows if time is not None]
        unpriced = unpriced or any(calls and number not in duplicates for number, *_, calls in rows)
    times.sort()
    values = {"listed": json.dumps(ordered), "hidden": hidden_signal}
    [[flagged]] = index.query(f"SELECT count(DISTINCT number) {_SIGNALS}", values)
    groups = {by: index.query(sql, values) for by, sql in _GROUPS.items()}
    median_ms, p95_ms = percentile(times, 0.5), percentile(times, 0.95)
    return Overview(whole, periods, flagged, unpriced, len(duplicates), median_ms, p95_ms, groups)
