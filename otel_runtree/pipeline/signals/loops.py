"""Signals of a loop: the same call repeated, two calls in turn, or one tool that fails with changing arguments.

Polling repeats a call too, but is no loop. If three `check(id=7)` calls return "pending", "pending" and "done", they
made progress. If all three return "pending", they are stuck, and give a `repeated_call` signal.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import groupby

import msgspec

from otel_runtree.pipeline.signals.calls import MASK, PairedCall, turns_of
from otel_runtree.pipeline.signals.signal import Signal

# A second try is ordinary, but a third with nothing changed is a loop.
_MIN_TRIES = 3
# The shortest alternation is A, B, A, B.
_MIN_ALTERNATION = 4
# Equal calls that are further apart than this are a recurring check, such as `git status`, and not a loop.
_MAX_CALLS_APART = 4
_encode = msgspec.json.Encoder(order="sorted").encode


def loop_signals(calls: list[PairedCall]) -> list[Signal]:
    requests = [_request(call) for call in calls]
    stuck = _without_progress(calls, requests)
    return [*_drifting(calls), *_alternating(calls, requests, stuck), *_repeated(calls, requests, stuck)]


def _request(call: PairedCall) -> Hashable:
    """A key that is equal for two calls with the same agent, tool and arguments, in whatever order."""
    turn = call.turn
    # Masked arguments may have differed, so such a call equals no other, unless it failed.
    if MASK in turn.text and not call.failed:
        return call.at
    return turn.agent_id, call.tool, turn.text if turn.arguments is None else _encode(turn.arguments)


def _without_progress(calls: list[PairedCall], requests: list[Hashable]) -> set[int]:
    """The positions of the calls that failed, or whose result equals the last result of the same request."""
    stuck = set()
    last_results: dict[Hashable, str | None] = {}
    for position in reversed(range(len(calls))):
        call = calls[position]
        key = requests[position], call.exchange
        # A loop often ends in a call that is refused or never answered, which is no progress.
        if call.failed or (call.result is not None and call.result == last_results.setdefault(key, call.result)):
            stuck.add(position)
    # A call such as `sleep` between two polls gives the same result every time, but is part of the polling.
    polls = {at for at, call in enumerate(calls) if at not in stuck and call.result is not None}
    beside_polls = {at + side for at in polls for side in (-1, 1)} & stuck
    waits = {at for at in beside_polls if requests[max(at - 1, 0) : at + 2].count(requests[at]) == 1}
    return stuck - {at for at in waits if not calls[at].failed}


def _alternating(calls: list[PairedCall], requests: list[Hashable], stuck: set[int]) -> list[Signal]:
    """Find two calls that take turns. They are removed from `stuck`, so that one loop gives only one signal."""

    def repeats_the_last_but_one(position: int) -> bool:
        call, earlier = calls[position], calls[position - 2]
        return (
            requests[position - 1] != requests[position] == requests[position - 2]
            and (call.result, call.exchange) == (earlier.result, earlier.exchange)
            # An agent that hands the conversation to another gets no result.
            and (position in stuck or (call.result is None and call.turn.addressee is not None))
        )

    signals = []
    reported: set[int] = set()
    for repeats, group in groupby(range(2, len(calls)), repeats_the_last_but_one):
        positions = list(group)
        loop = range(positions[0] - 2, positions[-1] + 1)
        if repeats and len(loop) >= _MIN_ALTERNATION:
            first, second = calls[loop[0]], calls[loop[1]]
            message = f"{first.tool} and {second.tool} alternated for {len(loop)} calls with no change in their results"
            turns = turns_of(calls[loop.start : loop.stop])
            signals.append(Signal("alternating_calls", message, turns, first.turn.agent_id, first.tool))
            reported.update(loop)
    stuck -= reported
    return signals


def _repeated(calls: list[PairedCall], requests: list[Hashable], stuck: set[int]) -> Iterator[Signal]:
    streaks: list[list[int]] = []
    latest: dict[Hashable, list[int]] = {}
    tasks: defaultdict[str | None, int] = defaultdict(int)
    for position, call in enumerate(calls):
        # A sub-agent that is given a new task starts afresh.
        if call.turn.addressee:
            tasks[call.turn.addressee] += 1
        key = requests[position], tasks[call.turn.agent_id]
        if position not in stuck:
            latest.pop(key, None)
        elif (streak := latest.get(key)) and _continues(calls[streak[-1]], call, position - streak[-1]):
            streak.append(position)
        else:
            latest[key] = [position]
            streaks.append(latest[key])
    for streak in streaks:
        if len(streak) >= _MIN_TRIES:
            call = calls[streak[0]]
            outcome = "error" if call.failed else "result"
            message = f"{call.tool} was called {len(streak)} times with the same arguments and the same {outcome}"
            yield Signal(
                "repeated_call", message, turns_of([calls[at] for at in streak]), call.turn.agent_id, call.tool
            )


def _continues(earlier: PairedCall, call: PairedCall, calls_apart: int) -> bool:
    """True if the call extends a streak. A new user message ends a streak of equal results, but not of failures."""
    is_same_exchange = call.exchange == earlier.exchange
    return call.result == earlier.result and calls_apart <= _MAX_CALLS_APART and (call.failed or is_same_exchange)


def _drifting(calls: list[PairedCall]) -> Iterator[Signal]:
    by_tool = defaultdict(list)
    for call in calls:
        by_tool[call.turn.agent_id, call.tool].append(call)
    for (agent, tool), tries in by_tool.items():
        for failed, group in groupby(tries, lambda call: call.failed):
            streak = list(group)
            # Parallel calls are one try: none of them was changed because another had failed.
            rounds = len({call.turn.requested_by or call.at for call in streak})
            if failed and rounds >= _MIN_TRIES and len(set(map(_request, streak))) > 1:
                message = f"{tool} failed {len(streak)} times in a row while its arguments changed"
                yield Signal("drifting_arguments", message, turns_of(streak), agent, tool)
