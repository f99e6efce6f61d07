"""The corrected rate and its interval against `ppi_py`, the package of the method's authors."""

import json
import random
import subprocess
from typing import NamedTuple

import pytest

from integration.environments import environment
from otel_runtree.analysis.intervals import prediction_powered_rate

# A judge is the chance that it says yes where people do, and the chance that it says yes where they do not.
JUDGES = {
    "ordinary": (0.8, 0.25),
    "good": (0.95, 0.05),
    "useless": (0.5, 0.5),
    "perfect": (1, 0),
    "inverted": (0, 1),
    "always yes": (1, 1),
    "always no": (0, 0),
}
# These are the numbers of labelled runs and of other runs.
SIZES = [(30, 1), (30, 270), (100, 2000), (300, 50)]
TRUE_RATES = [0, 0.03, 0.3, 0.5, 1]
SAMPLES_OF_EACH = 5
ROUNDING = 1e-9

# For a judge that always gives one answer, the package's weight is 0/0. It is then asked for the weight that we use.
REFERENCE = """
import json, sys
import numpy as np
from ppi_py import ppi_mean_ci, ppi_mean_pointestimate

figures = []
for sample, positives, others in json.load(sys.stdin):
    people, judge = np.array(sample, float).T
    rest = (np.arange(others) < positives).astype(float)
    weight = 0 if len({*judge, *rest}) == 1 else None
    rate = ppi_mean_pointestimate(people, judge, rest, lam=weight)
    low, high = ppi_mean_ci(people, judge, rest, alpha=0.05, lam=weight)
    figures.append([np.clip(figure, 0, 1).item() for figure in (rate, low, high)])
print(json.dumps(figures))
"""


class Rate(NamedTuple):
    value: float
    low: float
    high: float


class Case(NamedTuple):
    judge: str
    true_rate: float
    labels: int
    ours: Rate
    theirs: Rate


def drawn(generator, judge, true_rate, labels, others):
    """The arguments of `prediction_powered_rate`."""
    truths = [generator.random() < true_rate for _ in range(labels + others)]
    pairs = [(truth, generator.random() < JUDGES[judge][not truth]) for truth in truths]
    return pairs[:labels], sum(said for _, said in pairs[labels:]), others


def compared():
    generator = random.Random(0)
    settings = [(judge, rate, *sizes) for judge in JUDGES for rate in TRUE_RATES for sizes in SIZES] * SAMPLES_OF_EACH
    samples = [drawn(generator, *setting) for setting in settings]
    python = environment("ppi", "ppi-python==0.2.3") / "python"
    printed = subprocess.check_output([python, "-c", REFERENCE], input=json.dumps(samples), text=True)
    return [
        Case(*setting[:3], Rate(*prediction_powered_rate(*sample)), Rate(*theirs))
        for setting, sample, theirs in zip(settings, samples, json.loads(printed), strict=True)
    ]


@pytest.fixture(scope="module")
def cases():
    return compared()


def test_the_rate_is_the_same(cases):
    assert [case for case in cases if case.ours.value != pytest.approx(case.theirs.value, abs=ROUNDING)] == []


def test_our_interval_contains_theirs(cases):
    def contains(ours, theirs):
        return ours.low - ROUNDING <= theirs.low <= theirs.high <= ours.high + ROUNDING

    assert [case for case in cases if not contains(case.ours, case.theirs)] == []


@pytest.mark.parametrize(("labels", "most"), [(30, 1.12), (100, 1.03), (300, 1.01)])
def test_our_interval_is_only_slightly_wider_in_an_ordinary_sample(cases, labels, most):
    ratios = [
        (case.ours.high - case.ours.low) / (case.theirs.high - case.theirs.low)
        for case in cases
        if case.judge in ("ordinary", "useless") and case.true_rate in (0.3, 0.5) and case.labels == labels
    ]
    assert 1 < min(ratios) <= max(ratios) < most
