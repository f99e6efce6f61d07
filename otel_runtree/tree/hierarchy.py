"""The tree that the steps work on. A step changes `parent` or merges runs, then has the rest worked out again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from operator import attrgetter

from otel_runtree.dialects.run import Kind, Run

in_time = attrgetter("start", "end", "id")


class Tree:
    def __init__(self, root: Run, runs: Iterable[Run]) -> None:
        self.root = root
        self.runs: list[Run] = []
        """Parents first, siblings by start."""
        self.by_start: list[Run] = []
        self._ever: list[Run] = []
        self.relink(runs)

    def of_kind(self, *kinds: Kind) -> list[Run]:
        """In order of start."""
        return [run for run in self.by_start if run.kind in kinds]

    def relink(self, added: Iterable[Run] = ()) -> None:
        """Work out `children`, `holder` and `agent` from the parents. A cycle is cut and hung under the root."""
        added = list(added)
        self._ever += added
        root = self.root = survivor(self.root)
        live = self.by_start = sorted([run for run in (*self.by_start, *added) if not run.merged_into], key=in_time)
        for run in live:
            run.children = []
        root.parent = root.holder = None
        for run in live:
            if run is not root:
                parent = run.parent or root
                run.parent = parent = survivor(parent) if parent.merged_into else parent
                parent.children.append(run)
        self.runs = list(_descend(root))
        if len(self.runs) < len(live):
            self._cut_cycles()

    def _cut_cycles(self) -> None:
        reached = set(self.runs)
        for run in self.by_start:
            if run not in reached:
                path = set()
                while run not in path:
                    path.add(run)
                    run = run.parent or run
                assert run.parent
                run.parent.children.remove(run)
                run.parent = self.root
                reached.update(_descend(run))
        self.relink()

    def dismantle(self) -> None:
        """Cut the links between runs, so that their spans are freed now and not by the host's garbage collector."""
        for run in self._ever:
            run.parent = run.holder = run.agent = run.home = run.merged_into = run.tool = run.previous = None
            run.request = run.opened_by = None
            run.requests, run.children = (), []


def _descend(top: Run) -> Iterator[Run]:
    top.agent = top if top.kind == "agent" else None
    stack = [top]
    while stack:
        run = stack.pop()
        yield run
        if run.children:
            holder = run.holder if run.kind == "chain" else run
            for child in run.children:
                child.holder = holder
                child.agent = child if child.kind == "agent" else run.agent
            stack += reversed(run.children)


def survivor(run: Run) -> Run:
    path = []
    while run.merged_into:
        path.append(run)
        run = run.merged_into
    for merged in path:
        merged.merged_into = run
    return run


def merge(keeper: Run, other: Run) -> None:
    """Make two runs one, at the keeper's place. The other's children become the keeper's."""
    other.merged_into = keeper
    keeper.readings += other.readings
    if other.warnings:
        keeper.warnings = (*keeper.warnings, *other.warnings)
    if other.status != "success" and keeper.status != "error":
        keeper.status, keeper.paused = other.status, other.paused
    keeper.exception = keeper.exception or other.exception
    keeper.status_message = keeper.status_message or other.status_message


def is_above(run: Run, other: Run) -> bool:
    above: Run | None = other
    while above and above is not run:
        above = above.parent
    return above is run


def members(tree: Tree) -> dict[Run | None, list[Run]]:
    """The agents and calls that each holder holds directly, in order of start."""
    held: dict[Run | None, list[Run]] = {}
    for run in tree.by_start:
        if run.kind != "chain" and run.kind != "embedding":
            held.setdefault(run.holder, []).append(run)
    return held
