"""Pairs each call that a model asked for with the run that carried it out, and makes a run where there is no span.

Every plausible pair gets its `Evidence`, the pairs are sorted by it, and each is taken unless one side has been:

    request   look(city="Oslo") -> Rain      spans   A  look, city Rome     Oslo-B  same result      taken
    request   look(city="Rome") -> ?                 B  look, result Rain   Rome-A  same arguments   taken
                                                                            Rome-B  in order         B is gone

So an order or a time never takes the span that another request's id or content points to.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from enum import IntEnum
from functools import lru_cache
from itertools import takewhile
from typing import Any, NamedTuple

from otel_runtree.dialects.discovery import unknown_names
from otel_runtree.dialects.failure import asks_for_approval, reads_as_failure
from otel_runtree.tree.evidence import calls as tests
from otel_runtree.tree.hierarchy import Tree
from otel_runtree.tree.results import has_a_value
from otel_runtree.tree.rules import Rule
from otel_runtree.tree.run import Request, Run
from otel_runtree.tree.search import MAX_CANDIDATES, bounded
from otel_runtree.tree.wording import is_distinctive, main_argument, name_key, without_spaces

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_WORDS = re.compile(r"[\w-]+")


class Naming(IntEnum):
    """How surely a run is a call of the requested name."""

    OTHER = 0
    NAMELESS_TOOL = 1
    UNTYPED_SPAN = 2
    """The name is one word of the span's, as in `tool: get_weather`."""
    AGENT = 3
    """A delegation may have both a tool's span and an agent's. The first is the call's, and they are merged later."""
    TOOL = 4


_TOO_VAGUE_FOR_ORDER = (Naming.UNTYPED_SPAN, Naming.NAMELESS_TOOL)


class Evidence(NamedTuple):
    """What speaks for a pair, the weightiest first: ids, then content, then nesting, and last the clocks."""

    same_id: bool
    naming: Naming
    only_result: bool
    """No other run of the name gave this result. Many give the same `ok`, which counts for less."""
    equal_arguments: bool
    holds_arguments: bool
    same_result: bool
    is_near: bool
    """The smallest span around the run that holds any model call holds the one that asked."""
    in_order_beside: bool
    """Their agent has as many such runs as requests, and both have the same place among them."""
    in_time_beside: bool
    in_time: bool
    in_order: bool

    def rule(self) -> Rule | None:
        """The best reason for the pair, or None if a name is all that the two share."""
        if self.same_id:
            return Rule.SAME_ID
        if self.only_result or (self.same_result and self.holds_arguments):
            return Rule.SAME_RESULT
        if self.holds_arguments:
            return Rule.SAME_ARGUMENTS
        if self.in_order_beside or self.in_time_beside:
            return Rule.SAME_ENCLOSING_RUN
        return Rule.SAME_TIME if self.in_time else Rule.SAME_ORDER if self.in_order else None


def join_calls(tree: Tree) -> None:
    _find_resumed_calls(tree)
    requests = [request for llm in tree.llms for request in llm.requests]
    if not requests:
        return
    uses = Counter(request.call.id for request in requests)
    for request in requests:
        request.id_is_shared = uses[request.call.id] > 1
    _pair_sole_ids(tree, requests)
    waiting = [request for request in requests if not request.run]
    # The pairs that were taken can leave as many runs as requests, which the next round then pairs in order.
    while waiting and _Assignment(tree, waiting).assign():
        waiting = [request for request in waiting if not request.run]
    # A length limit may have left nothing of a call but its place in the list.
    made = [_tool_run_for(tree, request) for request in waiting if request.call.name or request.result]
    _clear_unrequested_spans(tree, requests)
    tree.relink(made)
    strays = [request for request in requests if request.run and not tests.is_beside_the_request(request, request.run)]
    for request in strays:
        assert request.run
        tree.decisions.move(Rule.FOLLOWS_ITS_REQUEST, request.run, request.llm.parent)
    if strays:
        tree.relink()


def _find_resumed_calls(tree: Tree) -> None:
    """A call that an earlier trace asked for may run in this one. Its span precedes the call that reads its result."""
    for llm in tree.llms[:_FEW_RUNS]:
        if not (llm.replayed_count and llm.inputs[-1].role == "tool" and not llm.previous):
            continue
        calls = next((message.calls for message in reversed(llm.inputs) if message.role == "assistant"), ())
        tools = tree.of_kind("tool")
        for call in (call for call in calls if call.id):
            own = [run for run in tools if run.call_id == call.id]
            own += [run for run in tools if not run.call_id and run.name == call.name and run.start <= llm.start]
            if own and not any(request.call.id == call.id for other in tree.llms for request in other.requests):
                own[0].call_id, llm.resumed = call.id, [*llm.resumed, own[0]]


