"""What people chose between the two sides of each case, in the side-by-side page."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from otel_runtree.analysis import intervals
from otel_runtree.analysis.diff.attempts import Attempt, Side
from otel_runtree.analysis.diff.changes import CaseChange, ChoiceCounts
from otel_runtree.labels.preferences import Choices, PreferenceStore
from otel_runtree.model.item import Item
from otel_runtree.model.span import Unreadable


class Matchup(NamedTuple):
    """The two repeats of a case that people choose between. In `choices`, A's is the first."""

    a: Attempt
    b: Attempt
    choices: Choices


def items_of(side: Side, attempt: Attempt) -> list[Item]:
    """It is empty if one of the items has gone from the files."""
    items = list(filter(None, map(side.index.current_item, attempt.item_ids)))
    return items if len(items) == len(attempt.traces) else []


class CaseChoices:
    """It reads the choices in both sides' folders, and new ones go to B's."""

    def __init__(self, a: Side, b: Side, on_error: Callable[[Unreadable], object]) -> None:
        self.sides, self._on_error = (a, b), on_error
        self.has_failed = False
        """True if some choices could not be read."""
        self.store = PreferenceStore([*a.index.folders, *b.index.folders], self._fail)
        self.stale = 0
        """How many choices `matchup` has passed over, because a run has changed since."""

    def _fail(self, problem: Unreadable) -> None:
        self.has_failed = True
        self._on_error(problem)

    def matchup(self, change: CaseChange) -> Matchup | None:
        """The repeats that stand for the case, unless people chose between others before a label or a run came."""
        if not (change.a and change.b):
            return None
        shown = change.a.shown, change.b.shown
        in_b = {tuple(attempt.item_ids): attempt for attempt in change.b.attempts}
        chosen_between = [
            (a, in_b[ids])
            for a in reversed(change.a.attempts)
            for ids in self.store.compared_with(a.item_ids)
            if ids in in_b
        ]
        for a, b in sorted(chosen_between, key=lambda pair: pair != shown):
            choices = self.store.choices(*map(items_of, self.sides, (a, b)))
            self.stale += choices.stale
            if choices.by_annotator:
                return Matchup(a, b, choices)
        return Matchup(*shown, Choices({}, 0))

    def counts(self, changes: Iterable[CaseChange]) -> ChoiceCounts | None:
        """None if no case has a choice."""
        matchups = () if self.store.is_empty else filter(None, map(self.matchup, changes))
        if not (counts := Counter(filter(None, (matchup.choices.majority() for matchup in matchups)))):
            return None
        a_better, b_better = counts["first"], counts["second"]
        return ChoiceCounts(a_better, b_better, counts["equal"], intervals.mcnemar(a_better, b_better))
