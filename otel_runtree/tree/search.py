"""The one limit on searches. Ids and exact texts are looked up in dictionaries, and need none."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from otel_runtree.tree.run import Run

T = TypeVar("T")

# A loose comparison cannot be indexed, so with no limit n runs at once would cost n squared comparisons. This is more
# calls than any provider lets a model ask for in one reply.
MAX_CANDIDATES = 256


def bounded(run: Run, candidates: Iterable[T]) -> Iterator[T]:
    """Yield the candidates to compare with `run`, and warn on it if the search goes on past the limit."""
    for count, candidate in enumerate(candidates):
        if count == MAX_CANDIDATES:
            warn_of_limit(run)
            return
        yield candidate


def warn_of_limit(run: Run) -> None:
    run.warn(
        "search_limit",
        f"This run was compared with only {MAX_CANDIDATES} of its possible matches, so a call or a message near it may "
        "be shown twice or in the wrong place. Record call ids, which are matched without a limit.",
    )


def unexpired(pool: list[T], is_expired: Callable[[T], object], start: int = 0) -> Iterator[T]:
    """Yield from `pool[start:]`, deleting the expired entries on the way so that no later search meets them."""
    while start < len(pool):
        if is_expired(pool[start]):
            del pool[start]
        else:
            yield pool[start]
            start += 1
