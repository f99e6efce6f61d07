"""What became of each case between two sides, and the summary of them all."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct

from otel_runtree.analysis import intervals
from otel_runtree.analysis.diff.alignment import Row, first_difference
from otel_runtree.analysis.diff.attempts import Attempt, Side, attempts_of
from otel_runtree.analysis.diff.outcomes import OUTCOMES, Outcome, Verdict, decide
from otel_runtree.analysis.diff.pairing import Pair, PairedBy, paired
from otel_runtree.analysis.diff.verdicts import SOURCES, Evidence, Source, Verdicts

Measure: TypeAlias = Literal["calls", "tokens", "cost", "seconds"]
MEASURES: tuple[Measure, ...] = ("calls", "tokens", "cost", "seconds")

# With fewer pairs than this, the variance is too uncertain for an interval.
_MIN_PAIRS = 5


class Played(NamedTuple):
    """A case on one side."""

    attempts: list[Attempt]
    shown: Attempt
    """The repeat that stands for the others: the latest that has their verdict."""
    verdict: Verdict
    means: dict[Measure, float | None]
    """Over the repeats. A figure is None if it is not known for each."""


class CaseChange(NamedTuple):
    case: str
    paired_by: PairedBy | None
    outcome: Outcome
    a: Played | None
    b: Played | None
    first_difference: Row | None

    @property
    def sides(self) -> list[Played]:
        return [played for played in (self.a, self.b) if played]

    @property
    def source(self) -> Source | None:
        """What the outcome rests on, which is the less trusted of the two sides' sources."""
        sources = [played.verdict.source for played in self.sides if played.verdict.source]
        return max(sources, key=SOURCES.index) if self.outcome in ("broken", "fixed", "same") else None

    @property
    def is_flaky(self) -> bool:
        return any(played.verdict.is_flaky for played in self.sides)


def diff(a: Side, b: Side, verdicts: Verdicts) -> list[CaseChange]:
    """The broken cases come first. Within an outcome, those that are flaky or whose steps differ do."""

    def change(pair: Pair) -> CaseChange:
        sides = (a.index, pair.a), (b.index, pair.b)
        return _change(pair, *([verdicts.of(index, attempt) for attempt in attempts] for index, attempts in sides))

    def order(change: CaseChange) -> tuple[int, bool, bool]:
        return OUTCOMES.index(change.outcome), not change.is_flaky, change.first_difference is None

    return sorted(map(change, paired(attempts_of(a), attempts_of(b))), key=order)


def _change(pair: Pair, evidence_a: list[Evidence], evidence_b: list[Evidence]) -> CaseChange:
    first, *others = [*pair.a, *pair.b]
    differences = [first_difference(first.steps, other.steps) for other in others]
    are_identical = bool(first.steps) and not first.is_withheld and not any(differences)
    outcome, before, after = decide(evidence_a, evidence_b, are_identical=are_identical)
    a, b = _played(pair.a, before), _played(pair.b, after)
    difference = None
    if a and b and any(differences):
        difference = differences[0] if len(others) == 1 else first_difference(a.shown.steps, b.shown.steps)
    return CaseChange(pair.case, pair.paired_by, outcome, a, b, difference)


def _played(attempts: list[Attempt], verdict: Verdict) -> Played | None:
    if not attempts:
        return None
    passed = verdict.passed
    shown = [attempt for attempt, own in zip(attempts, verdict.repeats, strict=True) if own == passed][-1]
    traces = [trace for attempt in attempts for trace in attempt.traces]
    means: dict[Measure, float | None] = {"calls": sum(len(attempt.calls) for attempt in attempts) / len(attempts)}
    for measure in MEASURES[1:]:
        values = [getattr(trace, measure) for trace in traces]
        means[measure] = None if None in values else sum(values) / len(attempts)
    return Played(attempts, shown, verdict, means)


class PairedChange(Struct):
    """The means of a measure over the pairs that have it on both sides."""

    pairs: int
    a: float
    b: float
    change: float | None
    """`b - a` for the pass rate, and otherwise `b / a - 1`, which is None if `a` is zero."""
    interval: tuple[float, float] | None


class ChoiceCounts(Struct):
    """Each case counts once, by what most people chose."""

    a_better: int
    b_better: int
    equal: int
    sign_test_p: float


class Summary(Struct):
    pairs: int
    outcomes: dict[Outcome, int]
    flaky: int
    parted: int
    """The pairs whose steps differ."""
    sources: dict[Source, int]
    mcnemar_p: float
    measures: dict[str, PairedChange]
    choices: ChoiceCounts | None = None


def summarise(changes: Sequence[CaseChange]) -> Summary:
    pairs = [(change.a, change.b) for change in changes if change.a and change.b]
    outcomes, sources = Counter(change.outcome for change in changes), Counter(change.source for change in changes)
    measures: dict[str, PairedChange] = {}
    if decided := [_both(change, lambda played: bool(played.verdict.passed)) for change in changes if change.source]:
        rate = intervals.paired_rate_difference(decided)
        measures["pass_rate"] = PairedChange(len(decided), rate.before, rate.after, rate.change, (rate.low, rate.high))
    for measure in MEASURES:
        values = ((a.means[measure], b.means[measure]) for a, b in pairs)
        known = [(a, b) for a, b in values if a is not None and b is not None]
        # A measure that is zero everywhere was not recorded, as cost is not without spans for the model calls.
        if any(map(any, known)):
            measures[measure] = _relative_change(known)
    return Summary(
        pairs=len(pairs),
        outcomes={outcome: outcomes[outcome] for outcome in OUTCOMES},
        flaky=sum(change.is_flaky for change in changes),
        parted=sum(change.first_difference is not None for change in changes),
        sources={source: sources[source] for source in SOURCES if sources[source]},
        mcnemar_p=intervals.mcnemar(outcomes["broken"], outcomes["fixed"]),
        measures=measures,
    )


def _both(change: CaseChange, value: Callable[[Played], bool]) -> tuple[bool, bool]:
    a, b = map(value, change.sides)
    return a, b


def _relative_change(pairs: Sequence[tuple[float, float]]) -> PairedChange:
    a, b = (fmean(side) for side in zip(*pairs, strict=True))
    has_interval = len(pairs) >= _MIN_PAIRS and a > 0 and b > 0
    interval = intervals.paired_ratio_interval(pairs) if has_interval else None
    return PairedChange(len(pairs), a, b, b / a - 1 if a else None, interval)
