"""Finds, for each case, its attempts on both sides."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from operator import attrgetter
from typing import Literal, NamedTuple, TypeAlias

from otel_runtree.analysis.diff.attempts import Attempt
from otel_runtree.model.cases import derived_case_id

PairedBy: TypeAlias = Literal["case_id", "words", "opening_words"]

_KEY = attrgetter("key")


class Pair(NamedTuple):
    """The repeats of one case, oldest first. One side is empty if only the other has the case."""

    case: str
    paired_by: PairedBy | None
    a: list[Attempt]
    b: list[Attempt]


def paired(a: list[Attempt], b: list[Attempt]) -> list[Pair]:
    """Evidence ranks: the case's id, then all that the user said, then the first message.

    The id that `export` gives a case is made from the user's words, so a replay finds its original in the first round.
    """
    pairs = [*_in_both(a, b, _KEY)]
    for paired_by, key in _BY_WORDS.items():
        taken = {attempt for pair in pairs for attempt in (*pair.a, *pair.b)}
        a, b = ([attempt for attempt in side if attempt not in taken] for side in (a, b))
        pairs += [pair._replace(paired_by=paired_by) for pair in _in_both(a, b, key)]
    taken = {attempt for pair in pairs for attempt in (*pair.a, *pair.b)}
    only_a, only_b = (by_key(attempt for attempt in side if attempt not in taken) for side in (a, b))
    return [
        *pairs,
        *(Pair(case, None, attempts, []) for case, attempts in only_a.items()),
        *(Pair(case, None, [], attempts) for case, attempts in only_b.items()),
    ]


def by_key(attempts: Iterable[Attempt], key: Callable[[Attempt], str] = _KEY) -> dict[str, list[Attempt]]:
    groups = defaultdict(list)
    for attempt in attempts:
        groups[key(attempt)].append(attempt)
    return groups


def words_id(attempt: Attempt) -> str | None:
    """The words are read after masking, so runs that differ only where they are masked are repeats of one case."""
    return derived_case_id(step.text.digest for step in attempt.messages) if attempt.messages else None


_BY_WORDS: dict[PairedBy, Callable[[Attempt], Hashable]] = {
    "words": words_id,
    "opening_words": lambda attempt: attempt.opening and attempt.opening.text.digest,
}


def _in_both(a: list[Attempt], b: list[Attempt], key: Callable[[Attempt], Hashable]) -> Iterator[Pair]:
    groups: defaultdict[Hashable, tuple[list[Attempt], list[Attempt]]] = defaultdict(lambda: ([], []))
    for position, side in enumerate((a, b)):
        for attempt in side:
            groups[key(attempt)][position].append(attempt)
    for value, (in_a, in_b) in groups.items():
        named = {attempt.case_id for attempt in (*in_a, *in_b) if attempt.case_id}
        # Cases with different ids never pair, nor do several chats that merely open alike, as with a greeting.
        is_one_case = len(named) <= 1 and all(len({attempt.key for attempt in side}) == 1 for side in (in_a, in_b))
        if value is not None and is_one_case:
            yield Pair(named.pop(), "case_id", in_a, in_b) if named else Pair(in_a[0].key, "words", in_a, in_b)
