"""The tree that the steps work on. A step moves or merges runs through `decisions`, and then calls `relink`."""

from __future__ import annotations

from collections.abc import Iterable
from operator import attrgetter

from otel_runtree.dialects.facts import Kind
from otel_runtree.tree.decisions import Decisions
from otel_runtree.tree.repair import cut_cycles
from otel_runtree.tree.run import Run, survivor

in_time = attrgetter("start", "sequence", "end", "id")


class Tree:
    def __init__(self, root: Run, runs: Iterable[Run], decisions: Decisions) -> None:
        self.root, self.decisions = root, decisions
        self.runs: list[Run] = []
        """Parents first, siblings by start."""
        self.by_start: list[Run] = []
        self.llms: list[Run] = []
        """The model calls, in order of start."""
        self.warnings: list[tuple[str, str]] = []
        """The codes and messages of the warnings that are about no one run."""
        self._all_runs: list[Run] = []
        self.relink(runs)

    def of_kind(self, *kinds: Kind) -> list[Run]:
        """In order of start."""
        return [run for run in self.by_start if run.kind in kinds]

    def relink(self, added: Iterable[Run] = ()) -> None:
        """Work out the other links from the parents. A cycle is cut and hung under the root."""
        added, move = list(added), self.decisions.move
        self._all_runs += added
        root = self.root = survivor(self.root)
        live = self.by_start = sorted([run for run in (*self.by_start, *added) if not run.merged_into], key=in_time)
        for run in live:
            run.children, run.members = [], []
        move(None, root, None)
        root.enclosing_run = None
        for run in live:
            if run is not root:
                if not (parent := run.parent) or parent.merged_into:
                    move(None, run, parent := survivor(parent or root))
                parent.children.append(run)
        self.runs = _descend(root)
        if len(self.runs) < len(live):
            cut_cycles(live, self.decisions)
            self.relink()
            return
        self.llms = [run for run in live if run.kind == "llm"]
        for run in live:
            if run.kind != "chain" and run.enclosing_run and run.kind != "embedding":
                run.enclosing_run.members.append(run)

    def dismantle(self) -> None:
        """Cut the links between runs, so that their spans are freed now and not by the host's garbage collector."""
        for run in self._all_runs:
            self.decisions.move(None, run, None)
            run.enclosing_run = run.agent = run.shown_as = run.merged_into = run.tool = None
            run.previous = run.request = run.opened_by = None
            run.requests = run.resumed = ()
            run.refused.clear()
            run.children = run.members = []


def _descend(top: Run) -> list[Run]:
    top.agent = top if top.kind == "agent" else None
    stack, runs = [top], []
    while stack:
        runs.append(run := stack.pop())
        if children := run.children:
            outer, depth, agent = run.enclosing_run if run.kind == "chain" else run, run.depth + 1, run.agent
            for child in children:
                child.enclosing_run, child.depth = outer, depth
                child.agent = child if child.kind == "agent" else agent
            stack += children[::-1]
    return runs
