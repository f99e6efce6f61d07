"""Checks and repairs the run tree of an item that was read from a file.

Every reader of items relies on one root, unique ids, parents first, a depth that Potato can draw, and a run for each
turn.
"""

from __future__ import annotations

from collections import defaultdict

from otel_runtree.model.cycles import parent_cycles
from otel_runtree.model.item_parts import RunNode, Status, Turn

# Potato's page goes blank at a depth of about 350.
MAX_DEPTH = 300


def repair_tree(
    runs: list[RunNode], turns: list[Turn], root_name: str, root_status: Status | None
) -> tuple[list[RunNode], list[str]]:
    """The runs as a valid tree, and a sentence on each kind of repair. The runs and turns are changed in place.

    `root_name` and `root_status` are those of the root that is added if there is none, or more than one.
    """
    repairs: list[str] = []
    _make_ids_unique(runs, turns, repairs)
    runs = _one_tree(runs, root_name, root_status, repairs)
    _place_turns(runs, turns, repairs)
    set_turn_ranges(runs, turns)
    return runs, list(dict.fromkeys(repairs))


def set_turn_ranges(runs: list[RunNode], turns: list[Turn]) -> None:
    """Work out each run's range from the runs that the turns name."""
    indexes: dict[str | None, list[int]] = defaultdict(list)
    for index, turn in enumerate(turns):
        indexes[turn.run_id].append(index)
    for node in reversed(runs):
        covered = indexes[node.id]
        node.turn_range = (min(covered), max(covered)) if covered else None
        indexes[node.parent_id] += node.turn_range or ()


def is_valid_tree(runs: list[RunNode], turns: list[Turn]) -> bool:
    depths: dict[str | None, int] = {None: 0}
    for position, node in enumerate(runs):
        is_placed = node.parent_id in depths and (node.parent_id is None) == (position == 0)
        if not is_placed or not node.id or node.id in depths or "," in node.id:
            return False
        depths[node.id] = depths[node.parent_id] + 1
    ranges = {node.id: node.turn_range for node in runs if node.turn_range}
    return (
        0 < max(depths.values()) <= MAX_DEPTH
        and all(0 <= first <= last < len(turns) for first, last in ranges.values())
        and all(turn.run_id in ranges for turn in turns)
    )


def _make_ids_unique(runs: list[RunNode], turns: list[Turn], repairs: list[str]) -> None:
    """Replace ids that are missing, repeated or hold a comma, which would break Potato's filter by run.

    A reference to a repeated id is taken to mean the first run that has it.
    """
    taken = {node.id for node in runs}
    renamed: dict[str | None, str] = {}
    for position, node in enumerate(runs, 1):
        given = node.id
        if not given or given in renamed or "," in given:
            node.id = _free_id(f"{given.replace(',', '_') or 'run'}-{position}", taken)
            repairs.append("Runs whose id was missing, repeated or held a comma were given another.")
        renamed.setdefault(given, node.id)
    for node in runs:
        node.parent_id = renamed.get(node.parent_id, node.parent_id)
    for turn in turns:
        turn.run_id = renamed.get(turn.run_id, turn.run_id)


def _free_id(wanted: str, taken: set[str]) -> str:
    while wanted in taken:
        wanted += "_"
    taken.add(wanted)
    return wanted


def _one_tree(nodes: list[RunNode], root_name: str, root_status: Status | None, repairs: list[str]) -> list[RunNode]:
    by_id = {node.id: node for node in nodes}
    tops = [node for node in nodes if node.parent_id is None] or [node for node in nodes if node.parent_id not in by_id]
    if len(tops) == 1:
        root = tops[0]
    else:
        root_id = _free_id("run-root", set(by_id))
        root = RunNode(
            id=root_id, parent_id=None, name=root_name, run_type="chain", status=root_status, turn_range=None
        )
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


def _place_turns(runs: list[RunNode], turns: list[Turn], repairs: list[str]) -> None:
    """A turn that names no run goes to the one with the narrowest range around it."""
    ids = {node.id for node in runs}
    ranges = [(node.turn_range, node.id) for node in reversed(runs) if node.turn_range]
    ranges.sort(key=lambda entry: entry[0][1] - entry[0][0])
    for index, turn in enumerate(turns):
        if turn.run_id not in ids:
            if turn.run_id:
                repairs.append("Turns that named an unknown run were moved to the nearest known one.")
            around = (run_id for (first, last), run_id in ranges if first <= index <= last)
            turn.run_id = next(around, runs[0].id)
