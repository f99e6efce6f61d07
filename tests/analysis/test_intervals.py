import random

import pytest

from otel_runtree.analysis.intervals import Counts, Sums, holm, mean_difference, mean_ratio, rate_difference


def sums(values):
    return Sums(len(values), sum(values), sum(value**2 for value in values))


def test_the_interval_is_newcombes_and_the_test_is_fishers():
    # The worked example of Newcombe (1998), and Fisher's lady who tastes tea.
    assert rate_difference(Counts.of_runs(80, 48), Counts.of_runs(70, 56))[3:5] == pytest.approx(
        (0.0524, 0.3339), abs=1e-4
    )
    assert rate_difference(Counts.of_runs(4, 0), Counts.of_runs(4, 4)).p == pytest.approx(2 / 70)
    assert rate_difference(Counts.of_runs(4, 3), Counts.of_runs(4, 1)).p == pytest.approx(34 / 70)
    assert rate_difference(Counts.of_runs(10**6, 10**5), Counts.of_runs(10**6, 10**5)).p == 1


def test_the_margin_is_students():
    estimate = mean_difference(sums([1, 2, 3, 4, 5]), sums([3, 4, 5, 6, 7]))
    assert (estimate.high - estimate.change, estimate.p) == pytest.approx((2.776, 0.116), rel=0.01)


def test_many_failures_in_one_run_are_no_evidence():
    one_bad_run = Counts(runs=100, events=50, trials=149, events_squared=2500, trials_squared=2599, products=2500)
    assert rate_difference(Counts.of_runs(100, 0), one_bad_run).p > 0.01


def test_skewed_samples_of_unequal_size_seldom_differ_by_chance():
    dice = random.Random(0)
    p_values = [
        mean_ratio(*(sums([dice.lognormvariate(0, 1.5) for _ in range(size)]) for size in (12, 200))).p
        for _ in range(300)
    ]
    assert sum(p < 0.05 for p in p_values) <= 15


def test_holm():
    assert holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])
