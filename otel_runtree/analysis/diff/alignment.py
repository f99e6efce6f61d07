"""Lines up the steps of two attempts, and finds where they first part ways.

    A   message   weather(Oslo)   book(Loft) → "booked"     answer
    B   message   weather(Oslo)   book(Loft) → "sold out"   book(Inn)   answer

Here that is the result of `book(Loft)`. The second `book` stands beside nothing, and the answers beside each other.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, zip_longest
from typing import Literal, NamedTuple, TypeAlias

from otel_runtree.analysis.steps import Step

What: TypeAlias = Literal["step", "message", "arguments", "result", "error", "answer"]
"""`step` means that the two did different things, such as calling different tools, or that one did nothing more."""

# Matching takes time in proportion to the product of the two lengths. Beyond this, steps are lined up by position.
_MOST_COMPARISONS = 2_000_000
# How much a pair of steps speaks for an alignment. Two of one kind and tool whose texts differ count 1.
_LIKENESS: dict[What | None, int] = {None: 4, "result": 3, "step": 0}


class Row(NamedTuple):
    a: Step | None
    b: Step | None
    differs: What | None


def first_difference(a: Sequence[Step], b: Sequence[Step]) -> Row | None:
    """An answer's wording counts only if nothing else differs, since a model seldom words one the same way twice."""
    in_wording = None
    for steps in zip_longest(*_in_common_order(a, b)):
        if (what := _difference(*steps)) == "answer":
            in_wording = in_wording or Row(*steps, what)
        elif what:
            return Row(*steps, what)
    return in_wording


def aligned(a: Sequence[Step], b: Sequence[Step]) -> list[Row]:
    """Every step of both, with equal ones side by side, and between those the ones of one kind and tool."""
    a, b = _in_common_order(a, b)
    # The same calls at the start stay side by side, even where a loop would let them match later ones.
    start = 0
    while start < min(len(a), len(b)) and _difference(a[start], b[start]) in (None, "answer", "result"):
        start += 1
    pairs = [*zip(a[:start], b[:start], strict=True), *_matched(a[start:], b[start:])]
    return [Row(*steps, _difference(*steps)) for steps in pairs]


def _matched(a: Sequence[Step], b: Sequence[Step]) -> Iterator[tuple[Step | None, Step | None]]:
    """The alignment whose pairs are most alike in all, by dynamic programming as for a longest common subsequence.

    `difflib` would take cubic time on an agent that loops.
    """
    if len(a) * len(b) > _MOST_COMPARISONS:
        yield from zip_longest(a, b)
        return
    # `best[i][j]` is the highest likeness that `a[i:]` and `b[j:]` can reach.
    best = [[0] * (len(b) + 1) for _ in range(len(a) + 1)]
    for i in reversed(range(len(a))):
        row, below = best[i], best[i + 1]
        for j in reversed(range(len(b))):
            row[j] = max(below[j], row[j + 1], below[j + 1] + _LIKENESS.get(_difference(a[i], b[j]), 1))
    i = j = 0
    while i < len(a) and j < len(b):
        is_pair = best[i][j] == best[i + 1][j + 1] + _LIKENESS.get(_difference(a[i], b[j]), 1)
        takes_a = is_pair or best[i][j] == best[i + 1][j]
        takes_b = is_pair or not takes_a
        yield a[i] if takes_a else None, b[j] if takes_b else None
        i, j = i + takes_a, j + takes_b
    yield from zip_longest(a[i:], b[j:])


def _difference(a: Step | None, b: Step | None) -> What | None:
    if a is None or b is None or a.kind != b.kind or a.tool != b.tool:
        return "step"
    if a.text.digest != b.text.digest:
        return "arguments" if a.kind == "call" else a.kind
    is_same_result = a.has_failed == b.has_failed and (a.result and a.result.digest) == (b.result and b.result.digest)
    return None if is_same_result else "result"


def _in_common_order(a: Sequence[Step], b: Sequence[Step]) -> tuple[Sequence[Step], Sequence[Step]]:
    """Parallel branches have no order, so each side's are put in the order that their steps have on the other side.

    Both sides are sorted, since work that overlaps on one side may have been too quick to overlap on the other.
    """
    if [step.text.digest for step in a] == [step.text.digest for step in b]:
        return a, b
    b = _ordered_like(b, a)
    return _ordered_like(a, b), b


def _ordered_like(steps: Sequence[Step], others: Sequence[Step]) -> Sequence[Step]:
    if not any(step.branches for step in steps):
        return steps
    by_text = {step.text.digest: at for at, step in reversed(list(enumerate(others)))}
    by_doer = {(step.agent, step.tool): at for at, step in reversed(list(enumerate(others)))}

    def rank(branch: list[Step]) -> tuple[list[int], int]:
        """Branches with no step that the other side has come last, in the order of their agents and tools there."""
        shared = sorted(by_text[step.text.digest] for step in branch if step.text.digest in by_text)
        return shared or [len(others)], by_doer.get((branch[0].agent, branch[0].tool), len(others))

    def ordered(part: Iterable[Step], depth: int) -> list[Step]:
        result: list[Step] = []
        for fork, within in groupby(part, lambda step: _fork_at(step, depth)):
            if fork is None:
                result += within
            else:
                branches = [ordered(branch, depth + 1) for _, branch in groupby(within, lambda s: s.branches[depth])]
                result += chain.from_iterable(sorted(branches, key=rank))
        return result

    return ordered(steps, 0)


def _fork_at(step: Step, depth: int) -> tuple[str, int] | None:
    return (step.item_id, step.branches[depth].fork) if depth < len(step.branches) else None
