"""Pairs each call that a model asked for with the run that carried it out, and makes one where there is no span."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Sequence

from otel_runtree.dialects.failure import reads_as_failure
from otel_runtree.dialects.run import Request, Run
from otel_runtree.tree.hierarchy import Tree, is_above
from otel_runtree.tree.sameness import SLACK_NS
from otel_runtree.tree.wording import argument_values, name_key

_MOST_CANDIDATES = 200
_WORDS = re.compile(r"[\w-]+")

Fit = Callable[[Request, Run], bool]


def join_calls(tree: Tree) -> None:
    requests = [request for llm in tree.of_kind("llm") for request in llm.requests]
    if not requests:
        return
    by_id = _Pools((run.call_id, run) for run in tree.by_start if run.call_id)
    waiting = by_id.claim(requests, lambda request: request.call.id, (_in_same_holder, _anywhere))
    if waiting:
        _claim_by_name(tree, waiting)
        # A tool in another process, whose clock is behind, seems to start before it was asked for.
        for request in waiting:
            if request.run is None:
                by_id.claim_whenever(request)
    # A limit may have left nothing of a call but its place.
    made = [_tool_run_for(request) for request in waiting if not request.run and (request.call.name or request.result)]
    moved = False
    for request in requests:
        run = request.run
        # A span that lost its context belongs with the model call that asked for it.
        if run and run.readings and run.holder is not request.llm.holder:
            run.parent, moved = request.llm.parent, True
    if waiting or moved:
        tree.relink(made)


def _claim_by_name(tree: Tree, waiting: Sequence[Request]) -> None:
    for llm in tree.of_kind("llm"):
        above = llm.parent
        while llm.opened_by and above and not above.opened_by and above is not llm.opened_by.llm.parent:
            above.opened_by = llm.opened_by
            above = above.parent if above.kind == "chain" else None
    free = [run for run in tree.by_start if not run.request and run.parent and run.kind not in ("llm", "embedding")]
    fits = (_with_same_arguments_and_holder, _with_same_arguments, _in_same_holder, _anywhere)
    typed = _Pools((name_key(run.name), run) for run in free if run.kind != "chain")
    waiting = typed.claim(waiting, lambda request: name_key(request.call.name), fits)
    if waiting:
        # An untyped span may say more than the name, as in "tool: get_weather".
        untyped = (run for run in free if not run.request and (run.kind == "chain" or not run.named))
        pools = _Pools((key, run) for run in untyped for key in {*map(name_key, (run.name, *_WORDS.findall(run.name)))})
        waiting = pools.claim(waiting, lambda request: name_key(request.call.name), fits)
    if waiting:
        nameless = _Pools((run.holder, run) for run in free if run.kind == "tool" and not (run.request or run.named))
        nameless.claim(waiting, lambda request: request.llm.holder, (_with_same_arguments, _anywhere))


class _Pools:
    """Unclaimed runs by some key, each pool in order of start."""

    def __init__(self, keyed: Iterable[tuple[Hashable, Run]]) -> None:
        self._pools: dict[Hashable, list[Run]] = {}
        for key, run in keyed:
            self._pools.setdefault(key, []).append(run)

    def claim(
        self, requests: Sequence[Request], key: Callable[[Request], Hashable], fits: Sequence[Fit]
    ) -> Sequence[Request]:
        """Every request tries the best fit before any tries the next. Returns those left without a run."""
        for fit in fits:
            if not (self._pools and requests):
                break
            # From the last model call back, so that a call with no span cannot take that of a later, like call.
            for request in sorted(requests, key=lambda one: -one.llm.start):
                if pool := self._pools.get(key(request)):
                    _claim(request, pool, fit)
            requests = [request for request in requests if request.run is None]
        return requests

    def claim_whenever(self, request: Request) -> None:
        for run in self._pools.get(request.call.id, ())[-_MOST_CANDIDATES:]:
            if not run.request and run.name == request.call.name and not is_above(run, request.llm):
                request.run, run.request = run, request
                return


def _claim(request: Request, pool: list[Run], fit: Fit) -> None:
    """Take the first fitting run that started after the request and before its result was read."""
    llm, reader = request.llm, request.reader
    first = bisect_left(pool, llm.start, key=lambda run: run.start)
    for at in range(first, min(len(pool), first + _MOST_CANDIDATES)):
        run = pool[at]
        if reader and reader is not llm and run.start > reader.start + SLACK_NS and run.call_id != request.call.id:
            return
        if not run.request and fit(request, run) and not _holds(run, llm):
            del pool[at]
            request.run, run.request = run, request
            if run.kind == "chain" or (run.kind == "tool" and not run.named):
                _make_it_the_call(run, request)
            return


def _holds(run: Run, llm: Run) -> bool:
    """The times spare most runs the walk up the tree."""
    return bool(run.children) and (run.start <= llm.start or run.start < llm.end) and is_above(run, llm)


def _make_it_the_call(run: Run, request: Request) -> None:
    run.kind, run.wrapper, run.name, run.named = "tool", False, request.call.name or run.name, True
    run.result = run.result or run.readings[0].result()


def _anywhere(request: Request, run: Run) -> bool:
    return True


def _in_same_holder(request: Request, run: Run) -> bool:
    return run.holder is request.llm.holder


def _with_same_arguments_and_holder(request: Request, run: Run) -> bool:
    return run.holder is request.llm.holder and _with_same_arguments(request, run)


def _with_same_arguments(request: Request, run: Run) -> bool:
    if run.opened_by:
        return run.opened_by is request
    asked, given = request.arguments, run.recorded_arguments()
    if type(asked) is dict and type(given) is dict and asked.keys() <= given.keys():
        return all(given[name] == value for name, value in asked.items())
    values = argument_values(given)
    return bool(values) and all(value in values for value in argument_values(asked))


def _tool_run_for(request: Request) -> Run:
    llm, result = request.llm, request.result
    end = max(llm.end, request.reader.start) if request.reader else llm.end
    name = request.call.name or "tool"
    run = Run(id=f"{llm.id}:{request.position:06}", name=name, kind="tool", start=llm.end, end=end, named=True)
    run.parent, run.request, request.run = llm.parent, request, run
    if result and reads_as_failure(result.text):
        run.status = "error"
    elif not request.reader:
        run.status = None
    return run
