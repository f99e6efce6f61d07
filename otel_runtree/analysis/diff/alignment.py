"""Lines up the steps of two attempts, and finds where they first part ways.

    A   message   weather(Oslo)   book(Loft) → "booked"     answer
    B   message   weather(Oslo)   book(Loft) → "sold out"   book(Inn)   answer

Here that is the result of `book(Loft)`. The second `book` stands beside nothing, and the answers beside each other.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby, zip_longest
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
    """Calls that a model asked for at once have no order. Those that both sides made are put first, in one order."""
    digests = [step.text.digest for step in a], [step.text.digest for step in b]
    if digests[0] == digests[1]:
        return a, b
    shared = set(digests[1])
    rank = {digest: at for at, digest in enumerate(dict.fromkeys(digests[0])) if digest in shared}

    def reordered(steps: Sequence[Step]) -> list[Step]:
        ordered: list[Step] = []
        for _, batch in groupby(steps, lambda step: (step.item_id, step.batch)):
            ordered += sorted(batch, key=lambda step: rank.get(step.text.digest, len(digests[0])))
        return ordered

    return reordered(a), reordered(b)
