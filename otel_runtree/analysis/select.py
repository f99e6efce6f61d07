"""Chooses the runs that are most worth a person's time, and says why."""

from __future__ import annotations

import hashlib
import heapq
from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TypeVar

from otel_runtree.analysis.display import figures
from otel_runtree.analysis.groups import key_of
from otel_runtree.analysis.index import Index
from otel_runtree.analysis.rows import RANK_PROPERTY, REASON_PROPERTY
from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import MetadataRow
from otel_runtree.pipeline.signals.signal import Signal

T = TypeVar("T")

_RECOVERED = "recovered_failure"
# How strongly each says that the user did not get what they asked for. They are judgements, and fitted to no data.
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
# Runs with one finding fill at most half of a selection, though always this many, while others are left.
_ALWAYS_ALIKE = 10
# These come with many a failure, and do not make it another one.
_INCIDENTAL = {"long_run", "high_cost", _RECOVERED}
# The reason is one row of a table, so further signals are only counted.
_SIGNALS_IN_REASON = 4


class Choice(NamedTuple):
    id: str
    is_control: bool
    failures: int
    turns: int


class _Finding(NamedTuple):
    """Something that a run shows."""

    signal: str
    about: str | None
    """The tool, or else the agent."""


class _Candidate(NamedTuple):
    id: str
    findings: frozenset[_Finding]
    length: float
    """The share of its agent's runs that are shorter. It counts for less than any finding."""
    task: int
    """Equal for runs that were asked the same."""
    failures: int
    turns: int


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

    def draw(run: _Candidate) -> bytes:
        return hashlib.sha256(f"{seed} {run.id}".encode()).digest()

    wanted = int(count * controls + 0.5)
    drawn = list(islice(_round_robin(heapq.nsmallest(wanted, stratum, draw) for stratum in strata), wanted))
    taken = {run.id for run in drawn}
    rests = [[run for run in stratum if run.id not in taken] for stratum in strata]
    most_alike = max(_ALWAYS_ALIKE, count // 2)
    shares = _shares(count, [len(stratum) for stratum in strata], [len(rest) for rest in rests])
    shown: Counter[_Finding] = Counter()
    rankings = [islice(_ranked(rest, shown, most_alike), share) for rest, share in zip(rests, shares, strict=True)]
    chosen = [(run, False) for run in _round_robin(rankings)] + [(run, True) for run in drawn]
    return [Choice(run.id, is_control, run.failures, run.turns) for run, is_control in chosen]


def _shares(count: int, sizes: Sequence[int], left: Sequence[int]) -> list[int]:
    """How many ranked runs each stratum adds to its controls, so that the strata are as even as their sizes allow."""
    totals = Counter(islice(_round_robin([at] * min(size, count) for at, size in enumerate(sizes)), count))
    return [totals[at] - (size - left[at]) for at, size in enumerate(sizes)]


def _round_robin(groups: Iterable[Iterable[T]]) -> Iterator[T]:
    sources = deque(map(iter, groups))
    while sources:
        source = sources.popleft()
        for value in islice(source, 1):
            yield value
            sources.append(source)


def _candidates(index: Index, condition: str, stratify: str | None, without: Collection[str]) -> list[list[_Candidate]]:
    """By stratum, the largest first."""
    key, parameter = key_of(index, stratify) if stratify else ("NULL", "")
    findings = defaultdict(set)
    for number, name, about in index.query(
        f"SELECT number, name, coalesce(tool, agent) FROM signals WHERE {condition}"
    ):
        findings[number].add(_Finding(name, about))
    for number, tool in index.query(f"SELECT number, name FROM parts WHERE failures AND kind = 'tool' AND {condition}"):
        if not any(about == tool for _, about in findings[number]):
            findings[number].add(_Finding(_RECOVERED, tool))
    columns = f"number, id, agent, text_hash(task), failures, turns, {key}"
    rows = index.query(f"SELECT {columns} FROM items WHERE {condition} ORDER BY id", {"by": parameter})
    lengths = defaultdict(list)
    for _, _, agent, _, _, turns, _ in rows:
        lengths[agent].append(turns)
    for its_lengths in lengths.values():
        its_lengths.sort()
    strata = defaultdict(list)
    # Runs with equal findings share one set, which saves memory.
    distinct: dict[frozenset[_Finding], frozenset[_Finding]] = {}
    for number, item_id, agent, task, failures, turns, stratum in rows:
        if item_id not in without:
            found = frozenset(findings.get(number) or ([_Finding(_RECOVERED, agent)] if failures else ()))
            length = bisect_left(lengths[agent], turns) / len(lengths[agent])
            strata[stratum].append(
                _Candidate(item_id, distinct.setdefault(found, found), length, task, failures, turns)
            )
    return sorted(strata.values(), key=len, reverse=True)


def _ranked(runs: Sequence[_Candidate], shown: Counter[_Finding], most_alike: int) -> Iterator[_Candidate]:
    """Each next run is the one that shows most, given what the runs before it have shown, in any stratum."""
    queues = _alike(runs)
    taken = [0] * len(queues)

    def order(at: int) -> tuple[bool, bool, float, int]:
        run = queues[at][taken[at]]
        # Sorted, because a sum of floats depends on its order, and a set's order differs from process to process.
        worth = sum(sorted(_WEIGHTS[one.signal] / (1 + shown[one] / _HALVED_AFTER) for one in run.findings))
        main = [one for one in run.findings if one.signal not in _INCIDENTAL] or run.findings
        has_had_its_share = bool(main) and all(shown[one] >= most_alike for one in main)
        return has_had_its_share, not run.findings, -worth - run.length, at

    # A queue's worth only falls as other runs are chosen, so it is worked out again only when the queue comes up.
    heap = sorted(map(order, range(len(queues))))
    while heap:
        known = heapq.heappop(heap)
        at = known[-1]
        if known == order(at):
            run = queues[at][taken[at]]
            shown.update(run.findings)
            taken[at] += 1
            yield run
        if taken[at] < len(queues[at]):
            heapq.heappush(heap, order(at))


def _alike(runs: Sequence[_Candidate]) -> list[list[_Candidate]]:
    """The runs with equal findings, longest first, but with every task once before any comes again."""
    queues = defaultdict(list)
    seen: Counter[tuple[frozenset[_Finding], int]] = Counter()
    for run in sorted(runs, key=lambda run: -run.length):
        queues[run.findings].append((seen[run.findings, run.task], run))
        seen[run.findings, run.task] += 1
    return [[run for _, run in sorted(queue, key=lambda pair: pair[0])] for queue in queues.values()]


def add_reason(item: Item, choice: Choice, signals: Sequence[Signal], rank: int, count: int) -> None:
    """Put the reason at the top of the table that Potato and the viewer show, in place of an earlier one."""
    reasons = ["it was drawn at random, as a control"] if choice.is_control else []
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
