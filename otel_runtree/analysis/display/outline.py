"""An item's runs in the order in which a tree is drawn."""

from __future__ import annotations

from collections import defaultdict

from msgspec import Struct

from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import RunNode


class OutlineRow(Struct):
    run: RunNode
    kind: str
    """The run's type, or `agent`."""
    depth: int
    is_last_child: bool


def outline(item: Item) -> list[OutlineRow]:
    """The runs, depth first. An item lists parents before their children, but not always directly before."""
    agents = {agent.id for agent in item.agents}
    children: dict[str | None, list[RunNode]] = defaultdict(list)
    for run in item.run_tree:
        children[run.parent_id].append(run)

    def rows_under(parent_id: str | None, depth: int) -> list[OutlineRow]:
        runs = children[parent_id]
        kinds = ["agent" if run.run_type == "chain" and run.name in agents else run.run_type for run in runs]
        return [OutlineRow(run, kind, depth, run is runs[-1]) for run, kind in zip(runs, kinds, strict=True)]

    rows, pending = [], rows_under(None, 0)[::-1]
    while pending:
        rows.append(row := pending.pop())
        pending += reversed(rows_under(row.run.id, row.depth + 1))
    return rows
