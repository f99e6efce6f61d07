"""Pairs each call that a model asked for with the run that carried it out, and makes a run where there is no span.

Every request tries one rank of evidence before any tries the next, so a name or a time never takes the span that
another request's id or arguments point to. Within a rank, the lower ranks choose between equal candidates.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import takewhile
from typing import Any

from otel_runtree.dialects.failure import reads_as_failure
from otel_runtree.tree.evidence.calls import gave_the_result, is_beside_the_request, is_in_time
from otel_runtree.tree.evidence.table import Rank, weigh
from otel_runtree.tree.hierarchy import Tree, in_time
from otel_runtree.tree.rules import Rule
from otel_runtree.tree.run import Request, Run
from otel_runtree.tree.search import MAX_CANDIDATES, bounded, unexpired
from otel_runtree.tree.wording import name_key, without_spaces

_WORDS = re.compile(r"[\w-]+")

# Yields the runs of a pool that a request may take. A pool is in order of start.
Scope = Callable[[Request, list[Run]], Iterator[Run]]


def join_calls(tree: Tree) -> None:
    # From the last model call back, so that a call with no span cannot take the span of a later, similar call.
    requests = [request for llm in reversed(tree.llms) for request in llm.requests]
    if not requests:
        return
    uses = Counter(request.call.id for request in requests)
    for request in requests:
        request.id_is_shared = uses[request.call.id] > 1
    by_id = ((run.call_id, run) for run in tree.by_start if run.call_id)
    waiting = _pair(tree, requests, lambda request: request.call.id, by_id, Rank.ID, _ANY_TIME)
    if waiting:
        _pair_by_name(tree, waiting)
    # A length limit may have left nothing of a call but its place in the list.
    made = [
        _tool_run_for(tree, request) for request in waiting if not request.run and (request.call.name or request.result)
    ]
    moved = False
    for request in requests:
        run = request.run
        if run and run.spans and not is_beside_the_request(request, run):
            tree.decisions.move(Rule.FOLLOWS_ITS_REQUEST, run, request.llm.parent)
            moved = True
    if waiting or moved:
        tree.relink(made)


def _pair_by_name(tree: Tree, waiting: Sequence[Request]) -> None:
    for llm in tree.llms:
        above = llm.parent
        while llm.opened_by and above and not above.opened_by and above is not llm.opened_by.llm.parent:
            above.opened_by = llm.opened_by
            above = above.parent if above.kind == "chain" or _is_all_of_a_tool(above) else None
    free = [run for run in tree.by_start if not run.request and run.parent and run.kind not in ("llm", "embedding")]

    def named(request: Request) -> str:
        return name_key(request.call.name)

    # A delegation may have both a tool's span and an agent's. The first is the call's, and the two are merged later.
    for kinds in (("tool", "retriever"), ("agent",)):
        typed = [(name_key(run.name), run) for run in free if run.kind in kinds] if waiting else []
        waiting = _pair_without_ids(tree, waiting, named, typed, trusts_names=True) if typed else waiting
    if waiting:
        # An untyped span may say more than the name, as in "tool: get_weather".
        untyped = (run for run in free if not run.request and (run.kind == "chain" or not run.name_is_chosen))
        by_word = [(key, run) for run in untyped for key in {*map(name_key, (run.name, *_WORDS.findall(run.name)))}]
        waiting = _pair_without_ids(tree, waiting, named, by_word)
    if waiting:
        nameless = [(run.enclosing_run, run) for run in free if run.kind == "tool" and not run.name_is_chosen]
        _pair_without_ids(tree, waiting, lambda request: request.llm.enclosing_run, nameless)


def _is_all_of_a_tool(run: Run) -> bool:
    outer = run.enclosing_run
    return run.kind == "agent" and outer is not None and outer.kind == "tool" and len(outer.members) == 1


def _pair_without_ids(
    tree: Tree,
    waiting: Sequence[Request],
    key: Callable[[Request], Hashable],
    keyed: Sequence[tuple[Hashable, Run]],
    *,
    trusts_names: bool = False,
) -> Sequence[Request]:
    """With `trusts_names` the runs are known to be calls of that name, so their number and order count too."""
    wanted = Counter(map(key, waiting))
    keyed = [(run_key, run) for run_key, run in keyed if run_key in wanted and not run.request]
    offered = Counter(run_key for run_key, _ in keyed)
    # One request and one run of a name need no search.
    if contested := [
        (run_key, run) for run_key, run in keyed if not trusts_names or wanted[run_key] + offered[run_key] > 2
    ]:
        waiting = _pair_by_content(tree, waiting, key, contested)
    if trusts_names:
        by_place = [((run_key, run.enclosing_run), run) for run_key, run in keyed]
        waiting = _pair_in_order(tree, waiting, lambda request: (key(request), request.llm.enclosing_run), by_place)
    waiting = _pair(tree, waiting, key, keyed, Rank.NESTING, (_in_time,))
    waiting = _pair(tree, waiting, key, keyed, Rank.TIME, (_in_time,))
    return _pair_in_order(tree, waiting, key, keyed) if trusts_names else waiting


def _pair_by_content(
    tree: Tree, waiting: Sequence[Request], key: Callable[[Request], Hashable], keyed: Sequence[tuple[Hashable, Run]]
) -> Sequence[Request]:
    def result(request: Request) -> str:
        return without_spaces(request.result.text) if request.result else ""

    # Many calls give the same `ok`, so a result alone settles it only where no other run gave that result.
    outcomes = {run: without_spaces(run.outcome) for _, run in keyed}
    counts = Counter((run_key, outcomes[run]) for run_key, run in keyed)
    unique = (
        ((run_key, outcomes[run]), run)
        for run_key, run in keyed
        if outcomes[run] and counts[run_key, outcomes[run]] == 1
    )
    waiting = _pair(
        tree, waiting, lambda request: (key(request), result(request)), unique, Rank.CONTENT, (_at_any_time,)
    )
    failed = ((run_key, run) for run_key, run in keyed if run.exception and counts[run_key, outcomes[run]] == 1)
    waiting = _pair(tree, waiting, key, failed, Rank.CONTENT, (_with_the_result,))
    keyed = [
        (run_key, run) for run_key, run in keyed if not run.request and (run.opened_by or run.recorded_arguments())
    ]
    exact = [((run_key, _arguments_key(run.recorded_arguments())), run) for run_key, run in keyed]

    def asked(request: Request) -> Hashable:
        return key(request), _arguments_key(request.arguments)

    both = (((run_key, outcomes[run]), run) for run_key, run in exact if outcomes[run])
    waiting = _pair(tree, waiting, lambda request: (asked(request), result(request)), both, Rank.CONTENT, _ANY_TIME)
    waiting = _pair_in_order(
        tree,
        waiting,
        lambda request: (asked(request), request.llm.enclosing_run),
        [((run_key, run.enclosing_run), run) for run_key, run in exact],
    )
    waiting = _pair(tree, waiting, asked, exact, Rank.CONTENT, _ANY_TIME)
    return _pair(tree, waiting, key, keyed, Rank.CONTENT, (_in_time_and_beside, _in_time))


def _pair_in_order(
    tree: Tree, waiting: Sequence[Request], key: Callable[[Request], Hashable], keyed: Sequence[tuple[Hashable, Run]]
) -> Sequence[Request]:
    """As many runs as requests are paired first with first, which holds however far the tools' clock is off."""
    groups: dict[Hashable, tuple[list[Request], list[Run]]] = {}
    for request in sorted(waiting, key=lambda request: (in_time(request.llm), request.position)):
        groups.setdefault(key(request), ([], []))[0].append(request)
    for run_key, run in keyed:
        if run_key in groups and not run.request:
            groups[run_key][1].append(run)
    for requests, runs in groups.values():
        for request, run in zip(requests, runs, strict=True) if len(requests) == len(runs) else ():
            if (evidence := weigh("call", request, run)) and evidence.is_match:
                _join(tree, evidence.rule, request, run)
    return [request for request in waiting if request.run is None]


