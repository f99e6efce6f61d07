"""The random order in which `select` draws runs, and which of people's labels therefore form a random sample.

A seed puts all runs in one order, and each draw takes the next runs that nobody has labelled. So the sample is the
start of that order, whichever way each run in it came to be labelled:

    order      a  b  c  d  e  f  g
    labelled   ✓  ✓  ✓  ✓  ·  ✓  ·      b and f were chosen by rank, and a, c and d were drawn

The sample is a to d. Leaving b out would make it look better than the rest, and f is not in it. The same order shows
when a draw does not stand for some runs: those that it was filtered from, or that came later, leave gaps in the start.
"""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Mapping
from typing import TypeAlias

from otel_runtree.analysis.index import Index

Draws: TypeAlias = dict[int, dict[str, float]]
"""By seed, the runs that were drawn at random, each with the number of runs that it was drawn from."""

# A draw stands for up to this many times the runs that it was made from, so a few more may arrive while people label.
_MOST_GROWTH = 1.05
# A sample may lack one run for every this many that it has, such as a run that was skipped or has changed since.
_LABELS_PER_GAP = 9


def random_key(seed: int, item_id: str) -> bytes:
    return hashlib.sha256(f"{seed} {item_id}".encode()).digest()


def drawn_runs(index: Index) -> Draws:
    """An older copy of a run may be the one that says how it was drawn."""
    drawn: Draws = {}
    query = "SELECT seed, id, max(candidates) FROM draws CROSS JOIN copies USING (number) GROUP BY 1, 2"
    for seed, item_id, candidates in index.query(query):
        drawn.setdefault(int(seed), {})[item_id] = candidates
    return drawn


def drawn_from(runs: Collection[str], drawn: Draws) -> dict[int, set[str]]:
    """By seed, the runs that may have been drawn from all of `runs`, since their draw had about as many candidates.

    The gaps alone would not always show a draw from a part: thirty runs in a row can all be in that part by chance.
    """
    return {
        seed: {item_id for item_id, candidates in by_id.items() if len(runs) <= candidates * _MOST_GROWTH}
        for seed, by_id in drawn.items()
    }


def in_random_order(seed: int, item_ids: Collection[str]) -> list[str]:
    return sorted(item_ids, key=lambda item_id: random_key(seed, item_id))


def random_sample(runs: Collection[str], labelled: Collection[str], drawn: Mapping[int, Collection[str]]) -> set[str]:
    """Those of the `labelled` runs that are a random sample of `runs`."""
    sample: set[str] = set()
    for seed, drawn_ids in drawn.items():
        # The sample ends on a run that was drawn, and grows past gaps only where enough labels follow them.
        order, balance, best, end = in_random_order(seed, runs), 0, 0, 0
        for length, item_id in enumerate(order, 1):
            balance += 1 if item_id in labelled else -_LABELS_PER_GAP
            if item_id in drawn_ids and balance >= best:
                best, end = balance, length
        sample.update(item_id for item_id in order[:end] if item_id in labelled)
    return sample
