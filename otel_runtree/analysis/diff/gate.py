"""The conditions on which `diff` fails a build.

They count cases, because McNemar's test needs at least six broken cases to show anything.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from otel_runtree.analysis.diff.changes import CaseChange, Summary

CONDITIONS: dict[str, Callable[[CaseChange], bool]] = {
    "broken": lambda change: change.outcome == "broken",
    "unknown": lambda change: change.outcome == "unknown",
    "missing": lambda change: change.outcome == "only_a",
    "flaky": lambda change: bool(change.b and change.b.verdict.is_flaky),
    "changed": lambda change: change.first_difference is not None,
}
# This allows for floating-point error, as in 29% of 100 cases, or in the same costs summed in another order.
_ROUNDING = 1e-9


class Gate(NamedTuple):
    conditions: Sequence[str] = ()
    tolerated_cases: int = 0
    tolerated_share: float = 0
    """Of the cases that A has."""
    most_cost_increase: float | None = None

    @property
    def is_set(self) -> bool:
        return bool(self.conditions) or self.most_cost_increase is not None

    def failures(self, changes: Sequence[CaseChange], summary: Summary) -> list[str]:
        """Why the gate fails. It also does when there is nothing to check."""
        if not summary.pairs:
            return ["no case is on both sides"] if self.is_set else []
        return [*self._of_cases(changes, summary), *self._of_cost(changes, summary)]

    def _of_cases(self, changes: Sequence[CaseChange], summary: Summary) -> Iterator[str]:
        in_a = summary.pairs + summary.outcomes["only_a"]
        tolerated = max(self.tolerated_cases, int(self.tolerated_share * in_a + _ROUNDING))
        if "broken" in self.conditions and not summary.sources:
            yield "no case has a known outcome"
        for condition in dict.fromkeys(self.conditions):
            if (count := sum(map(CONDITIONS[condition], changes))) > tolerated:
                excess = f", and the tolerance is {tolerated:,}" if tolerated else ""
                yield f"{count:,} of {in_a:,} cases {'is' if count == 1 else 'are'} {condition}{excess}"

    def _of_cost(self, changes: Sequence[CaseChange], summary: Summary) -> Iterator[str]:
        if self.most_cost_increase is None:
            return
        costs = [(change.a.means["cost"], change.b.means["cost"]) for change in changes if change.a and change.b]
        # A change to a model that has no price must not pass as one that costs nothing.
        if unpriced := sum(a is not None and b is None for a, b in costs):
            yield f"the cost in B is not known for {unpriced:,} of {summary.pairs:,} cases"
        elif not (cost := summary.measures.get("cost")):
            yield "no case has a known cost on both sides"
        elif cost.b > cost.a * (1 + self.most_cost_increase + _ROUNDING):
            rise = "from nothing" if cost.change is None else f"by {cost.change:.1%}"
            yield f"the cost rose {rise}, and the bound is {self.most_cost_increase:.1%}"
