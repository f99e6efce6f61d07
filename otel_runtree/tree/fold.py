"""Leaves out of the tree what is not a step. A folded run's `home` is the run that shows its turns."""

from __future__ import annotations

from typing import Literal, TypeAlias

from otel_runtree.dialects.run import Run
from otel_runtree.tree.hierarchy import Tree, in_time

Detail: TypeAlias = Literal["calls", "agents", "spans"]

# Potato's page goes blank a little beyond 300 levels, and nobody reads half as many.
MAX_DEPTH = 100


def fold(tree: Tree, detail: Detail) -> list[Run]:
    """The runs to show: parents first, siblings by start, each `parent` a shown run."""
    if detail == "spans":
        _unmerge(tree)
    # Frameworks put silent model spans beside the real ones. Where all are silent, they are the calls.
    has_real_calls = any(run.kind == "llm" and not _is_silent(run) for run in tree.runs)
    shown_beneath: dict[Run, list[Run]] = {}
    for run in reversed(tree.runs):
        beneath = shown_beneath.pop(run, [])
        if not run.parent or detail == "spans" or _stays(run, beneath, detail, has_real_calls):
            run.home, run.children = run, sorted(beneath, key=in_time)
            beneath = [run]
        if beneath and run.parent:
            others = shown_beneath.setdefault(run.parent, beneath)
            if others is not beneath:
                others += beneath

    root = tree.root if detail == "spans" else _give_way(tree.root)
    for run in tree.runs:
        if run.home is None:
            keeper = run.agent if run.kind == "llm" and detail == "agents" else run.parent
            run.home = keeper.home if keeper else root
    return _listed(root)


def _is_silent(llm: Run) -> bool:
    return not (llm.reply or llm.total or llm.status != "success")


def _stays(run: Run, beneath: list[Run], detail: Detail, has_real_calls: bool) -> bool:
    kind = run.kind
    if kind == "llm":
        return detail == "calls" and not (has_real_calls and _is_silent(run))
    if kind == "embedding":
        return detail == "calls" and not run.is_in_call and (run.total is not None or run.status == "error")
    if kind != "chain":
        return not run.is_final_answer or bool(beneath)
    if run.wrapper and not run.step and run.is_in_call:
        return False
    if run.status == "error" and not run.echoes:
        return True
    if len(beneath) == 1 and beneath[0].kind == "agent" and beneath[0].name == run.name:
        return False
    if run.step or run.wrapper:
        return run.step
    return bool(beneath or run.total) or (not run.is_in_call and any(one.has_content() for one in run.readings))


def _give_way(top: Run) -> Run:
    """A root that only wraps one agent gives way to it."""
    path = [top]
    while (run := path[-1]).kind == "chain" and len(run.children) == 1 and not run.step:
        if run.status == "error" and not run.echoes:
            return top
        path.append(run.children[0])
    if run.kind != "agent":
        return top
    for wrapper in path[:-1]:
        wrapper.home = run
    run.total = top.total
    return run


def _unmerge(tree: Tree) -> None:
    """Each span that was merged into a run is listed beneath that run."""
    leaves = []
    for run in tree.runs:
        for reading in run.readings[1:]:
            span = reading.span
            leaf = Run(
                id=span.span_id,
                name=span.name,
                kind="chain",
                start=span.start_ns,
                end=max(span.start_ns, span.end_ns or 0),
            )
            leaf.readings, leaf.parent, leaf.status = [reading], run, run.status and "success"
            leaves.append(leaf)
        del run.readings[1:]
    tree.relink(leaves)


def _listed(root: Run) -> list[Run]:
    root.parent = None
    listed = []
    stack = [(root, 1)]
    while stack:
        run, depth = stack.pop()
        listed.append(run)
        if depth == MAX_DEPTH and run.children:
            root.warn("tree_too_deep", f"Runs more than {MAX_DEPTH} levels down are listed at level {MAX_DEPTH}.")
        for child in reversed(run.children):
            child.parent = run if depth < MAX_DEPTH else run.parent
            stack.append((child, depth + 1))
    return listed
