"""Two sets of runs side by side: what changed by more than chance, worst first."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, Literal, NamedTuple, TypeAlias

from msgspec import Struct

from otel_runtree.analysis import intervals
from otel_runtree.analysis.groups import COST_PLACES, grouping
from otel_runtree.analysis.index import Index
from otel_runtree.analysis.intervals import Counts, Estimate, Sums
from otel_runtree.labels.current import mode_history
from otel_runtree.model.modes import YES
from otel_runtree.pipeline.signals.scores import label_is_bad, more_is_worse

Measure: TypeAlias = Literal["error_rate", "signal", "bad_score", "label", "score", "cost", "tokens", "time"]
Verdict: TypeAlias = Literal["worse", "changed", "better", "unclear"]

RELATIVE: tuple[Measure, ...] = ("cost", "tokens", "time")
# With fewer runs than this on a side, the variance is too uncertain for a test.
_MIN_RUNS = 5
# With many runs even a tiny change is significant, so it is reported only if it is at least this share of the figure.
_MIN_RELATIVE_CHANGE, _MIN_SCORE_CHANGE = 0.1, 0.02
# These weights rank all changes on one scale, on which one percentage point more of failures is 0.01. A signal is only
# a symptom of a failure, so it counts half. A doubling of cost or time weighs as much as 20 points. A doubling of
# tokens weighs a little less, because it mostly shows in the cost too.
_WEIGHTS: dict[Measure, float] = {"signal": 0.5, "cost": 0.2, "time": 0.2, "tokens": 0.15}
_VERDICTS: tuple[Verdict, ...] = ("worse", "changed", "better", "unclear")


class Change(Struct):
    by: str | None
    name: str | None
    """The tool, agent or other group. None with `by` for all the runs."""
    measure: Measure
    of: str | None
    """Which signal, score or label."""
    a: float
    b: float
    change: float
    """`b - a`. For cost, tokens and time, `b / a - 1`."""
    interval: tuple[float, float]
    p: float
    """Adjusted for the number of things that were compared."""
    runs: tuple[int, int]
    verdict: Verdict


class Comparison(Struct):
    runs: tuple[int, int]
    changes: list[Change]
    only_in_a: list[str]
    only_in_b: list[str]


class _Key(NamedTuple):
    by: str | None
    name: str | None
    measure: Measure
    of: str | None = None


def compare(index: Index, groupings: Sequence[str], a: str, b: str) -> Comparison:
    """Compare the runs that meet the condition `a` with those that meet `b`, in all and for each of the groupings."""
    before, after = (
        {key: sums for by in (None, *groupings) for key, sums in _samples(index, by, side)} for side in (a, b)
    )
    everything = _Key(None, None, "error_rate")
    runs = before[everything].runs if before else 0, after[everything].runs if after else 0
    only_in_a, only_in_b = (
        [f"{key.by} {key.name}" for key in ours if key.by and key.measure == "error_rate" and key not in theirs]
        for ours, theirs in ((before, after), (after, before))
    )
    found = []
    for key in before | after:
        samples = _sample(before, key), _sample(after, key)
        if estimate := _estimate(key, *samples):
            found.append((key, estimate, (samples[0].runs, samples[1].runs)))
    ranked, modes = [], {change.target for folder in index.folders for change in mode_history(folder)}
    for (key, estimate, sizes), p in zip(found, intervals.holm([estimate.p for _, estimate, _ in found]), strict=True):
        verdict = _verdict(key, estimate, p, modes)
        interval = estimate.low, estimate.high
        change = Change(*key, estimate.before, estimate.after, estimate.change, interval, p, sizes, verdict)
        size = estimate.p if verdict == "unclear" else -_severity(key, estimate)
        ranked.append(((_VERDICTS.index(verdict), size), change))
    return Comparison(runs, [change for _, change in sorted(ranked, key=lambda pair: pair[0])], only_in_a, only_in_b)


def _samples(index: Index, by: str | None, condition: str) -> Iterator[tuple[_Key, Counts | Sums]]:
    """The run is the unit of every sample, since the calls of one run are not independent."""
    subqueries = grouping(index, by, condition)

    def rows(sql: str) -> list[Any]:
        return index.query(sql, {"by": subqueries.by})

    counts = (
        "count(*), total(events), total(trials), total(events * events), total(trials * trials), total(events * trials)"
    )
    sums = ", ".join(f"count({measure}), total({measure}), total({measure} * {measure})" for measure in RELATIVE)
    per_run = (
        f"SELECT name, failures AS events, calls AS trials, round(cost, {COST_PLACES}) AS cost, "
        "log_of_mean(durations) AS time, "
        "1.0 * coalesce(input_tokens + output_tokens, input_tokens, output_tokens) AS tokens "
        f"FROM ({subqueries.totals})"
    )
    runs = {}
    # `LIMIT -1` limits nothing. It keeps SQLite from flattening the subquery and computing each value for every use.
    for name, *row in rows(f"SELECT name, {counts}, {sums} FROM ({per_run} LIMIT -1) GROUP BY name"):
        columns = iter(row)
        failures = Counts(*islice(columns, len(Counts._fields)))
        runs[name] = failures.runs
        yield _Key(by, name, "error_rate"), failures
        for measure in RELATIVE:
            yield _Key(by, name, measure), Sums(*islice(columns, len(Sums._fields)))
    for name, signal, events in rows(
        f"SELECT name, signal, count(DISTINCT number) FROM ({subqueries.signals}) GROUP BY 1, 2"
    ):
        # A bad score is compared as the score itself, among the runs that have one.
        if name in runs and signal != "bad_score":
            yield _Key(by, name, "signal", signal), Counts.of_runs(runs[name], min(events, runs[name]))
    scores = (
        f"SELECT name, score, avg(value) AS value, max(bad) AS bad FROM ({subqueries.scores}) GROUP BY 1, 2, number"
    )
    for name, score, scored, bad, *row in rows(
        f"SELECT name, score, count(*), sum(bad), count(value), total(value), total(value * value) FROM ({scores}) "
        "GROUP BY 1, 2"
    ):
        yield _Key(by, name, "score", score), (values := Sums(*row))
        # A score that is only ever a label has no mean, so its share of bad ones is compared.
        if not values.runs:
            yield _Key(by, name, "bad_score", score), Counts.of_runs(scored, bad)
    yield from _label_samples(rows, by, f"SELECT * FROM ({subqueries.labels}) WHERE turn_id IS NULL")


def _label_samples(
    rows: Callable[[str], list[Any]], by: str | None, answers: str
) -> Iterator[tuple[_Key, Counts | Sums]]:
    """Here the unit is what was labelled, since one label on a session is one observation however long that is."""
    numbers = f"({answers}) WHERE kind IN ('number', 'point')"
    means = f"SELECT name, question, avg(value) AS value FROM {numbers} GROUP BY 1, 2, given_on"
    for name, question, *row in rows(
        f"SELECT name, question, count(*), total(value), total(value * value) FROM ({means}) GROUP BY 1, 2"
    ):
        yield _Key(by, name, "score", question), Sums(*row)
    counted = f"count(DISTINCT given_on) FROM ({answers}) WHERE kind != 'number'"
    labelled = {
        (name, question): runs for name, question, runs in rows(f"SELECT name, question, {counted} GROUP BY 1, 2")
    }
    for (name, question), runs in labelled.items():
        yield _Key(by, name, "label", question), Counts.of_runs(runs, 0)
    for name, question, value, events in rows(f"SELECT name, question, value, {counted} GROUP BY 1, 2, 3"):
        yield _Key(by, name, "label", f"{question}={value}"), Counts.of_runs(labelled[name, question], events)


def _sample(samples: dict[_Key, Counts | Sums], key: _Key) -> Counts | Sums:
    """One side's sample. A signal or an answer that it never has counts as zero of the runs that could have it."""
    if key in samples:
        return samples[key]
    if key.measure == "signal":
        among = samples.get(_Key(key.by, key.name, "error_rate"))
    else:
        among = samples.get(key._replace(of=(key.of or "").partition("=")[0])) if key.measure == "label" else None
    return Counts.of_runs(among.runs if among else 0, 0)


