"""Leaves wrappers and empty spans out of the run tree. A folded run's `shown_as` is the run that shows its turns."""

from __future__ import annotations

from typing import Literal, TypeAlias

from otel_runtree.dialects.reader import FieldReader
from otel_runtree.tree.decisions import Decisions
from otel_runtree.tree.hierarchy import Tree
from otel_runtree.tree.rules import Rule
from otel_runtree.tree.run import Run

Detail: TypeAlias = Literal["calls", "agents", "spans"]

# Potato's page goes blank a little beyond 300 levels, and a tree is unreadable long before that.
MAX_DEPTH = 100


def fold(tree: Tree, detail: Detail) -> list[Run]:
    """The runs to show: parents first, siblings by start, each `parent` a shown run."""
    if detail == "spans":
        _unmerge(tree)
    # Frameworks put model spans with no reply and no usage beside the real ones. If all are like that, they stay.
    has_real_calls = any(run.kind == "llm" and not _is_silent(run) for run in tree.runs)
    shown_beneath: dict[Run, list[Run]] = {}
    for run in reversed(tree.runs):
        beneath = shown_beneath.pop(run, [])
        if run.parent and detail != "spans" and (rule := _folding_rule(run, beneath, detail, has_real_calls)):
            tree.decisions.note("folded", rule, run)
        else:
            run.shown_as, run.children = run, sorted(beneath, key=_listing_order) if len(beneath) > 1 else beneath
            beneath = [run]
        if beneath and run.parent:
            others = shown_beneath.setdefault(run.parent, beneath)
            if others is not beneath:
                others += beneath

    root = tree.root if detail == "spans" else _shown_root(tree)
    for run in tree.runs:
        if run.shown_as is None:
            keeper = run.agent if run.kind == "llm" and detail == "agents" else run.parent
            run.shown_as = keeper.shown_as if keeper else root
    return _listed(root, tree.decisions)


def _listing_order(run: Run) -> tuple[int, int, int, str]:
    """Runs are listed by start, but a call stands between its request and its reader even if its clock says not."""
    start, request = run.start, run.request
    if request and not request.is_handoff:
        reader = request.read_by if request.read_by is not request.llm else None
        start = max(request.llm.start, min(start, reader.start) if reader else start)
    return start, run.sequence, run.end, run.id


def _is_silent(llm: Run) -> bool:
    # A call that was the first to read a result was made, though a cancellation may have left it no reply.
    has_read = llm.previous is not None and any(request.read_by is llm for request in llm.previous.requests)
    # A chat log's last results are given to such a span only so that they are read.
    has_read = has_read and not llm.stated("untimed")
    is_last = llm.enclosing_run is not None and llm.enclosing_run.members[-1] is llm
    return not (llm.reply or llm.total or llm.status != "success" or (has_read and is_last))


def _folding_rule(run: Run, beneath: list[Run], detail: Detail, has_real_calls: bool) -> Rule | None:
    """The rule that leaves a run out of the tree, or None if it is shown."""
    if run.kind == "chain":
        return _chain_folding_rule(run, beneath)
    if run.kind not in ("llm", "embedding"):
        return Rule.FINAL_ANSWER if run.is_final_answer and not beneath else None
    if detail != "calls":
        return Rule.DETAIL
    if run.kind == "llm":
        return Rule.SILENT_MODEL_SPAN if has_real_calls and _is_silent(run) else None
    return Rule.INSIDE_A_CALL if run.is_in_call else None if run.total or run.status == "error" else Rule.EMPTY_STEP


def _chain_folding_rule(run: Run, beneath: list[Run]) -> Rule | None:
    if run.is_transport and not run.is_step:
        return Rule.INSIDE_A_CALL
    if run.status == "error" and not run.repeats_failure:
        return None
    if len(beneath) == 1 and beneath[0].kind == "agent" and beneath[0].name == run.name:
        return Rule.WRAPS_ONE_AGENT
    if run.is_step or run.is_wrapper:
        return None if run.is_step else Rule.WRAPPER
    if beneath or run.total:
        return None
    return Rule.INSIDE_A_CALL if run.is_in_call else None if run.first(FieldReader.has_content) else Rule.EMPTY_STEP


def _shown_root(tree: Tree) -> Run:
    """A root that only wraps one agent is replaced by that agent."""
    top = tree.root
    path = [top]
    while (run := path[-1]).kind == "chain" and len(run.children) == 1 and not run.is_step:
        if run.status == "error" and not run.repeats_failure:
            return top
        path.append(run.children[0])
    if run.kind != "agent":
        return top
    for wrapper in path[:-1]:
        wrapper.shown_as = run
        tree.decisions.note("folded", Rule.WRAPS_ONE_AGENT, wrapper)
    run.total = top.total
    return run


def _unmerge(tree: Tree) -> None:
    """Each span that was merged into a run is listed beneath that run."""
    leaves = []
    for run in tree.runs:
        for facts in run.spans[1:]:
            span = facts.span
            leaf = Run(span.span_id, [facts], "chain", span.name, span.start_ns, max(span.start_ns, span.end_ns or 0))
            leaf.status = run.status and "success"
            tree.decisions.move(None, leaf, run)
            leaves.append(leaf)
        del run.spans[1:]
    tree.relink(leaves)


def _listed(root: Run, decisions: Decisions) -> list[Run]:
    decisions.move(None, root, None)
    listed = []
    stack = [(root, 1)]
    while stack:
        run, depth = stack.pop()
        listed.append(run)
        if depth == MAX_DEPTH and run.children:
            root.warn("tree_too_deep", f"Runs more than {MAX_DEPTH} levels down are listed at level {MAX_DEPTH}.")
        for child in reversed(run.children):
            decisions.move(None, child, run if depth < MAX_DEPTH else run.parent)
            stack.append((child, depth + 1))
    return listed
