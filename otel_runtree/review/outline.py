"""An item's runs in the order in which a tree is drawn."""

from __future__ import annotations

from collections import defaultdict

from msgspec import Struct

from otel_runtree.item import Item, RunNode


class Row(Struct):
    run: RunNode
    kind: str
    """The run's type, or `agent`."""
    depth: int
    is_last_child: bool


def outline(item: Item) -> list[Row]:
    """Depth first. Each run stands once, also in a hand-written tree with orphans, cycles or repeated ids."""
    runs = item.run_tree
    ids, agents = {run.id for run in runs}, {agent.id for agent in item.agents}
    children: dict[str | None, list[int]] = defaultdict(list)
    for index, run in enumerate(runs):
        children[run.parent_id if run.parent_id in ids else None].append(index)
    rows: list[Row] = []
    placed: set[int] = set()
    for top in (*children[None], *range(len(runs))):
        pending = [] if top in placed else [(top, 0, True)]
        while pending:
            index, depth, is_last = pending.pop()
            placed.add(index)
            run = runs[index]
            kind = "agent" if run.run_type == "chain" and run.name in agents else run.run_type
            rows.append(Row(run, kind, depth, is_last))
            below = [child for child in children.pop(run.id, ()) if child not in placed]
            pending += [(child, depth + 1, child == below[-1]) for child in reversed(below)]
    return rows