def _estimate(key: _Key, before: Counts | Sums, after: Counts | Sums) -> Estimate | None:
    """None if there is nothing to compare."""
    if isinstance(before, Counts) and isinstance(after, Counts):
        is_comparable = before.runs and after.runs and (before.events or after.events)
        return intervals.rate_difference(before, after) if is_comparable else None
    if not (isinstance(before, Sums) and isinstance(after, Sums)) or min(before.runs, after.runs) < _MIN_RUNS:
        return None
    if not all(math.isfinite(value) for value in (*before, *after)):
        return None
    if key.measure == "score":
        return intervals.mean_difference(before, after)
    if key.measure == "time":
        return intervals.geometric_mean_ratio(before, after)
    return intervals.mean_ratio(before, after) if before.total > 0 and after.total > 0 else None


def _verdict(key: _Key, estimate: Estimate, p: float, modes: set[str | None]) -> Verdict:
    threshold = _MIN_SCORE_CHANGE if key.measure == "score" else _MIN_RELATIVE_CHANGE
    if p >= intervals.ERROR_RATE or abs(estimate.after - estimate.before) < threshold * abs(estimate.before):
        return "unclear"
    rise_is_bad: bool | None = True
    if key.measure == "score":
        rise_is_bad = more_is_worse(key.of or "")
    elif key.measure == "label":
        title, _, answer = (key.of or "").partition("=")
        # In the title of a judge's answers, the question's name is followed by a space and the judge.
        rise_is_bad = answer == YES if title.partition(" ")[0] in modes else label_is_bad(answer)
    return "changed" if rise_is_bad is None else "worse" if rise_is_bad == (estimate.change > 0) else "better"


def _severity(key: _Key, estimate: Estimate) -> float:
    """How large the change is at the least, by its confidence interval, so that a few runs cannot top the list."""
    smallest = min(estimate.low, estimate.high, key=abs)
    if key.measure in RELATIVE:
        smallest = math.log2(1 + smallest) if smallest > -1 else -math.inf
    elif key.measure == "score":
        smallest /= max(1, abs(estimate.before), abs(estimate.after))
    return abs(smallest) * _WEIGHTS.get(key.measure, 1)
