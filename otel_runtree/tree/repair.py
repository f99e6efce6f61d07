"""Runs into one tree, whatever is missing or circular."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from otel_runtree.dialects.run import Run
from otel_runtree.span import Span


class Rooted(NamedTuple):
    root: Run
    runs: list[Run]
    complete: bool


def repair(runs: list[Run]) -> Rooted:
    """Give every run but the root a parent. `runs` is in order of start."""
    by_id = {run.id: run for run in runs}
    tops, orphans = [], []
    for run in runs:
        parent_id = _span(run).parent_id
        if parent_id is None:
            tops.append(run)
        elif parent_id in by_id:
            run.parent = by_id[parent_id]
        else:
            orphans.append(run)
    orphans += _cut_cycles(runs)
    if not tops:
        tops = [run for run in orphans if _span(run).parent_is_remote]
        orphans = [run for run in orphans if not _span(run).parent_is_remote]
    complete = bool(tops) and not orphans and all(_span(run).end_ns is not None for run in runs)
    if orphans:
        _hang_by_time(runs, orphans)
    loose = tops or [run for run in orphans if run.parent is None]
    root = loose[0]
    if len(loose) > 1 or root.kind not in ("chain", "agent"):
        root = made_up_root("trace", loose)
        root.status = root.status if tops or len(loose) == 1 else None
    for run in orphans:
        if run is not root:
            run.parent = run.parent or root
    if not tops:
        root.warn(
            "missing_root", "The trace's top span never arrived, so the start or the end of the run may be missing."
        )
    for run in orphans:
        if tops or run not in loose:
            run.warn("missing_parent", "This span's parent is missing, so it was placed by its time.")
    return Rooted(root, runs if root.readings else [root, *runs], complete)


def made_up_root(name: str, tops: Sequence[Run]) -> Run:
    last = max(tops, key=lambda run: run.end)
    root = Run(id=tops[0].id, name=name, kind="chain", start=min(run.start for run in tops), end=last.end)
    root.status, root.paused = last.status, last.paused
    for run in tops:
        run.parent = root
    return root


def _span(run: Run) -> Span:
    return run.readings[0].span


def _cut_cycles(runs: Sequence[Run]) -> list[Run]:
    """Cut each cycle above its earliest run, and return those runs."""
    walk_of: dict[Run, int] = {}
    cut = []
    for walk, start in enumerate(runs):
        run: Run | None = start
        while run and run not in walk_of:
            walk_of[run] = walk
            run = run.parent
        if run and walk_of[run] == walk:
            cycle = [run]
            while (above := cycle[-1].parent) and above is not run:
                cycle.append(above)
            cut.append(min(cycle, key=lambda member: (member.start, -member.end, member.id)))
            cut[-1].parent = None
    return cut


def _hang_by_time(runs: Sequence[Run], orphans: Sequence[Run]) -> None:
    """Orphans of one missing parent stay together, under the tightest run that encloses them all."""
    families: dict[str | None, list[Run]] = {}
    for run in orphans:
        families.setdefault(_span(run).parent_id, []).append(run)
    # A model call encloses nothing, and a tool that merely ran beside the orphans would swallow them.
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
        candidates = reversed(enclosing[max(0, tightest - 64) : tightest])
        host = next((run for run in candidates if _top(run, tops) not in family), None)
        for run in subject:
            run.parent = host


def _top(run: Run, known: dict[Run, Run]) -> Run:
    path = []
    while run.parent:
        path.append(run)
        run = known.get(run, run.parent)
    known.update(dict.fromkeys(path, run))
    return run