def _arguments_key(arguments: Any) -> Hashable:
    return frozenset(map(repr, arguments.items())) if type(arguments) is dict else repr(arguments)


def _pair(
    tree: Tree,
    requests: Sequence[Request],
    key: Callable[[Request], Hashable],
    keyed: Iterable[tuple[Hashable, Run]],
    rank: Rank,
    scopes: Sequence[Scope],
) -> Sequence[Request]:
    """Give each request the first run with its key that matches at `rank` or better. Return those left waiting."""
    pools: dict[Hashable, list[Run]] = {}
    for run_key, run in keyed if requests else ():
        pools.setdefault(run_key, []).append(run)
    searches = [(request, pool) for request in requests if (pool := pools.get(key(request)))] if pools else []
    for scope in scopes:
        for request, pool in searches:
            for run in () if request.run else scope(request, pool):
                if (evidence := weigh("call", request, run, rank)) and evidence.is_match:
                    _join(tree, evidence.rule, request, run)
                    break
    return [request for request in requests if request.run is None]


def _in_time(request: Request, pool: list[Run]) -> Iterator[Run]:
    first = bisect_left(pool, request.llm.start, key=lambda run: run.start)
    later = unexpired(pool, lambda run: run.request, first)
    return bounded(request.llm, takewhile(lambda run: is_in_time(request, run), later))


def _in_time_and_beside(request: Request, pool: list[Run]) -> Iterator[Run]:
    return (run for run in _in_time(request, pool) if is_beside_the_request(request, run))


def _at_any_time(request: Request, pool: list[Run]) -> Iterator[Run]:
    """A tool in another process has another clock, so equal ids or arguments hold whatever the times say."""
    return bounded(request.llm, unexpired(pool, lambda run: run.request))


def _with_the_result(request: Request, pool: list[Run]) -> Iterator[Run]:
    """The failed runs whose exception is in the request's result. Many failures are narrowed down by time first."""
    scope = _at_any_time if len(pool) <= MAX_CANDIDATES else _in_time
    return (run for run in (scope(request, pool) if request.result else ()) if gave_the_result(request, run))


_ANY_TIME = (_in_time_and_beside, _in_time, _at_any_time)


def _join(tree: Tree, rule: Rule, request: Request, run: Run) -> None:
    request.run, request.rule, run.request = run, rule, request
    tree.decisions.note("paired", rule, run, request.llm)
    if run.kind == "chain" or (run.kind == "tool" and not run.name_is_chosen):
        run.kind, run.is_wrapper, run.name, run.name_is_chosen = "tool", False, request.call.name or run.name, True
        run.result = run.result or run.spans[0].fields.result()


def _tool_run_for(tree: Tree, request: Request) -> Run:
    llm, result = request.llm, request.result
    end = max(llm.end, request.read_by.start) if request.read_by else llm.end
    run = Run(f"{llm.id}:{request.position:06}", [], "tool", request.call.name or "tool", llm.end, end)
    run.parent, run.name_is_chosen, run.request, request.run = llm.parent, True, request, run
    tree.decisions.note("made_up", Rule.CALL_WITHOUT_SPAN, run, llm)
    if result and reads_as_failure(result.text):
        run.status = "error"
    elif not request.read_by:
        run.status = None
    return run
