"""The figures behind the overview's plots."""

from __future__ import annotations

import json
from bisect import bisect_right
from collections.abc import Sequence

from msgspec import Struct

from otel_runtree.analysis.index import Index
from otel_runtree.analysis.stats import percentile
from otel_runtree.viewer.queries import IN_LISTED

# The plus sign makes SQLite read the table once, instead of looking up every listed item for every name.
_PARTS = f"SELECT name, sum(calls), sum(failures) FROM parts WHERE kind = '{{}}' AND +number {IN_LISTED} GROUP BY name"
_SIGNALS = f"FROM signals WHERE name IS NOT :hidden AND +number {IN_LISTED}"
_GROUPS = {
    "tool": _PARTS.format("tool"),
    "agent": _PARTS.format("agent"),
    "version": "SELECT version, count(*), sum(status IS 'error') FROM copies "
    f"WHERE version != '' AND number {IN_LISTED} GROUP BY version",
    "signal": f"SELECT name, count(DISTINCT number), 0 {_SIGNALS} GROUP BY name",
}
_RUNS = (
    "SELECT started_at, status IS 'error', status IS 'success' AND failures > 0, coalesce(cost, 0), duration * 1000, "
    f"unpriced_calls FROM copies WHERE number {IN_LISTED}"
)
# Only so many rows are in memory at once, and other requests get their turn in between.
_RUNS_AT_ONCE = 10_000


class _Sum(Struct):
    runs: int = 0
    failed: int = 0
    recovered: int = 0
    cost: float = 0


class Overview(Struct):
    whole: _Sum
    periods: list[_Sum]
    flagged: int
    """How many runs have a signal."""
    unpriced: bool
    median_ms: float | None
    p95_ms: float | None
    groups: dict[str, list[tuple[str, int, int]]]
    """For each tool, agent, version and signal: its name, how often it occurs, and how often it failed."""


def overview_of(index: Index, numbers: Sequence[int], bounds: Sequence[str], hidden_signal: str | None) -> Overview:
    """The items with these numbers. The periods lie between the `bounds`, which are in the form of `started_at`."""
    whole, periods = _Sum(), [_Sum() for _ in bounds[1:]]
    times, unpriced, ordered = [], False, sorted(numbers)
    for start in range(0, len(ordered), _RUNS_AT_ONCE):
        rows = index.query(_RUNS, {"listed": json.dumps(ordered[start : start + _RUNS_AT_ONCE])})
        for started_at, failed, recovered, cost, _, _ in rows:
            at = bisect_right(bounds, started_at or "") - 1
            for total in (whole, periods[at]) if 0 <= at < len(periods) else (whole,):
                total.runs += 1
                total.failed += failed
                total.recovered += recovered
                total.cost += cost
        times += [time for *_, time, _ in rows if time is not None]
        unpriced = unpriced or any(unpriced_calls for *_, unpriced_calls in rows)
    times.sort()
    values = {"listed": json.dumps(ordered), "hidden": hidden_signal}
    [[flagged]] = index.query(f"SELECT count(DISTINCT number) {_SIGNALS}", values)
    groups = {by: index.query(sql, values) for by, sql in _GROUPS.items()}
    return Overview(whole, periods, flagged, unpriced, percentile(times, 0.5), percentile(times, 0.95), groups)
