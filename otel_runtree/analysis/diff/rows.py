"""A case's change in words and figures: the line of `diff --json`, from which the reports are printed too."""

from __future__ import annotations

import os
from collections import Counter
from typing import NamedTuple

from msgspec import Struct

from otel_runtree.analysis.diff.alignment import Row, What
from otel_runtree.analysis.diff.attempts import Side
from otel_runtree.analysis.diff.changes import CaseChange, Played
from otel_runtree.analysis.diff.outcomes import Outcome
from otel_runtree.analysis.diff.pairing import PairedBy
from otel_runtree.analysis.diff.verdicts import Source
from otel_runtree.analysis.groups import COST_PLACES
from otel_runtree.analysis.steps import PREVIEW_CHARS, Step, Text

# An excerpt starts this many characters before the first one that differs.
_LEAD_CHARS = 30


class Place(Struct, gc=False):
    id: str
    turn: int
    """It counts from 1, as in the viewer and `show --turn`."""
    tool: str | None
    text: str


class Difference(Struct, gc=False):
    what: What
    a: Place | None
    b: Place | None
    """None on a side that has no step or result there."""


class SideRow(Struct, gc=False):
    ids: list[str]
    """The items of the repeat that is shown."""
    passed: bool | None
    source: Source | None
    names: list[str]
    repeats: int
    passes: int
    failures: int
    answer: str | None
    calls: float | None
    tokens: float | None
    cost: float | None
    seconds: float | None


class CaseRow(Struct, gc=False):
    case_id: str
    outcome: Outcome
    source: Source | None
    flaky: bool
    paired_by: PairedBy | None
    task: str | None
    first_difference: Difference | None
    answer_changed: bool | None
    calls_changed: dict[str, float]
    """How many more times B called each tool, in the mean over the repeats."""
    a: SideRow | None
    b: SideRow | None


class _Quoted(NamedTuple):
    side: Side
    step: Step
    text: Text


def case_row(change: CaseChange, sides: tuple[Side, Side]) -> CaseRow:
    shown = [played and played.shown for played in (change.a, change.b)]
    answers = [
        _Quoted(side, step, step.text) if attempt and (step := attempt.answer) else None
        for side, attempt in zip(sides, shown, strict=True)
    ]
    texts = _excerpts(*answers)
    is_known = all(attempt and not attempt.is_withheld for attempt in shown)
    digests = {answer and answer.text.digest for answer in answers}
    opening = next((attempt.opening for attempt in shown if attempt and attempt.opening), None)
    return CaseRow(
        *(change.case, change.outcome, change.source, change.is_flaky, change.paired_by),
        task=opening.text.shown if opening else None,
        first_difference=change.first_difference and _difference(change.first_difference, sides),
        # Of agents that ran in parallel, either one's answer may come last.
        answer_changed=len(digests) > 1 and change.first_difference is not None if is_known else None,
        calls_changed=_calls_changed(change.a, change.b) if change.a and change.b else {},
        a=change.a and _side_row(change.a, texts[0]),
        b=change.b and _side_row(change.b, texts[1]),
    )


def _side_row(played: Played, answer: str | None) -> SideRow:
    verdict, means = played.verdict, (mean and round(mean, COST_PLACES) for mean in played.means.values())
    counts = len(verdict.repeats), verdict.repeats.count(True), verdict.repeats.count(False)
    return SideRow(played.shown.item_ids, verdict.passed, verdict.source, verdict.names, *counts, answer, *means)


def _difference(row: Row, sides: tuple[Side, Side]) -> Difference:
    assert row.differs
    quotes = []
    for side, step in zip(sides, (row.a, row.b), strict=True):
        text = step and (step.result if row.differs == "result" and step.kind == "call" else step.text)
        quotes.append(_Quoted(side, step, text) if step and text else None)
    a, b = (
        quoted and Place(quoted.step.item_id, quoted.text.turn + 1, quoted.step.tool, excerpt or "")
        for quoted, excerpt in zip(quotes, _excerpts(*quotes), strict=True)
    )
    return Difference(row.differs, a, b)


def _excerpts(a: _Quoted | None, b: _Quoted | None) -> list[str | None]:
    """The starts of two texts or, if those are equal and the texts are not, the parts where they begin to differ."""
    if not (a and b and a.text.digest != b.text.digest and a.text.preview == b.text.preview):
        return [quoted and quoted.text.shown for quoted in (a, b)]
    texts = [quoted.side.whole_text(quoted.step, quoted.text) for quoted in (a, b)]
    start = max(0, len(os.path.commonprefix(texts)) - _LEAD_CHARS)  # noqa: RUF071 (the texts are no paths)
    end = start + PREVIEW_CHARS
    return ["…" * bool(start) + text[start:end] + "…" * (len(text) > end) for text in texts]


def _calls_changed(a: Played, b: Played) -> dict[str, float]:
    before, after = ([step.tool or "" for attempt in side.attempts for step in attempt.calls] for side in (a, b))
    if before == after and len(a.attempts) == len(b.attempts):
        return {}
    in_a, in_b = Counter(before), Counter(after)
    more = {tool: in_b[tool] / len(b.attempts) - in_a[tool] / len(a.attempts) for tool in in_a | in_b}
    return {tool: round(count, 2) for tool, count in more.items() if count}
