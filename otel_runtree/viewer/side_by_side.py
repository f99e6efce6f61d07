"""What the routes of the side-by-side page answer: `DiffSite` for a reader, and `ChoosingSite` for an annotator.

A ValueError is a bad request, and its message is for the reader.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from otel_runtree.analysis.diff.alignment import What, first_difference
from otel_runtree.analysis.diff.attempts import Attempt, Side
from otel_runtree.analysis.diff.changes import CaseChange, Played
from otel_runtree.analysis.diff.choices import CaseChoices, items_of
from otel_runtree.analysis.diff.outcomes import Outcome
from otel_runtree.analysis.display import figures
from otel_runtree.analysis.steps import Step
from otel_runtree.labels.preferences import Better, PreferenceStore
from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import Usage
from otel_runtree.model.seen import fingerprint, seen_in
from otel_runtree.viewer.page_case import Conversation, Steps, steps_of_both, steps_of_one

T = TypeVar("T")
Parameters = Mapping[str, str]


class _Listed(Struct, omit_defaults=True):
    id: str
    task: str
    outcome: Outcome | None = None
    flaky: bool = False
    differs: What | None = None
    choice: Better | None = None
    """The first run is the left one."""


class _Heading(Struct):
    name: str
    facts: dict[str, str]
    answer: str | None = None
    run: str | None = None
    """The id of its last item."""


class _Detail(Struct, omit_defaults=True):
    sides: list[_Heading]
    steps: Steps
    shown: str | None = None
    """A digest of what the annotator is shown, which their choice must bring back."""


class _Choosing(Struct):
    id: str
    shown: str
    better: Better | None


class _Run(NamedTuple):
    side: Side
    attempt: Attempt

    def items(self) -> list[Item]:
        if not (items := items_of(*self)):
            raise ValueError("A run of this case is no longer among the files.")
        return items


class _Pair(NamedTuple):
    id: str
    runs: list[_Run]


def pairs_to_choose(choices: CaseChoices, changes: Iterable[CaseChange]) -> list[_Pair]:
    """The two runs of each case whose steps differ. They are the same for every annotator."""
    return [
        _Pair(_digest(sorted([a.key, b.key])), list(map(_Run, choices.sides, (a, b))))
        for a, b, _ in filter(None, map(choices.matchup, changes))
        if first_difference(a.steps, b.steps)
    ]


class DiffSite:
    def __init__(self, sides: tuple[Side, Side], names: Sequence[str], changes: Sequence[CaseChange]) -> None:
        self._sides, self._names = sides, names
        self._changes = _by_unique_id((change.case, change) for change in changes)
        self.readers: dict[str, Callable[[Parameters], object]] = {"cases": self.cases, "case": self.case}
        self.writers: dict[str, Callable[[Parameters, bytes], object]] = {}

    def cases(self, _: object = None) -> list[_Listed]:
        return [
            _Listed(
                case_id,
                _preview(change.sides[0].shown.opening) or change.case,
                change.outcome,
                change.is_flaky,
                change.first_difference.differs if change.first_difference else None,
            )
            for case_id, change in self._changes.items()
        ]

    def case(self, parameters: Parameters) -> _Detail:
        change = _found(self._changes, parameters.get("id", ""))
        headings, conversations = [], []
        for letter, name, side, played in zip("AB", self._names, self._sides, (change.a, change.b), strict=True):
            if not played:
                headings.append(_Heading(f"{letter}: {name}", {"runs": "none"}))
                continue
            conversations.append(Conversation(played.shown, _Run(side, played.shown).items(), is_blind=False))
            attempt = conversations[-1].attempt
            facts, answer = _facts(attempt, played), _preview(attempt.answer)
            headings.append(_Heading(f"{letter}: {name}", facts, answer, attempt.item_ids[-1]))
        return _Detail(headings, steps_of_both(*conversations) if conversations[1:] else steps_of_one(*conversations))

    def saved(self) -> dict[str, object]:
        """All that a page without a server needs."""
        return {"cases": self.cases(), "details": ([case_id, self.case({"id": case_id})] for case_id in self._changes)}


class ChoosingSite:
    """Every answer is the same if A and B change places, so none can tell which run is whose."""

    def __init__(self, store: PreferenceStore, pairs: Iterable[_Pair], annotator: str) -> None:
        self._store, self._annotator = store, annotator
        placed = [(case_id, sorted(runs, key=self._place)) for case_id, runs in pairs]
        self._pairs = _by_unique_id(sorted(placed, key=lambda pair: (pair[0], self._place(pair[1][0]))))
        self.readers: dict[str, Callable[[Parameters], object]] = {"cases": self.cases, "case": self.case}
        self.writers: dict[str, Callable[[Parameters, bytes], object]] = {"choose": self.choose}

    def cases(self, _: object = None) -> list[_Listed]:
        self._store.refresh()
        return [
            _Listed(case_id, _preview(left.attempt.opening) or "(no message)", choice=self._choice(left, right))
            for case_id, (left, right) in self._pairs.items()
        ]

    def case(self, parameters: Parameters) -> _Detail:
        runs = _found(self._pairs, parameters.get("id", ""))
        items = [run.items() for run in runs]
        left, right = (Conversation(run.attempt, own, is_blind=True) for run, own in zip(runs, items, strict=True))
        headings = [
            _Heading(name, {"calls": f"{len(shown.attempt.calls):,}"}, _preview(shown.attempt.answer))
            for name, shown in (("Left", left), ("Right", right))
        ]
        return _Detail(headings, steps_of_both(left, right), self._shown(items))

    def choose(self, _: object, body: bytes) -> None:
        choosing = msgspec.json.decode(body, type=_Choosing)
        left, right = (run.items() for run in _found(self._pairs, choosing.id))
        # A tab can outlive a revision of a run, and also its server, whose successor may have another annotator.
        if choosing.shown != self._shown([left, right]):
            raise ValueError("The runs have changed since this page showed them. Reload it.")
        self._store.choose(self._annotator, left, right, choosing.better)

    def _choice(self, left: _Run, right: _Run) -> Better | None:
        if tuple(right.attempt.item_ids) not in self._store.compared_with(left.attempt.item_ids):
            return None
        return self._store.choices(items_of(*left), items_of(*right)).by_annotator.get(self._annotator)

    def _place(self, run: _Run) -> str:
        """The run with the lower value goes on the left. The steps count too, since both runs may have one id."""
        steps = [(step.text.digest, step.result and step.result.digest, step.has_failed) for step in run.attempt.steps]
        return _digest([self._annotator, run.attempt.item_ids, steps])

    def _shown(self, runs: Iterable[list[Item]]) -> str:
        return _digest([self._annotator, [[fingerprint(seen_in(item)) for item in items] for items in runs]])


def _digest(value: object) -> str:
    return hashlib.blake2b(msgspec.msgpack.encode(value), digest_size=8).hexdigest()


def _by_unique_id(values: Iterable[tuple[str, T]]) -> dict[str, T]:
    """A case's id can come twice, if only some of its runs found a partner by their words."""
    by_id: dict[str, T] = {}
    for case_id, value in values:
        by_id[f"{case_id} {len(by_id)}" if case_id in by_id else case_id] = value
    return by_id


def _found(cases: Mapping[str, T], case_id: str) -> T:
    if case_id not in cases:
        raise ValueError("There is no such case.")
    return cases[case_id]


def _preview(step: Step | None) -> str | None:
    return step.text.shown if step else None


def _facts(attempt: Attempt, played: Played) -> dict[str, str]:
    """The figures are those of the repeat that is shown."""
    costs, seconds = [trace.cost for trace in attempt.traces], [trace.seconds for trace in attempt.traces]
    verdict, repeats = played.verdict, played.verdict.repeats
    facts = {
        "passed by" if verdict.passed else "failed by": " ".join([verdict.source or "", *verdict.names]),
        "calls": f"{len(attempt.calls):,}",
        "cost": "" if None in costs else figures.dollars(Usage(cost_usd=sum(filter(None, costs)))),
        "time": "" if None in seconds else figures.duration(1000 * sum(filter(None, seconds))),
        "repeats": f"{len(repeats):,}, of which {repeats.count(True):,} passed" if repeats[1:] else "",
    }
    return {name: value for name, value in facts.items() if value}
