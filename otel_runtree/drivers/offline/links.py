"""Finds the traces that were started by another, as a queue's worker is, by the links between their spans."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from otel_runtree.dialects.scores import carries_a_score
from otel_runtree.model.cycles import parent_cycles
from otel_runtree.model.span import KIND_PRODUCER, Span


class Caller(NamedTuple):
    """The span under which a worker's trace belongs."""

    trace_id: str
    span_id: str


def callers_of(traces: Iterable[list[Span]]) -> tuple[dict[str, Caller], int]:
    """The caller of each worker's trace, and how many traces link to several others.

    Such a trace, like a batch job's, stays an item of its own, since its cost belongs to no one caller.
    """
    present: set[str] = set()
    links_by_worker: dict[str, list[tuple[int, Caller]]] = {}
    for spans in traces:
        for span in spans:
            present.add(span.trace_id)
            # An evaluator's link names what it judges, and not who called it.
            for link in span.links if span.links and not carries_a_score(span) else ():
                if link.trace_id == span.trace_id:
                    continue
                worker, caller = span.trace_id, Caller(link.trace_id, link.span_id)
                if span.kind == KIND_PRODUCER and span.parent_id is not None:
                    worker, caller = link.trace_id, Caller(span.trace_id, span.span_id)
                links_by_worker.setdefault(worker, []).append((span.start_ns, caller))
    callers, ambiguous = {}, 0
    for worker, candidates in sorted(links_by_worker.items()):
        trace_ids = {caller.trace_id for _, caller in candidates}
        if worker in present and len(trace_ids) == 1 and trace_ids <= present:
            callers[worker] = min(candidates)[1]
        ambiguous += worker in present and len(trace_ids) > 1
    parents = {worker: caller.trace_id for worker, caller in callers.items()}
    # Where two traces link to each other, the one whose link came first is the caller.
    for cycle in parent_cycles(parents, parents.get):
        del callers[min(cycle, key=lambda trace_id: min(links_by_worker[trace_id]))]
    return callers, ambiguous
