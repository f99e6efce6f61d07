"""Figures across runs, for all of them or for each tool, agent, model, version and so on."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from otel_runtree.analysis.groups import COST_PLACES, grouping
from otel_runtree.analysis.index import Index

_decode_durations = msgspec.json.Decoder(list[float | None]).decode


class ScoreFigures(Struct):
    count: int = 0
    mean: float | None = None
    bad: int = 0
    labels: dict[str, int] = {}


class Figures(Struct):
    """One group's figures. None is unknown, never zero."""

    name: str | None
    runs: int
    """How many items count towards the group."""
    count: int
    """The calls of a tool, agent or model. For any other group, its items."""
    failures: int
    error_rate: float
    cost_usd: float | None
    unpriced_calls: int
    """Model calls that `cost_usd` is known to lack."""
    input_tokens: int | None
    output_tokens: int | None
    median_ms: float | None
    p95_ms: float | None
    runs_with_signals: int = 0
    signals: dict[str, int] = {}
    """How many runs have each signal."""
    scores: dict[str, ScoreFigures] = {}
    labels: dict[str, dict[str, int]] = {}
    """By question, how often each answer was given."""


def figures(index: Index, by: str | None, condition: str) -> list[Figures]:
    """Days are in order. Tools start with the most failures, and other groups with the highest cost."""
    subqueries = grouping(index, by, condition)
    parameters = {"by": subqueries.by}
    groups = {}
    for name, runs, count, failures, cost, unpriced, tokens_in, tokens_out, durations in index.query(
        "SELECT name, count(*), sum(calls), sum(failures), sum(cost), sum(unpriced_calls), sum(input_tokens), "
        f"sum(output_tokens), group_concat(durations) FROM ({subqueries.totals}) {'GROUP BY name' if by else ''}",
        parameters,
    ):
        if runs:
            times = sorted([time for time in _decode_durations(f"[{durations or ''}]") if time is not None])
            # Rounding removes the error of adding and subtracting floats. Adding zero turns a -0.0 into 0.0.
            usage = cost and round(cost, COST_PLACES) + 0.0, max(unpriced, 0), tokens_in, tokens_out
            time_figures = percentile(times, 0.5), percentile(times, 0.95)
            groups[name] = Figures(name, runs, count, failures, failures / count, *usage, *time_figures)

    def rows(columns: str, table: str, keys: str) -> list[Any]:
        found = index.query(f"SELECT name, {columns} FROM ({table}) GROUP BY {keys}", parameters)
        return [(groups[name], *rest) for name, *rest in found if name in groups]

    for group, runs in rows("count(DISTINCT number)", subqueries.signals, "name"):
        group.runs_with_signals = runs
    for group, signal, runs in rows("signal, count(DISTINCT number)", subqueries.signals, "1, 2 ORDER BY 3 DESC"):
        group.signals[signal] = runs
    for group, score, count, mean, bad in rows("score, count(*), avg(value), sum(bad)", subqueries.scores, "1, 2"):
        group.scores[score] = ScoreFigures(count, mean, bad)
    for group, score, label, count in rows(
        "score, label, count(*)", subqueries.scores, "1, 2, 3 HAVING label NOT NULL"
    ):
        group.scores.setdefault(score, ScoreFigures()).labels[label] = count
    for group, question, value, count in rows(
        "question, value, count(*)", subqueries.labels, "1, 2, 3 ORDER BY 2, 4 DESC"
    ):
        group.labels.setdefault(question, {})[str(value)] = count
    if by == "day":
        return list(groups.values())
    return sorted(
        groups.values(), key=lambda group: (-group.failures * (by == "tool"), -(group.cost_usd or 0), -group.count)
    )


def percentile(ordered: Sequence[float], share: float) -> float | None:
    """Interpolated between the two nearest values, as NumPy and spreadsheets do."""
    if not ordered:
        return None
    position = share * (len(ordered) - 1)
    below, above = ordered[math.floor(position)], ordered[math.ceil(position)]
    return round(below + (above - below) * (position % 1), 3)
