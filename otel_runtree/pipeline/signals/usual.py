"""Signals of a length or a cost far above what is usual for an agent."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal, TypeVar

from otel_runtree.pipeline.signals.signal import Signal

Key = TypeVar("Key")

# Fewer runs than this do not show what is usual.
_MIN_RUNS = 10
# Tukey's fence for values that are "far out", in interquartile ranges above the third quartile.
_FAR_OUT = 3
# If nearly all runs are alike, the fence is very close to them, so a value must also be this many times the median.
_MIN_TIMES_MEDIAN = 2


def unusual(
    name: Literal["long_run", "high_cost"], agent: str | None, runs: Sequence[tuple[float, Key]]
) -> Iterator[tuple[Key, Signal]]:
    """The outliers among one agent's runs. Each run is given as its number of turns or its cost, and a key."""
    if len(runs) < _MIN_RUNS:
        return
    values = sorted([value for value, _ in runs])
    lower, median, upper = (values[len(values) * quarter // 4] for quarter in (1, 2, 3))
    limit = max(upper + _FAR_OUT * (upper - lower), _MIN_TIMES_MEDIAN * median)
    for value, key in runs:
        if value > limit and median > 0:
            what = f"it has {value:,.0f} turns" if name == "long_run" else f"it cost ${value:.4g}"
            yield key, Signal(name, f"{what}, {value / median:.1f} times the agent's median", [], agent)
