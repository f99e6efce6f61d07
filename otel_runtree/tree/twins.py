"""Two spans that record one piece of work become one run."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import pairwise

from otel_runtree.dialects.run import Run
from otel_runtree.item import Usage
from otel_runtree.tree.hierarchy import Tree, is_above, members, merge, survivor
from otel_runtree.tree.sameness import (
    are_one_call,
    are_two_calls,
    is_distant_twin,
    is_inner_twin,
    outputs_differ,
    overlap,
    same_recorder,
)

_RECENT = 16


def merge_twins(tree: Tree) -> None:
    for step in (_demote_roll_ups, _merge_model_calls, _lift_out_of_model_calls, _merge_tools, _merge_agents):
        if step(tree):
            tree.relink()


def _demote_roll_ups(tree: Tree) -> bool:
    """A "model call" around several is the loop that made them."""
    held: dict[Run, list[Run]] = {}
    for run in tree.by_start:
        if run.kind == "llm" and run.holder and run.holder.kind == "llm" and run.status != "error":
            held.setdefault(run.holder, []).append(run)
    loops = [outer for outer, inner in held.items() if any(are_two_calls(*pair) for pair in pairwise(inner))]
    for outer in loops:
        outer.kind, outer.reply, outer.usage, outer.model = "chain", None, None, None
    return bool(loops)


def _merge_model_calls(tree: Tree) -> bool:
    merged = False
    for run in tree.runs:
        outer = run.holder and survivor(run.holder)
        is_nested = outer and outer.kind == run.kind and run.kind in ("llm", "embedding")
        if (
            outer
            and is_nested
            and not outputs_differ(outer, run)
            and (run.status != "error" or outer.status == "error")
        ):
            _merge_model_call(outer, run)
            merged = True

    calls = _outer_first(tree.of_kind("llm"))
    response_ids = [run.response_id for run in calls if run.response_id]
    if len(set(response_ids)) == len(response_ids) and not any(map(overlap, calls, calls[1:])):
        return merged
    seen: dict[Hashable, list[Run]] = {}
    for run in calls:
        signs = _signs(run)
        earlier = (survivor(other) for sign in signs for other in reversed(seen.get(sign, ())[-_RECENT:]))
        if twin := next((other for other in earlier if are_one_call(other, run)), None):
            # The better place is the deeper one: spans that lose their context hang near the root.
            keeper, other = (run, twin) if _depth(run) > _depth(twin) and not is_above(twin, run) else (twin, run)
            _merge_model_call(keeper, other)
            merged = True
        for sign in signs:
            seen.setdefault(sign, []).append(run)
    return merged


def _outer_first(runs: Sequence[Run]) -> list[Run]:
    return sorted((run for run in runs if not run.merged_into), key=lambda run: (run.start, -run.end))


def _signs(run: Run) -> list[Hashable]:
    signs: list[Hashable] = [("id", run.response_id)] if run.response_id else []
    if run.usage:
        signs.append(run.usage.output_tokens)
    if run.reply:
        signs.append(run.reply.text or tuple(call.name for call in run.reply.calls))
    return signs


def _depth(run: Run) -> int:
    depth = 0
    while run.parent and depth < 200:
        run, depth = run.parent, depth + 1
    return depth


def _merge_model_call(keeper: Run, other: Run) -> None:
    # The span that ends first is the nearer to the wire; the other may stay open while the tools run.
    inner, outer = (keeper, other) if (keeper.end, keeper.id) < (other.end, other.id) else (other, keeper)
    if keeper.end == other.end and keeper.start != other.start:
        inner, outer = (keeper, other) if keeper.start > other.start else (other, keeper)
    merge(keeper, other)
    keeper.id, keeper.start, keeper.end = inner.id, min(keeper.start, inner.start), inner.end
    keeper.usage = _richer_usage(inner.usage, outer.usage)
    keeper.model = inner.model or outer.model
    keeper.response_id = inner.response_id or outer.response_id
    keeper.instructions = inner.instructions or outer.instructions
    keeper.hosted_results = inner.hosted_results or outer.hosted_results
    keeper.inputs = max(inner.inputs, outer.inputs, key=lambda inputs: sum(not one.unparsed for one in inputs))
    replied_at = inner.replied_at if inner.reply and inner.reply.calls else outer.replied_at
    replies = [reply for reply in (inner.reply, outer.reply) if reply]
    if replies:
        keeper.reply = max(replies, key=lambda one: (not one.unparsed, len(one.calls), bool(one.text)))
        keeper.replied_at = replied_at
        for reply in replies:
            if not reply.unparsed:
                keeper.reply.text = keeper.reply.text or reply.text
                keeper.reply.reasoning = keeper.reply.reasoning or reply.reasoning


def _richer_usage(inner: Usage | None, outer: Usage | None) -> Usage | None:
    """The larger of each count, since one of the two often leaves the cache out; the inner span's cost."""
    if not inner or not outer:
        return inner or outer
    pairs = ([getattr(usage, name) for usage in (inner, outer)] for name in Usage.__struct_fields__)
    richer = Usage(*[max((count for count in pair if count is not None), default=None) for pair in pairs])
    # A cost worked out without the cache counts is too high.
    outer_knows_as_much = not inner.cache_read_tokens or inner.cache_read_tokens == outer.cache_read_tokens
    richer.cost_usd = inner.cost_usd if inner.cost_usd is not None or not outer_knows_as_much else outer.cost_usd
    return richer


