"""Krippendorff's alpha and Cohen's kappa.

Each is 1 minus the ratio of the disagreement that was seen to that expected by chance. Two names are at distance 1 if
they differ, and two numbers at the square of their difference. A coefficient is None where chance alone could give no
disagreement, as when everyone always gave the same answer.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean, pvariance
from typing import Any


def krippendorff_alpha(units: Iterable[Sequence[Any]], is_numeric: bool) -> float | None:
    """Each unit lists the values that it was given, in any order. A unit with fewer than two is left out."""
    paired = [values for values in units if len(values) > 1]
    paired = _rescaled(paired) if is_numeric else paired
    every = [value for values in paired for value in values]
    if len(set(every)) < 2:
        return None
    observed = sum(_distance_sum(values, values, is_numeric) / (len(values) - 1) for values in paired)
    return 1 - observed * (len(every) - 1) / _distance_sum(every, every, is_numeric)


def cohen_kappa(pairs: Sequence[Sequence[Any]], is_numeric: bool) -> float | None:
    """For numbers this is kappa with quadratic weights."""
    pairs = _rescaled(pairs) if is_numeric else pairs
    firsts, seconds = [first for first, _ in pairs], [second for _, second in pairs]
    if len({*firsts, *seconds}) < 2:
        return None
    observed: float = sum((first - second) ** 2 if is_numeric else first != second for first, second in pairs)
    return 1 - observed * len(pairs) / _distance_sum(firsts, seconds, is_numeric)


def _rescaled(units: Sequence[Sequence[float]]) -> list[Sequence[float]]:
    """Squares of very large or small numbers leave a float's range. Dividing by a power of two changes no ratio."""
    _, exponent = math.frexp(max((abs(value) for values in units for value in values), default=0))
    return [[math.ldexp(value, -exponent) for value in values] for values in units]


def _distance_sum(some: Sequence[Any], others: Sequence[Any], is_numeric: bool) -> float:
    """The sum of the distances from each of `some` to each of `others`, in linear time."""
    if is_numeric:
        mean_square: float = pvariance(some) + pvariance(others) + (fmean(some) - fmean(others)) ** 2
        return len(some) * len(others) * mean_square
    counts = Counter(others)
    return len(some) * len(others) - sum(counts[value] for value in some)
