"""Decides from the evidence on both sides whether a case was fixed or broken.

The two sides must be measured alike. That a run ended without an exception does not show that a failure which a person
found is gone, and neither does the pass of a judge who had passed the failure too. Such a case is unknown.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple, TypeAlias

from otel_runtree.analysis.diff.verdicts import SOURCES, Evidence, Source

Outcome: TypeAlias = Literal["broken", "fixed", "unknown", "only_a", "only_b", "same"]
OUTCOMES: tuple[Outcome, ...] = ("broken", "fixed", "unknown", "only_a", "only_b", "same")
"""In the order in which cases are listed."""


class Verdict(NamedTuple):
    """What one side's repeats of a case come to."""

    source: Source | None
    names: list[str]
    """The judges or the scores that decided."""
    repeats: list[bool | None]
    """Whether each passed. None for one that the source says nothing about."""

    @property
    def passed(self) -> bool | None:
        """More than half of the decided repeats must pass."""
        passes, failures = self.repeats.count(True), self.repeats.count(False)
        return passes > failures if passes or failures else None

    @property
    def is_flaky(self) -> bool:
        return True in self.repeats and False in self.repeats


def decide(a: Sequence[Evidence], b: Sequence[Evidence], *, are_identical: bool) -> tuple[Outcome, Verdict, Verdict]:
    """`a` and `b` have the evidence on each repeat. `are_identical` says that all repeats took the same steps."""
    before, after = _verdict(a, _best_source(a), b), _verdict(b, _best_source(b), a)
    if not (a and b):
        return "only_a" if a else "only_b", before, after
    sources = before.source, after.source
    has_crashed = any(verdict.source == "status" and not verdict.passed for verdict in (before, after))
    if are_identical and before.source != after.source and not has_crashed:
        # What was said about a conversation holds for an identical one.
        best = before if before.source == next(source for source in SOURCES if source in sources) else after
        return "same", best._replace(repeats=[best.passed] * len(a)), best._replace(repeats=[best.passed] * len(b))
    if not (_is_comparable(before, after, a, b) and _is_comparable(after, before, b, a)):
        return "unknown", before, after
    return "same" if before.passed == after.passed else "fixed" if after.passed else "broken", before, after


def _best_source(repeats: Sequence[Evidence]) -> Source | None:
    return next((source for source in SOURCES for evidence in repeats if source in evidence), None)


def _names(repeats: Sequence[Evidence], source: Source) -> set[str]:
    return {name for evidence in repeats for name in evidence.get(source, ())}


def _verdict(repeats: Sequence[Evidence], source: Source | None, others: Sequence[Evidence]) -> Verdict:
    """If the other side has some of the same judges or scores, only those count."""
    if source is None:
        return Verdict(None, [], [None] * len(repeats))
    names = _names(repeats, source)
    names = names & _names(others, source) or names
    return Verdict(source, sorted(names - {""}), [_passed(evidence, source, names) for evidence in repeats])


def _passed(evidence: Evidence, source: Source, names: Collection[str]) -> bool | None:
    if verdicts := [passed for name, passed in evidence.get(source, {}).items() if name in names]:
        return all(verdicts)
    # A repeat that crashed has seldom been labelled or scored, and leaving it out would flatter the others.
    return False if evidence.get("status") == {"": False} else None


def _is_comparable(own: Verdict, other: Verdict, repeats: Sequence[Evidence], others: Sequence[Evidence]) -> bool:
    """Whether the other side's verdict can be set against this one, which rests on `repeats`."""
    if own.source is None or other.source is None:
        return False
    if own.source == other.source == "score":
        return own.names == other.names
    if SOURCES.index(own.source) >= SOURCES.index(other.source):
        return True
    if other.source == "status":
        return not other.passed
    # A judge or a score that says nothing about these runs has contradicted nobody, even if they crashed.
    if not any(other.source in evidence for evidence in repeats):
        return True
    return _verdict(repeats, other.source, others).passed in (None, own.passed)