def _lift_out_of_model_calls(tree: Tree) -> bool:
    """Some frameworks run a model's tools, and its retries, inside its span."""
    lifted = False
    for run in tree.runs:
        holder = run.holder
        if holder and holder.kind == "llm" and run.kind != "chain" and run.kind != "embedding":
            if run.kind != "llm":
                holder.end = min(holder.end, max(holder.start, run.start))
            elif run.status == "error" and holder.status == "success" and run.end <= holder.end:
                holder.start = max(holder.start, run.end)
            run.parent, lifted = holder.parent, True
    return lifted


def _merge_tools(tree: Tree) -> bool:
    merged = False
    by_name: dict[str, list[Run]] = {}
    calls = tree.of_kind("tool", "retriever")
    held = members(tree) if any(run.holder and run.holder.kind == run.kind for run in calls) else {}
    for run in _outer_first(calls):
        holder = run.holder
        same_name = by_name.setdefault(run.name, [])
        if holder and holder.kind == run.kind and len(held[holder]) == 1 and is_inner_twin(holder, run):
            twin: Run | None = survivor(holder)
        else:
            twin = next((one for one in reversed(same_name[-_RECENT:]) if is_distant_twin(one, run)), None)
        if twin and twin is not run:
            twin.id = run.id if run.end < twin.end else twin.id
            twin.call_id, twin.result = twin.call_id or run.call_id, twin.result or run.result
            twin.name, twin.named = (run.name, True) if run.named and not twin.named else (twin.name, twin.named)
            merge(twin, run)
            merged = True
        else:
            same_name.append(run)
    return merged


def _merge_agents(tree: Tree) -> bool:
    agents = tree.of_kind("agent")
    if len({run.name for run in agents}) == len(agents) and all(run.named for run in agents):
        return False
    held = members(tree)
    merged = False
    beside: dict[Run | None, list[Run]] = {}
    for run in _outer_first(agents):
        outer = run.holder
        siblings = beside.setdefault(outer, [])
        if outer and outer.kind == "agent" and _only_wraps(outer, run, held[outer]):
            outer = survivor(outer)
            outer.name, outer.named = (run.name, True) if run.named else (outer.name, outer.named)
            merge(outer, run)
            merged = True
        elif twin := next((one for one in reversed(siblings[-_RECENT:]) if _is_empty_twin(one, run, held)), None):
            keeper, empty = (twin, run) if (twin in held, twin.named) >= (run in held, run.named) else (run, twin)
            merge(keeper, empty)
            siblings.remove(twin)
            merged = True
        else:
            siblings.append(run)
    return merged


def _only_wraps(outer: Run, inner: Run, held: Sequence[Run]) -> bool:
    is_nameless = not outer.named or (outer.wrapper and not outer.agent_name and inner.agent_name is not None)
    if len(held) > 1:
        # Each of two instrumentations may hang some of the calls under its own span.
        is_double = outer.name == inner.name and not same_recorder(outer, inner, by_name=False)
        return is_double and all(run.kind != "agent" or run is inner for run in held)
    return outer.name == inner.name or is_nameless or not inner.named


def _is_empty_twin(first: Run, second: Run, held: dict[Run | None, list[Run]]) -> bool:
    empty = [run for run in (first, second) if run not in held]
    if not empty or (first.name != second.name and empty[0].named) or first.merged_into or second.start > first.end:
        return False
    # A second run of the same agent would have calls too, or else words or a failure of its own.
    is_blank = len(empty) == 1 and empty[0].status == "success" and not empty[0].readings[0].has_content()
    return (is_blank and overlap(first, second)) or not same_recorder(first, second)