def _pair_sole_ids(tree: Tree, requests: Sequence[Request]) -> None:
    """Nothing outranks an id that one request and one run have, and most calls need no more than that."""
    holders: dict[str | None, list[Run]] = {}
    for run in tree.by_start:
        holders.setdefault(run.call_id, []).append(run)
    for request in requests:
        runs = holders.get(request.call.id, ()) if request.call.id and not request.id_is_shared else ()
        if len(runs) == 1 and not tests.contains_the_request(request, runs[0]) and tests.has_the_id(request, runs[0]):
            _join(tree, Rule.SAME_ID, request, runs[0])


def _clear_unrequested_spans(tree: Tree, requests: Sequence[Request]) -> None:
    """Some tool spans that no request took record no call of their own."""
    for run in tree.of_kind("tool"):
        # No provider takes a name in brackets for a tool's. It labels a framework's own record of several calls.
        if not run.request and run.name.startswith("(") and run.name.endswith(")"):
            tree.decisions.reclassify(Rule.LOOP_STEP, run, "chain", is_wrapper=True)
    unrequested = [run for run in tree.of_kind("tool") if not (run.request or run.members)]
    requested = {
        _call_key(request.run): request.run
        for request in (requests if unrequested else ())
        if request.run and request.run.spans and not (request.id_is_shared and request.call.id)
    }
    for run in unrequested:
        if (other := requested.get(_call_key(run))) and _merge_attempts(tree, other, run):
            continue
        is_blank = not (run.name_is_chosen or run.call_id or run.recorded_arguments()) and _only_waited(run)
        if is_blank and run.stated("model"):
            tree.decisions.reclassify(Rule.LOOP_STEP, run, "chain", is_wrapper=True)


def _merge_attempts(tree: Tree, requested: Run, other: Run) -> bool:
    """A call that waits for approval has one span for when it stopped, and one for when it was settled."""
    assert requested.request
    waited, settled = sorted((requested, other), key=lambda run: run.start)
    is_one_call = settled.outcome or waited.call_id or waited.is_paused
    if not (is_one_call and requested.request.llm.start <= waited.start and _only_waited(waited)):
        return False
    outcome = settled.status, settled.is_paused, settled.result
    tree.decisions.drop(Rule.PAUSED_ATTEMPT, waited, waited.result)
    tree.decisions.merge(Rule.PAUSED_ATTEMPT, requested, other)
    requested.status, requested.is_paused, requested.result = outcome
    return True


