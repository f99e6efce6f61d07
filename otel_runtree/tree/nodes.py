"""The shown runs as the item's run tree."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache

from otel_runtree.dialects import model_call
from otel_runtree.model.item_parts import RunNode, RunType
from otel_runtree.tree.run import Run
from otel_runtree.tree.totals import rounded
from otel_runtree.tree.turns import Conversation, timestamp

_NOT_IN_IDS = re.compile(r"[^\w.-]+")
# Some applications name a span after its whole task, which would make an unusable id.
_LONGEST_SLUG = 60


def nodes_of(runs: Sequence[Run], conversation: Conversation, *, with_trace_ids: bool) -> list[RunNode]:
    """Also names the runs, and ties each turn to the run that shows it."""
    _name(runs)
    ranges: dict[Run, tuple[int, int]] = {}
    unrecorded = _unrecorded_requesters(runs)
    for index, (turn, run) in enumerate(zip(conversation.turns, conversation.runs, strict=True)):
        shown_as = run.shown_as or run
        turn.run_id = shown_as.node_id
        if run.request and turn.step_type == "action" and not turn.context:
            turn.requested_by = run.request.llm.node_id or None
        elif run in unrecorded and turn.step_type == "action" and not turn.context:
            turn.requested_by = unrecorded[run].node_id
        ranges[shown_as] = (ranges[shown_as][0] if shown_as in ranges else index, index)
    for run in reversed(runs):
        if run.parent and (own := ranges.get(run)):
            first, last = ranges.get(run.parent, own)
            ranges[run.parent] = (min(first, own[0]), max(last, own[1]))
    return [_node(run, ranges.get(run), with_trace_ids) for run in runs]


def _unrecorded_requesters(runs: Sequence[Run]) -> dict[Run, Run]:
    """Some emitters record that a model stopped to call tools, but not the calls. They are those that follow it."""
    last_in: dict[Run | None, Run] = {}
    requesters = {}
    for run in runs:
        agent = run.parent.agent if run.parent else None
        if run.kind == "llm":
            last_in[agent] = run
        elif (run.kind == "tool" or run.is_delegated) and not run.request and (llm := last_in.get(agent)):
            reason = "" if llm.requests else llm.first(model_call.finish_reason) or ""
            if reason.lower().startswith("tool"):
                requesters[run] = llm
    return requesters


def _own_times(run: Run) -> tuple[int, int]:
    """A sub-agent's run also covers the call that started it, which may have waited in a queue."""
    if run.tool and run.tool is not run and run.spans and run.spans[0].span.end_ns and run.spans[0].start:
        return run.spans[0].start, run.spans[0].end
    return run.start, run.end


def _node(run: Run, turn_range: tuple[int, int] | None, with_trace_id: bool) -> RunNode:
    span = run.spans[0].span if run.spans else None
    run_type: RunType = "chain" if run.kind == "agent" else "llm" if run.kind == "embedding" else run.kind
    is_timed = span.end_ns is not None and (span.start_ns or not run.start) if span else run.parent is None
    start, end = _own_times(run)
    node = RunNode(
        id=run.node_id,
        parent_id=run.parent.node_id if run.parent else None,
        name=run.model or run.name if run_type == "llm" else run.name,
        run_type=run_type,
        status=run.status,
        turn_range=turn_range,
        span_id=span.span_id if span else None,
        trace_id=span.trace_id if span and with_trace_id else None,
        started_at=timestamp(start),
        duration_ms=(end - start + 50_000) // 100_000 / 10 if is_timed and not run.stated("untimed") else None,
        model=run.model,
        usage=rounded(run.total),
        error=run.error or None,
        kind="agent" if run.kind == "agent" else None,
        aside=run.aside_rule is not None,
    )
    if run.kind == "llm":
        for facts in reversed(run.spans):
            if parameters := model_call.parameters(facts.fields):
                node.parameters = (node.parameters or {}) | parameters
        node.finish_reason = run.first(model_call.finish_reason)
        node.first_token_ms = run.first(model_call.first_token_ms)
    return node


def _name(runs: Sequence[Run]) -> None:
    """Give ids that stay the same from trace to trace. Agents get theirs first, since Potato's bindings name them."""
    counts: dict[str, int] = {}
    taken = set()
    for run in sorted(runs, key=lambda run: run.kind != "agent"):
        stem = f"run-{run.kind}" if run.kind in ("llm", "embedding") else _stem(run.name)
        is_numbered = run.kind not in ("agent", "chain")
        while not run.node_id or run.node_id in taken:
            count = counts[stem] = counts.get(stem, 0) + 1
            run.node_id = f"{stem}-{count}" if is_numbered or count > 1 else stem
        taken.add(run.node_id)


@lru_cache(maxsize=1024)
def _stem(name: str) -> str:
    return "run-" + (_NOT_IN_IDS.sub("-", name[:_LONGEST_SLUG]).strip("-") or "step")
