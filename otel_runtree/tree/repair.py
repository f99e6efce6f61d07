"""Links runs into one tree, even if parents are missing or form a cycle."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from otel_runtree.model.cycles import parent_cycles
from otel_runtree.tree.decisions import Decisions
from otel_runtree.tree.rules import Rule
from otel_runtree.tree.run import Run
from otel_runtree.tree.search import bounded


class Rooted(NamedTuple):
    root: Run
    runs: list[Run]
    complete: bool


def repair(runs: list[Run], decisions: Decisions) -> Rooted:
    """Give every run but the root a parent. `runs` is in order of start."""
    by_id = {run.id: run for run in runs}
    tops, orphans = [], []
    # There can be no cycle if every parent starts before its children, as it nearly always does.
    may_have_cycle = False
    for run in runs:
        parent_id = run.span.parent_id
        if parent_id is None:
            tops.append(run)
        elif parent_id in by_id:
            decisions.move(None, run, parent := by_id[parent_id])
            may_have_cycle = may_have_cycle or parent.start >= run.start
        else:
            orphans.append(run)
    orphans += cut_cycles(runs, decisions) if may_have_cycle else ()
    if not tops:
        tops = [run for run in orphans if run.span.parent_is_remote]
        orphans = [run for run in orphans if not run.span.parent_is_remote]
    complete = bool(tops) and not orphans and None not in [run.spans[0].span.end_ns for run in runs]
    if orphans:
        _hang_by_time(runs, orphans, decisions)
    loose = tops or [run for run in orphans if run.parent is None]
    root = loose[0]
    if len(loose) > 1 or root.kind not in ("chain", "agent"):
        root = made_up_root("trace", loose, decisions)
        root.status = root.status if tops or len(loose) == 1 else None
    for run in orphans:
        if run is not root:
            decisions.move(None, run, run.parent or root)
    if not tops:
        root.warn(
            "missing_root", "The trace's top span never arrived, so the start or the end of the run may be missing."
        )
    for run in orphans:
        if tops or run not in loose:
            run.warn("missing_parent", "This span's parent is missing, so it was placed by its time.")
            decisions.note("moved", Rule.MISSING_PARENT, run, run.parent)
    return Rooted(root, runs if root.spans else [root, *runs], complete)


def hang_workers(
    parts: Mapping[str, Rooted], callers: Mapping[str, tuple[str, str]], decisions: Decisions
) -> list[Rooted]:
    """Hang each trace that has a caller under that span, and return the trees that remain. The keys are trace ids."""
    callers = {worker: caller for worker, caller in callers.items() if worker in parts and caller[0] in parts}
    if not callers:
        return list(parts.values())
    by_span = {(trace_id, run.id): run for trace_id, part in parts.items() for run in part.runs}
    families: dict[str, list[Rooted]] = {trace_id: [] for trace_id in parts if trace_id not in callers}
    for trace_id, part in parts.items():
        top = trace_id
        if caller := callers.get(trace_id):
            decisions.move(Rule.LINKED, part.root, by_span.get(caller) or parts[caller[0]].root)
        while top in callers:
            top = callers[top][0]
        families[top].append(part)
    return [
        Rooted(parts[top].root, [run for part in family for run in part.runs], all(part.complete for part in family))
        for top, family in families.items()
    ]


def made_up_root(name: str, tops: Sequence[Run], decisions: Decisions) -> Run:
    last = max(tops, key=lambda run: run.end)
    root = Run(id=tops[0].id, spans=[], name=name, kind="chain", start=min(run.start for run in tops), end=last.end)
    root.status, root.is_paused = last.status, last.is_paused
    for run in tops:
        decisions.move(None, run, root)
    return root


def cut_cycles(runs: Sequence[Run], decisions: Decisions) -> list[Run]:
    """Cut each cycle above its earliest run, and return those runs."""
    cut = []
    for cycle in parent_cycles(runs, attrgetter("parent")):
        cut.append(min(cycle, key=lambda run: (run.start, -run.end, run.id)))
        decisions.move(None, cut[-1], None)
    return cut


def _hang_by_time(runs: Sequence[Run], orphans: Sequence[Run], decisions: Decisions) -> None:
    """Orphans of one missing parent stay together, under the tightest run that encloses them all."""
    families: dict[str | None, list[Run]] = {}
    for run in orphans:
        families.setdefault(run.span.parent_id, []).append(run)
    # A model call holds no other work, and a tool with no children most likely only ran beside the orphans.
    parents = {run.parent for run in runs}
    hosts = [run for run in runs if run.kind in ("chain", "agent") or (run.kind == "tool" and run in parents)]
    events: list[tuple[int, int, int, Run | list[Run]]] = [(run.start, -run.end, 0, run) for run in hosts]
    events += [(min(r.start for r in f), -max(r.end for r in f), 1, f) for f in families.values()]
    events.sort(key=lambda event: event[:3])

    tops: dict[Run, Run] = {}
    enclosing: list[Run] = []  # Each lies within the one before it.
    for _, negative_end, _, subject in events:
        if isinstance(subject, Run):
            while enclosing and enclosing[-1].end < subject.end:
                enclosing.pop()
            enclosing.append(subject)
            continue
        tightest = bisect_right(enclosing, negative_end, key=lambda run: -run.end)
        family = set(subject)
        candidates = bounded(subject[0], (enclosing[at] for at in reversed(range(tightest))))
        host = next((run for run in candidates if _top(run, tops) not in family), None)
        for run in subject:
            decisions.move(None, run, host)


def _top(run: Run, known: dict[Run, Run]) -> Run:
    path = []
    while run.parent:
        path.append(run)
        run = known.get(run, run.parent)
    known.update(dict.fromkeys(path, run))
    return run
