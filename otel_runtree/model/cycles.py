"""Finds cycles of parent links, which damaged traces and hand-written items can hold."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def parent_cycles(nodes: Iterable[Node], parent_of: Callable[[Node], Node | None]) -> Iterator[list[Node]]:
    """Yield the members of each cycle once, in linear time. The caller may cut a cycle as soon as it is yielded."""
    walk_of: dict[Node, int] = {}
    for walk, start in enumerate(nodes):
        path: list[Node] = []
        node: Node | None = start
        while node is not None and node not in walk_of:
            walk_of[node] = walk
            path.append(node)
            node = parent_of(node)
        if node is not None and walk_of[node] == walk:
            yield path[path.index(node) :]