class _Assignment:
    def __init__(self, tree: Tree, requests: Sequence[Request]) -> None:
        self._tree, self._requests = tree, requests
        self._pools: dict[Hashable, list[Run]] = {}
        """The free runs in order of start, by their call id and by each name that they may have been asked for by."""
        self._naming: dict[tuple[Hashable, Run], Naming] = {}
        self._in_order: dict[tuple[Request, Run], bool] = {}
        """The pairs that have the same place among their likes, and whether that is so within their agent."""
        self._outcomes: Counter[tuple[str, str]] = Counter()
        self._surroundings = _Surroundings(tree)
        _pass_openings_up(tree)
        self._askers: dict[Hashable, list[Request]] = {}
        """The requests by the same keys, in order of their model calls."""
        for request in requests:
            for key in _keys_of(request):
                self._askers.setdefault(key, []).append(request)
        for run in tree.by_start:
            if not run.request and run.parent and run.kind not in ("llm", "embedding"):
                if outcome := run.outcome:
                    self._outcomes[run.name, without_spaces(outcome)] += 1
                for key, naming in _keys_of_run(run):
                    if key in self._askers and (key, run) not in self._naming:
                        self._pools.setdefault(key, []).append(run)
                        self._naming[key, run] = naming

    def assign(self) -> bool:
        """Return whether any pair was taken."""
        ranked = []
        for number, (request, runs) in enumerate(self._candidates().items()):
            for run in runs:
                if (evidence := self._weigh(request, run)) and (rule := evidence.rule()):
                    # Of equal pairs the later model call wins, since a call with no span precedes its retry.
                    ranked.append(((evidence, request.llm.start, -number, -run.start), rule, request, run))
        for _, rule, request, run in sorted(ranked, key=lambda pair: pair[0], reverse=True):
            if not (request.run or run.request):
                _join(self._tree, rule, request, run)
        return bool(ranked)

    def _candidates(self) -> dict[Request, dict[Run, None]]:
        """For each request the runs worth weighing, found through dictionaries and never by trying every pair."""
        found: dict[Request, dict[Run, None]] = {request: {} for request in self._requests}
        for key, pool in self._pools.items():
            requests = self._askers[key]
            for content in _CONTENTS if len(requests) + len(pool) > 2 else ():
                for likes, runs in _groups(requests, pool, content):
                    self._note_order(key, likes, runs, found)
                    for request in likes:
                        if len(runs) <= _FEW_RUNS or not found[request]:
                            found[request] |= dict.fromkeys(_around(request, runs))
            # Equal content has singled runs out for most requests. The others are compared with all that fit in time.
            unsettled = [request for request in requests if not found[request] or len(pool) <= _FEW_RUNS]
            self._note_order(key, requests, pool, found)
            is_comparable = len(pool) <= MAX_CANDIDATES or any(run.recorded_arguments() for run in pool)
            for request in unsettled:
                if is_comparable or not found[request]:
                    found[request] |= dict.fromkeys(_around(request, pool))
        return found

    def _note_order(
        self, key: Hashable, requests: list[Request], runs: list[Run], found: dict[Request, dict[Run, None]]
    ) -> None:
        """As many runs as requests go first with first, which holds however far the tools' clock is off."""
        best = max([self._naming[key, run] for run in runs])
        if best in _TOO_VAGUE_FOR_ORDER:
            return
        runs = [run for run in runs if self._naming[key, run] == best]
        by_place = _groups(requests, runs, _PLACE)
        for is_beside, (likes, pool) in ((False, (requests, runs)), *((True, group) for group in by_place)):
            for request, run in zip(likes, pool, strict=True) if len(likes) == len(pool) else ():
                self._in_order[request, run] = is_beside or self._in_order.get((request, run), False)
                found[request][run] = None

    def _weigh(self, request: Request, run: Run) -> Evidence | None:
        """None if something rules the pair out."""
        if tests.contains_the_request(request, run) or tests.has_another_calls_id(request, run):
            return None
        same_id, same_result = tests.has_the_id(request, run), tests.gave_the_result(request, run)
        naming = max([self._naming.get((key, run), Naming.OTHER) for key in _keys_of(request)])
        is_in_time = tests.is_in_time(request, run)
        if not same_id and (not naming or tests.was_given_other_arguments(request, run)):
            return None
        if not (same_id or is_in_time) and tests.gave_another_result(request, run):
            return None
        holds_arguments = tests.was_given_the_arguments(request, run) or self._surroundings.opens_with(run, request)
        in_order = self._in_order.get((request, run)) if request.llm.span.trace_id == run.span.trace_id else None
        return Evidence(
            same_id,
            naming,
            same_result and self._outcomes[run.name, without_spaces(run.outcome)] == 1,
            holds_arguments and (run.opened_by is request or request.arguments == run.recorded_arguments()),
            holds_arguments,
            same_result,
            self._surroundings.is_near(request.llm, run),
            bool(in_order),
            is_in_time and tests.is_beside_the_request(request, run),
            is_in_time,
            in_order is not None,
        )


class _Surroundings:
    """Tells in constant time whether a span holds a model call. Runs are listed parents first, so each has a range."""

    def __init__(self, tree: Tree) -> None:
        self._place = {run: at for at, run in enumerate(tree.runs)}
        self._last = dict(self._place)
        holders: dict[Run, Run] = {}
        self._first_llm = holders
        for run in reversed(tree.runs):
            if run.parent:
                self._last[run.parent] = max(self._last[run.parent], self._last[run])
                if run.kind == "llm" or run in holders:
                    holders[run.parent] = holders.get(run, run)
        self._home: dict[Run | None, Run] = {}
        for run in tree.runs:
            if run.parent and (home := run.parent if run.parent in holders else self._home.get(run.parent)):
                self._home[run] = home

    def opens_with(self, run: Run, request: Request) -> bool:
        """Whether the first model call in a run was given the request's task, as a sub-agent is."""
        if not ((llm := self._first_llm.get(run)) and llm.inputs):
            return False
        return is_distinctive(task := main_argument(request.arguments)) and task in llm.inputs[-1].text

    def is_near(self, llm: Run, run: Run) -> bool:
        home = self._home.get(run)
        # Some loops run a step's tools at the start of the next step, beside the model call that reads their results.
        if not home or (home is not run.enclosing_run and run.end <= llm.start):
            return False
        return self._place[home] <= self._place[llm] <= self._last[home]


def _keys_of(request: Request) -> tuple[Hashable, ...]:
    return ("id", request.call.id), name_key(request.call.name), request.llm.enclosing_run


def _keys_of_run(run: Run) -> Iterator[tuple[Hashable, Naming]]:
    if run.call_id:
        yield ("id", run.call_id), Naming.OTHER
    if run.kind != "chain":
        yield name_key(run.name), Naming.AGENT if run.kind == "agent" else Naming.TOOL
    if run.kind == "chain" or not run.name_is_chosen:
        yield from _keys_of_words(run.name)
    if run.kind == "chain" and run.spans and not (run.kind_is_stated or run.is_wrapper):
        # A span of an unknown convention has the tool's name under some key.
        yield from ((name_key(name), Naming.UNTYPED_SPAN) for name in unknown_names(run.spans[0].fields))
    if run.kind == "tool" and not run.name_is_chosen:
        yield run.enclosing_run, Naming.NAMELESS_TOOL


