"""Repairs the run tree of an item that was read from a file. A valid tree stays as it is.

Every reader of items relies on one root, unique ids, parents first, a depth that Potato can draw, and a run for each
turn.
"""

from __future__ import annotations

from collections import defaultdict

from otel_runtree.model.cycles import parent_cycles
from otel_runtree.model.item import Item, ItemWarning, RunNode, set_turn_ranges

# Potato's page goes blank at a depth of about 350.
MAX_DEPTH = 300


def repair_item_tree(item: Item) -> None:
    if _is_valid(item):
        return
    repairs: list[str] = []
    _make_ids_unique(item, repairs)
    item.run_tree = _one_tree(item, repairs)
    _place_turns(item, repairs)
    set_turn_ranges(item)
    item.warnings = [*item.warnings, *(ItemWarning(code="mended_item", message=one) for one in dict.fromkeys(repairs))]


def _is_valid(item: Item) -> bool:
    depths: dict[str | None, int] = {None: 0}
    for position, node in enumerate(item.run_tree):
        is_placed = node.parent_id in depths and (node.parent_id is None) == (position == 0)
        if not is_placed or not node.id or node.id in depths or "," in node.id:
            return False
        depths[node.id] = depths[node.parent_id] + 1
    ranges = {node.id: node.turn_range for node in item.run_tree if node.turn_range}
    return (
        0 < max(depths.values()) <= MAX_DEPTH
        and all(0 <= first <= last < len(item.conversation) for first, last in ranges.values())
        and all(turn.run_id in ranges for turn in item.conversation)
    )


def _make_ids_unique(item: Item, repairs: list[str]) -> None:
    """Replace ids that are missing, repeated or hold a comma, which would break Potato's filter by run.

    A reference to a repeated id is taken to mean the first run that has it.
    """
    taken = {node.id for node in item.run_tree}
    renamed: dict[str | None, str] = {}
    for position, node in enumerate(item.run_tree, 1):
        given = node.id
        if not given or given in renamed or "," in given:
            node.id = _free_id(f"{given.replace(',', '_') or 'run'}-{position}", taken)
            repairs.append("Runs whose id was missing, repeated or held a comma were given another.")
        renamed.setdefault(given, node.id)
    for node in item.run_tree:
        node.parent_id = renamed.get(node.parent_id, node.parent_id)
    for turn in item.conversation:
        turn.run_id = renamed.get(turn.run_id, turn.run_id)


def _free_id(wanted: str, taken: set[str]) -> str:
    while wanted in taken:
        wanted += "_"
    taken.add(wanted)
    return wanted


def _one_tree(item: Item, repairs: list[str]) -> list[RunNode]:
    nodes = item.run_tree
    by_id = {node.id: node for node in nodes}
    tops = [node for node in nodes if node.parent_id is None] or [node for node in nodes if node.parent_id not in by_id]
    if len(tops) == 1:
        root = tops[0]
    else:
        root_id, name = _free_id("run-root", set(by_id)), item.agent_name or "run"
        root = RunNode(id=root_id, parent_id=None, name=name, run_type="chain", status=item.status, turn_range=None)
        for top in tops:
            top.parent_id = root.id
    root.parent_id = None
    parents = {node.id: node.parent_id for node in (root, *nodes)}
    detached = {node.id: node for node in nodes if node is not root and node.parent_id not in parents}
    detached |= {cycle[0]: by_id[cycle[0]] for cycle in parent_cycles(parents, parents.get)}
    for node in detached.values():
        node.parent_id = root.id
        repairs.append("Runs whose parent was missing, or beneath them, were hung under the root.")
    return _parents_first(root, [*(node for node in nodes if node.id not in detached), *detached.values()], repairs)


def _parents_first(root: RunNode, nodes: list[RunNode], repairs: list[str]) -> list[RunNode]:
    """List the tree depth first. A run deeper than MAX_DEPTH becomes a sibling of its ancestor at that depth."""
    children = defaultdict(list)
    for node in nodes:
        children[node.parent_id].append(node)
    ordered, stack = [], [(root, 1)]
    while stack:
        node, depth = stack.pop()
        ordered.append(node)
        for child in reversed(children[node.id]):
            if depth >= MAX_DEPTH:
                child.parent_id = node.parent_id
                repairs.append(f"Runs more than {MAX_DEPTH} levels deep were moved up to that level.")
            stack.append((child, depth + 1))
    return ordered


def _place_turns(item: Item, repairs: list[str]) -> None:
    """A turn that names no run goes to the one with the narrowest range around it."""
    ids = {node.id for node in item.run_tree}
    ranges = [(node.turn_range, node.id) for node in reversed(item.run_tree) if node.turn_range]
    ranges.sort(key=lambda one: one[0][1] - one[0][0])
    for index, turn in enumerate(item.conversation):
        if turn.run_id not in ids:
            if turn.run_id:
                repairs.append("Turns that named an unknown run were moved to the nearest known one.")
            around = (run_id for (first, last), run_id in ranges if first <= index <= last)
            turn.run_id = next(around, item.run_tree[0].id)
