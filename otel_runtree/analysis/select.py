"""Chooses the runs that are most worth a person's time, and says why."""

from __future__ import annotations

import heapq
from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import Literal, NamedTuple, TypeVar

from otel_runtree.analysis.display import figures
from otel_runtree.analysis.draws import random_key
from otel_runtree.analysis.groups import key_of
from otel_runtree.analysis.index import Index
from otel_runtree.analysis.rows import RANK_PROPERTY, REASON_PROPERTY
from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import MetadataRow, Selection
from otel_runtree.pipeline.signals.signal import Signal

T = TypeVar("T")

_RECOVERED = "recovered_failure"
# How strongly each signal suggests that the user did not get what they asked for. These are judgements, not fitted.
_WEIGHTS = {
    "bad_score": 4,
    "repeated_call": 4,
    "alternating_calls": 4,
    "drifting_arguments": 3,
    "unrecovered_failure": 3,
    "user_corrects": 3,
    "unknown_tool": 2,
    "invalid_arguments": 2,
    "cut_answer": 2,
    "no_answer": 2,
    "user_repeats": 2,
    "long_run": 2,
    "high_cost": 1,
    _RECOVERED: 1,
}
# A finding is worth half as much once this many of the chosen runs have it, a third after twice as many, and so on.
_HALVED_AFTER = 3
# While other runs are left, those with the same finding fill at most half of a selection, or this many if that is more.
_MIN_PER_FINDING = 10
# These accompany many kinds of failure, so they do not exempt a run from the limit above.
_INCIDENTAL = {"long_run", "high_cost", _RECOVERED}
# The reason is one row of a table, so further signals are only counted.
_SIGNALS_IN_REASON = 4


class Choice(NamedTuple):
    id: str
    selection: Selection
    failures: int
    turns: int


class _Finding(NamedTuple):
    """A signal of a run, and what it is about."""

    signal: str
    about: str | None
    """The tool, or else the agent."""


class _Candidate(NamedTuple):
    id: str
    findings: frozenset[_Finding]
    length: float
    """The share of its agent's runs that are shorter. It counts for less than any finding."""
    task: int
    """A hash of the task's text, which takes less memory than the text."""
    failures: int
    turns: int
    stratum_size: int


