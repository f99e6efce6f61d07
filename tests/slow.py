"""Divides a long list of cases between `make test` and `make integration`."""

import pytest

_QUICK_EVERY_NTH = 8


def mostly_slow(cases):
    """The cases as parameters, of which every eighth runs in `make test` and the others are marked `slow`."""
    return [
        pytest.param(case, marks=pytest.mark.slow if number % _QUICK_EVERY_NTH else ())
        for number, case in enumerate(cases)
    ]
