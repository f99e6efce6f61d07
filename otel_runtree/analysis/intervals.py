"""Confidence intervals and p-values for a change between two samples, and for a rate that a judge has measured."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, pvariance
from typing import NamedTuple

ERROR_RATE = 0.05
# A float cannot hold e to a much higher power.
_MAX_LOG = 700
# A sample in which the judge happens to make no error would give an interval of no width. The variance is therefore at
# least that of this many errors, which makes the interval reach about 3/n, as the rule of three does.
_FEWEST_ERRORS = 2.4
_Z = NormalDist().inv_cdf(1 - ERROR_RATE / 2)


class Estimate(NamedTuple):
    before: float
    after: float
    change: float
    low: float
    high: float
    p: float


class Counts(NamedTuple):
    """Events among trials, such as failures among calls, summed over runs.

    The sums of squares and products show how much the events cluster in a few runs.
    """

    runs: int
    events: float
    trials: float
    events_squared: float
    trials_squared: float
    products: float

    @classmethod
    def of_runs(cls, runs: int, events: int) -> Counts:
        return cls(runs, events, runs, events, runs, events)

    @property
    def rate(self) -> float:
        return self.events / self.trials

    @property
    def effective_trials(self) -> float:
        """The effective sample size, which is the number of trials divided by the design effect.

        The calls of one run tend to fail together, so fifty failures in one run are less evidence than one in each of
        fifty runs.
        """
        rate = self.rate
        spread = self.events_squared - 2 * rate * self.products + rate**2 * self.trials_squared
        if not 0 < rate < 1:
            return self.trials**2 / self.trials_squared
        return self.trials / max(1, spread / (self.trials * rate * (1 - rate)))


class Sums(NamedTuple):
    runs: int
    total: float
    squares: float

    @property
    def mean(self) -> float:
        return self.total / self.runs

    @property
    def variance(self) -> float:
        return max(0, self.squares - self.total * self.mean) / (self.runs - 1)


def rate_difference(before: Counts, after: Counts) -> Estimate:
    """Newcombe's interval from two Wilson intervals, and Fisher's exact test."""
    a, b, m, n = before.rate, after.rate, before.effective_trials, after.effective_trials
    (a_low, a_high), (b_low, b_high) = wilson(a, m), wilson(b, n)
    low, high = b - a - math.hypot(b - b_low, a_high - a), b - a + math.hypot(b_high - b, a - a_low)
    return Estimate(a, b, b - a, low, high, _fisher(round(a * m), round(m), round(b * n), round(n)))


def mean_difference(before: Sums, after: Sums) -> Estimate:
    change = after.mean - before.mean
    margin, p = _t_test(change, before.variance, before.runs, after.variance, after.runs)
    return Estimate(before.mean, after.mean, change, change - margin, change + margin, p)


def mean_ratio(before: Sums, after: Sums) -> Estimate:
    """The relative change of a positive mean, by the delta method on its logarithm."""
    change = math.log(after.mean / before.mean)
    margin, p = _t_test(
        change, before.variance / before.mean**2, before.runs, after.variance / after.mean**2, after.runs
    )
    low, high = math.expm1(change - margin), math.expm1(change + margin)
    return Estimate(before.mean, after.mean, math.expm1(change), low, high, p)


def geometric_mean_ratio(before: Sums, after: Sums) -> Estimate:
    """The relative change, from sums of logarithms. One stalled run cannot hide or fake a change in it."""
    logs = mean_difference(before, after)
    change, low, high = (math.expm1(min(log, _MAX_LOG)) for log in (logs.change, logs.low, logs.high))
    return Estimate(math.exp(logs.before), math.exp(logs.after), change, low, high, logs.p)


def mcnemar(broken: int, fixed: int) -> float:
    """The exact two-sided p-value for the pairs that changed one way and the other. It is also the sign test."""
    changed = broken + fixed
    terms = (_log_choose(changed, count) - changed * math.log(2) for count in range(min(broken, fixed) + 1))
    return min(1.0, 2 * math.fsum(map(math.exp, terms)))


def paired_rate_difference(pairs: Sequence[tuple[bool, bool]]) -> Estimate:
    """Agresti and Min's interval (2005), which adds half a pair to each of the four outcomes, and McNemar's test."""
    lost, gained = pairs.count((True, False)), pairs.count((False, True))
    before, after = (fmean(side) for side in zip(*pairs, strict=True))
    size = len(pairs) + 2
    centre = (gained - lost) / size
    margin = _Z * math.sqrt(((gained + lost + 1) / size - centre**2) / size)
    low, high = max(centre - margin, -1), min(centre + margin, 1)
    return Estimate(before, after, (gained - lost) / len(pairs), low, high, mcnemar(lost, gained))


def paired_ratio_interval(pairs: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """The interval for the relative change of a positive mean, by the delta method on its logarithm."""
    before, after = (fmean(side) for side in zip(*pairs, strict=True))
    degrees = len(pairs) - 1
    variance = math.fsum((b / after - a / before) ** 2 for a, b in pairs) / degrees
    change, margin = math.log(after / before), _t_quantile(degrees) * math.sqrt(variance / len(pairs))
    return math.expm1(change - margin), math.expm1(min(change + margin, _MAX_LOG))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's correction, which raises the p-values so that the chance of any false finding is only the error rate."""
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, position in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[position] = highest = min(1.0, max(highest, p_values[position] * (len(p_values) - rank)))
    return adjusted