@lru_cache(maxsize=1024)
def _keys_of_words(name: str) -> list[tuple[Hashable, Naming]]:
    return [(name_key(word), Naming.UNTYPED_SPAN) for word in (name, *_WORDS.findall(name))]


def _only_waited(run: Run) -> bool:
    return asks_for_approval(run.outcome) if has_a_value(run.outcome) else run.status != "error"


def _call_key(run: Run) -> Hashable:
    """A framework may pass the tool an object of its own, which lies at another address each time."""
    return run.name, run.call_id or _ADDRESS.sub("", repr(run.recorded_arguments()))


def _arguments_key(arguments: Any) -> Hashable:
    return frozenset(map(repr, arguments.items())) if type(arguments) is dict else repr(arguments)


class _Likeness(NamedTuple):
    """What a request and a run are grouped by. A side whose key is None is in no group."""

    of_request: Callable[[Request], Hashable]
    of_run: Callable[[Run], Hashable]


def _read_result(request: Request) -> str | None:
    return without_spaces(request.result.text) or None if request.result else None


_PLACE = _Likeness(lambda request: (request.llm.enclosing_run,), lambda run: (run.enclosing_run,))
_CONTENTS = (
    _Likeness(lambda request: request, lambda run: run.opened_by),
    _Likeness(
        lambda request: (_arguments_key(request.arguments), _read_result(request)),
        lambda run: (_arguments_key(run.recorded_arguments()), without_spaces(run.outcome)),
    ),
    _Likeness(_read_result, lambda run: without_spaces(run.outcome) or None),
    _Likeness(lambda request: _arguments_key(request.arguments), lambda run: _arguments_key(run.recorded_arguments())),
)
# A tool that ran no more often than this is compared with every request for it, whatever the clocks say.
_FEW_RUNS = 16


def _groups(
    requests: Sequence[Request], runs: Sequence[Run], likeness: _Likeness
) -> list[tuple[list[Request], list[Run]]]:
    """The requests and the runs that are alike. Each group keeps the order in which they are given."""
    groups: dict[Hashable, tuple[list[Request], list[Run]]] = {}
    for request in requests:
        groups.setdefault(likeness.of_request(request), ([], []))[0].append(request)
    for run in runs:
        if (key := likeness.of_run(run)) is not None and key in groups:
            groups[key][1].append(run)
    return [group for group in groups.values() if group[1]]


def _around(request: Request, runs: list[Run]) -> Iterator[Run]:
    """The runs that started between the request and the reading of its result, and the nearest one on either side."""
    if len(runs) <= _FEW_RUNS:
        yield from runs
        return
    first = bisect_left(runs, request.llm.start, key=lambda run: run.start)
    later = (runs[at] for at in range(first, len(runs)))
    within = list(bounded(request.llm, takewhile(lambda run: tests.is_in_time(request, run), later)))
    yield from runs[max(first - 1, 0) : first + len(within) + 1]


def _pass_openings_up(tree: Tree) -> None:
    """The spans around a sub-agent's first model call were opened by the same request as it."""
    for llm in tree.llms:
        above = llm.parent
        while llm.opened_by and above and not above.opened_by and above is not llm.opened_by.llm.parent:
            above.opened_by = llm.opened_by
            above = above.parent if above.kind == "chain" or _is_all_of_a_tool(above) else None


def _is_all_of_a_tool(run: Run) -> bool:
    outer = run.enclosing_run
    return run.kind == "agent" and outer is not None and outer.kind == "tool" and len(outer.members) == 1


def _join(tree: Tree, rule: Rule, request: Request, run: Run) -> None:
    request.run, request.rule, run.request = run, rule, request
    tree.decisions.note("paired", rule, run, request.llm)
    if run.kind == "chain":
        tree.decisions.reclassify(rule, run, "tool")
    if run.kind == "tool" and not run.name_is_chosen:
        run.name, run.name_is_chosen = request.call.name or run.name, True
        run.result = run.result or run.spans[0].fields.result()


def _tool_run_for(tree: Tree, request: Request) -> Run:
    llm, result = request.llm, request.result
    end = max(llm.end, request.read_by.start) if request.read_by else llm.end
    run = Run(f"{llm.id}:{request.position:06}", [], "tool", request.call.name or "tool", llm.end, end)
    run.name_is_chosen, run.request, request.run = True, request, run
    tree.decisions.move(None, run, llm.parent)
    tree.decisions.note("made_up", Rule.CALL_WITHOUT_SPAN, run, llm)
    if result and reads_as_failure(result.text):
        run.status = "error"
    elif not request.read_by:
        run.status = None
    return run