def choose(
    index: Index,
    condition: str,
    count: int,
    *,
    controls: float,
    seed: int,
    stratify: str | None,
    without: Collection[str],
) -> list[Choice]:
    """`count` runs, or all if there are fewer: the ranked ones, best first, and then the controls.

    The controls are drawn first and from every candidate, so they are a fair sample. Strata take turns.
    """
    strata = _candidates(index, condition, stratify, without)
    count = min(count, sum(map(len, strata)))

    def key(run: _Candidate) -> bytes:
        return random_key(seed, run.id)

    wanted = int(count * controls + 0.5)
    drawn = list(islice(_round_robin(heapq.nsmallest(wanted, stratum, key) for stratum in strata), wanted))
    taken = {run.id for run in drawn}
    remaining = [[run for run in stratum if run.id not in taken] for stratum in strata]
    max_per_finding = max(_MIN_PER_FINDING, count // 2)
    shares = _ranked_counts(count, list(map(len, strata)), list(map(len, remaining)))
    times_chosen: Counter[_Finding] = Counter()
    rankings = [
        islice(_ranked(stratum_runs, times_chosen, max_per_finding), share)
        for stratum_runs, share in zip(remaining, shares, strict=True)
    ]
    ranked = [_choice(run, "rank", seed) for run in _round_robin(rankings)]
    return ranked + [_choice(run, "random", seed) for run in drawn]


def _choice(run: _Candidate, method: Literal["random", "rank"], seed: int) -> Choice:
    return Choice(run.id, Selection(method=method, seed=seed, candidates=run.stratum_size), run.failures, run.turns)


def _ranked_counts(count: int, sizes: Sequence[int], left: Sequence[int]) -> list[int]:
    """How many ranked runs each stratum adds to its controls, so that the strata are as even as their sizes allow."""
    totals = Counter(islice(_round_robin([position] * min(size, count) for position, size in enumerate(sizes)), count))
    return [totals[position] - (size - left[position]) for position, size in enumerate(sizes)]


def _round_robin(groups: Iterable[Iterable[T]]) -> Iterator[T]:
    sources = deque(map(iter, groups))
    while sources:
        source = sources.popleft()
        for value in islice(source, 1):
            yield value
            sources.append(source)


def _candidates(index: Index, condition: str, stratify: str | None, without: Collection[str]) -> list[list[_Candidate]]:
    """The candidates of each stratum, with the largest stratum first."""
    key, parameter = key_of(index, stratify) if stratify else ("NULL", "")
    findings = defaultdict(set)
    for number, name, about in index.query(
        f"SELECT number, name, coalesce(tool, agent) FROM signals WHERE {condition}"
    ):
        findings[number].add(_Finding(name, about))
    for number, tool in index.query(
        f"SELECT number, name FROM call_totals WHERE failures AND kind = 'tool' AND {condition}"
    ):
        if not any(about == tool for _, about in findings[number]):
            findings[number].add(_Finding(_RECOVERED, tool))
    columns = f"number, id, agent, text_hash(task), failures, turns, {key}"
    rows = index.query(f"SELECT {columns} FROM items WHERE {condition} ORDER BY id", {"by": parameter})
    lengths = defaultdict(list)
    for _, _, agent, _, _, turns, _ in rows:
        lengths[agent].append(turns)
    for agent_lengths in lengths.values():
        agent_lengths.sort()
    strata, sizes = defaultdict(list), Counter(row[-1] for row in rows)
    # Runs with equal findings share one set, which saves memory.
    distinct: dict[frozenset[_Finding], frozenset[_Finding]] = {}
    for number, item_id, agent, task, failures, turns, stratum in rows:
        if item_id not in without:
            found = frozenset(findings.get(number) or ([_Finding(_RECOVERED, agent)] if failures else ()))
            length = bisect_left(lengths[agent], turns) / len(lengths[agent])
            strata[stratum].append(
                _Candidate(item_id, distinct.setdefault(found, found), length, task, failures, turns, sizes[stratum])
            )
    return sorted(strata.values(), key=len, reverse=True)


def _ranked(runs: Sequence[_Candidate], times_chosen: Counter[_Finding], max_per_finding: int) -> Iterator[_Candidate]:
    """The runs, best first. A finding is worth less each time that it is chosen, in this or any other stratum."""
    queues = _queues_by_findings(runs)
    taken = [0] * len(queues)

    def order(position: int) -> tuple[bool, bool, float, int]:
        run = queues[position][taken[position]]
        # Sorted, because a sum of floats depends on its order, and a set's order differs from process to process.
        worth = sum(
            sorted(_WEIGHTS[finding.signal] / (1 + times_chosen[finding] / _HALVED_AFTER) for finding in run.findings)
        )
        main = [finding for finding in run.findings if finding.signal not in _INCIDENTAL] or run.findings
        is_over_limit = bool(main) and all(times_chosen[finding] >= max_per_finding for finding in main)
        return is_over_limit, not run.findings, -worth - run.length, position

    # Choosing a run can only lower the worth of the others. So a queue's worth is worked out again only when it reaches
    # the top of the heap, and the queue goes back in if its worth has changed.
    heap = sorted(map(order, range(len(queues))))
    while heap:
        queued = heapq.heappop(heap)
        position = queued[-1]
        if queued == order(position):
            run = queues[position][taken[position]]
            times_chosen.update(run.findings)
            taken[position] += 1
            yield run
        if taken[position] < len(queues[position]):
            heapq.heappush(heap, order(position))


def _queues_by_findings(runs: Sequence[_Candidate]) -> list[list[_Candidate]]:
    """One queue for each set of findings. It has the longest run first, but every task once before any comes again."""
    queues = defaultdict(list)
    seen: Counter[tuple[frozenset[_Finding], int]] = Counter()
    for run in sorted(runs, key=lambda run: -run.length):
        queues[run.findings].append((seen[run.findings, run.task], run))
        seen[run.findings, run.task] += 1
    return [[run for _, run in sorted(queue, key=lambda pair: pair[0])] for queue in queues.values()]


def add_reason(item: Item, choice: Choice, signals: Sequence[Signal], rank: int, count: int) -> None:
    """Record the choice. Its reason goes to the top of the table that Potato and the viewer show."""
    item.selection = choice.selection
    reasons = ["it was drawn at random, as a control"] if choice.selection.method == "random" else []
    # The parts are joined by "; ", at which the viewer splits them to hide a score from someone who is labelling.
    ordered = sorted(signals, key=lambda signal: -_WEIGHTS[signal.name])
    reasons += [signal.message + _turn_numbers(signal.turns) for signal in ordered[:_SIGNALS_IN_REASON]]
    if len(ordered) > _SIGNALS_IN_REASON:
        reasons.append(f"and {len(ordered) - _SIGNALS_IN_REASON} more")
    if not reasons and choice.failures:
        reasons.append(f"it recovered from {choice.failures} failed {'step' if choice.failures == 1 else 'steps'}")
    reason = "; ".join(reasons) or f"it has no signal, but is the longest that was left ({choice.turns} turns)"
    others = [row for row in item.metadata_table if row.property not in (REASON_PROPERTY, RANK_PROPERTY)]
    item.metadata_table = [
        MetadataRow(REASON_PROPERTY, reason),
        MetadataRow(RANK_PROPERTY, f"{rank} of {count}"),
        *others,
    ]


def _turn_numbers(turns: Sequence[int]) -> str:
    if not turns:
        return ""
    return f" ({'turn' if len(turns) == 1 else 'turns'} {figures.steps((turns[0], turns[-1]))})"