def prediction_powered_rate(
    sample: Sequence[tuple[bool, bool]], positives: int, others: int
) -> tuple[float, float, float]:
    """A rate and its interval by PPI++ (Angelopoulos, Duchi and Zrnic, 2023). The rate is that of `ppi_py`.

    `sample` has a person's answer and the judge's on each of some random runs. The judge said yes on `positives` of
    the `others`. The judge's rate on those is corrected by its mean error in the sample. Its weight is that which makes
    the interval narrowest, so a useless judge leaves the rate of people's labels alone.
    """
    size, total = len(sample), len(sample) + others
    true_rate, judged_rate = (fmean(answers) for answers in zip(*sample, strict=True))
    covariance = fmean([is_true and said for is_true, said in sample]) - true_rate * judged_rate
    pooled_rate = (judged_rate * size + positives) / total
    pooled_variance = pooled_rate * (1 - pooled_rate) * total / (total - 1)
    weight = min(max(covariance * others / total / pooled_variance, 0), 1) if pooled_variance else 0
    rate_of_others = positives / others if others else 0
    errors = [is_true - weight * said for is_true, said in sample]
    rate = fmean(errors) + weight * rate_of_others
    # Unlike `ppi_py`, this allows for a small sample, from which both the rate and the weight were estimated.
    # That widens the interval by 8% at 30 labels, and by 2% at 100.
    degrees = size - 2
    variance = max(pvariance(errors), _FEWEST_ERRORS / size) / degrees
    variance += weight**2 * rate_of_others * (1 - rate_of_others) / (others or 1)
    margin = _t_quantile(degrees) * math.sqrt(variance)
    return min(max(rate, 0), 1), max(rate - margin, 0), min(rate + margin, 1)


def wilson(rate: float, trials: float) -> tuple[float, float]:
    centre = rate + _Z**2 / (2 * trials)
    margin = _Z * math.sqrt(rate * (1 - rate) / trials + _Z**2 / (4 * trials**2))
    return (centre - margin) / (1 + _Z**2 / trials), (centre + margin) / (1 + _Z**2 / trials)


def _fisher(a: int, m: int, b: int, n: int) -> float:
    """The two-sided p-value, as twice the smaller tail, for `a` events in `m` trials against `b` in `n`."""
    if a * n > b * m:
        a, m, b, n = b, n, a, m
    events = a + b
    term, tail = math.exp(_log_choose(m, a) + _log_choose(n, b) - _log_choose(m + n, events)), 0.0
    while tail + term > tail:
        tail += term
        term *= a * (n - events + a) / ((m - a + 1) * (events - a + 1))
        a -= 1
    return min(1.0, 2 * tail)


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


def _t_test(change: float, a: float, m: int, b: float, n: int) -> tuple[float, float]:
    """The interval's half width and the p-value, for samples of `m` and `n` values with the variances `a` and `b`.

    A small sample of a skewed measure often lacks the rare large values, and then Welch's error is too small. The
    pooled one is too small when the variances really differ. So the larger is used, with the degrees of freedom of
    the smaller sample.
    """
    pooled = (a * (m - 1) + b * (n - 1)) / (m + n - 2)
    error = math.sqrt(max(a / m + b / n, pooled * (1 / m + 1 / n)))
    if not error:
        return 0, float(not change)
    degrees = min(m, n) - 1
    z = _wallace_factor(degrees) * math.sqrt(degrees * math.log1p((change / error) ** 2 / degrees))
    return error * _t_quantile(degrees), math.erfc(z / math.sqrt(2))


def _t_quantile(degrees: int) -> float:
    """How many standard errors a 95% interval reaches to each side."""
    return math.sqrt(degrees * math.expm1((_Z / _wallace_factor(degrees)) ** 2 / degrees))


def _wallace_factor(degrees: int) -> float:
    """Wallace's approximation (1959) turns Student's t into a normal deviate with this, and back."""
    return (8 * degrees + 1) / (8 * degrees + 3)
