"""Finds the parts of a run that went on in parallel, so that `diff` can ignore their order.

    planner                          The two scouts are the branches of one fork, and so are the two searches. The
    ├─ scout   0 to 9 s              searches lie within the first scout's branch, and move with it.
    │  ├─ search, asked for by call 2
    │  └─ search, asked for by call 2
    ├─ scout   1 to 7 s
    └─ writer  9 to 12 s

A fork is the calls that a model asked for in one reply, or else the children of a run whose times overlap.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple, TypeAlias

from otel_runtree.model.item_parts import RunNode, Turn

# An item's start times are cut to the millisecond, so runs that follow each other can seem to overlap by about one.
_LEAST_OVERLAP_MS = 2


class Branch(NamedTuple):
    """Both are positions in the conversation: of the first turn in the fork, and of the first in this branch."""

    fork: int
    start: int


Branches: TypeAlias = tuple[Branch, ...]
"""All the branches that a turn lies in, the outermost first."""


def branches_of(turns: Sequence[Turn], runs: Sequence[RunNode]) -> dict[int, Branches]:
    """The branches of each of the turns that lies in any, by its position. `runs` has parents before children."""
    replies: defaultdict[str, list[int]] = defaultdict(list)
    starts: dict[str | None, int] = {}
    for position, turn in enumerate(turns):
        if turn.step_type not in ("thought", "system"):  # These are not compared, so their runs need no branch.
            starts.setdefault(turn.run_id, position)
        if turn.requested_by:
            replies[turn.requested_by].append(position)
    of_calls = {at: Branch(calls[0], at) for calls in replies.values() if len(calls) > 1 for at in calls}
    # A call's run begins with its action. A replayed call has no run of its own, and lies in its agent's.
    asked = {turns[at].run_id: at for calls in replies.values() for at in calls if not turns[at].context}
    of_runs = dict(_overlapping(runs, starts, asked))
    of_runs |= {run_id: of_calls.pop(at) for run_id, at in asked.items() if at in of_calls and starts.get(run_id) == at}
    if not (of_runs or of_calls):
        return {}
    around: dict[str | None, Branches] = {}
    for run in runs:
        around[run.id] = around.get(run.parent_id, ()) + ((of_runs[run.id],) if run.id in of_runs else ())
    found = {at: around[turn.run_id] for at, turn in enumerate(turns) if around.get(turn.run_id)}
    found |= {at: (*found.get(at, ()), branch) for at, branch in of_calls.items()}
    # The question and history that several agents share are shown once, in whichever agent began first.
    openings = [at for at in found if turns[at].step_type == "user" or turns[at].context]
    opened: defaultdict[int, set[Branch]] = defaultdict(set)
    for branch in (branch for at in openings for branch in found[at]):
        opened[branch.fork].add(branch)
    return found | {at: tuple(branch for branch in found[at] if len(opened[branch.fork]) > 1) for at in openings}


def _overlapping(
    runs: Sequence[RunNode], starts: dict[str | None, int], asked: dict[str | None, int]
) -> Iterator[tuple[str | None, Branch]]:
    """The branch of each run that no model asked for, and that went on at the same time as a sibling."""
    first_turns, siblings = dict(starts), defaultdict(list)
    for run in reversed(runs):
        if (first := first_turns.get(run.id)) is not None:
            first_turns[run.parent_id] = min(first, first_turns.get(run.parent_id, first))
            if run.id not in asked:
                siblings[run.parent_id].append(run)
    for children in siblings.values():
        for fork in _overlapping_groups(children) if len(children) > 1 else ():
            first = min(first_turns[run_id] for run_id in fork)
            yield from ((run_id, Branch(first, first_turns[run_id])) for run_id in fork)


def _overlapping_groups(runs: Sequence[RunNode]) -> list[list[str]]:
    times = []
    for run in runs:
        with suppress(ValueError, OverflowError):
            start = datetime.fromisoformat(run.started_at or "").timestamp() * 1000
            times.append((start, start + (run.duration_ms or 0), run.id))
    groups: list[list[str]] = []
    latest_end = float("-inf")
    for start, end, run_id in sorted(times):
        if start + _LEAST_OVERLAP_MS > latest_end:
            groups.append([])
        groups[-1].append(run_id)
        latest_end = max(latest_end, end)
    return [group for group in groups if len(group) > 1]
