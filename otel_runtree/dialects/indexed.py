"""Lists that were flattened into attributes, such as `llm.input_messages.0.message.role`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache
from operator import itemgetter
from typing import Any

from msgspec import Struct

from otel_runtree.span import Attributes


class Entry(Struct, gc=False):
    """One element of such a list. It stays flat until needed, since most elements are replayed history."""

    paths: tuple[str, ...]
    values: tuple[Any, ...]

    def nested(self) -> Any:
        top: dict[Any, Any] = {}
        has_lists = False
        for path, value in zip(self.paths, self.values, strict=False):
            steps, last, is_listed = _steps(path)
            has_lists |= is_listed
            node = top
            for step in steps:
                inner = node.get(step)
                if type(inner) is not dict:
                    inner = node[step] = {}
                node = inner
            node.setdefault(last, value)
        return _with_lists(top) if has_lists else top


def entries_getter(prefix: str, keys: Iterable[str]) -> Callable[[Attributes], list[Entry]]:
    """A function that takes the list under `prefix` from attributes with these keys. Indexes may have gaps."""
    by_index: dict[int, list[tuple[str, str]]] = {}
    for key in keys:
        index, _, path = key[len(prefix) :].partition(".")
        if _is_index(index):
            by_index.setdefault(int(index), []).append((path, key))
    layout = []
    for _, pairs in sorted(by_index.items()):
        paths, names = zip(*sorted(pairs), strict=True)
        # The last name is repeated so that a single key also gives a tuple.
        layout.append((paths, itemgetter(*names, names[-1])))
    return lambda attributes: [Entry(paths, values(attributes)) for paths, values in layout]


def _is_index(step: str) -> bool:
    return step.isdecimal() and len(step) < 10


@lru_cache(maxsize=1024)
def _steps(path: str) -> tuple[list[str | int], str | int, bool]:
    steps = [int(step) if _is_index(step) else step for step in path.split(".", 12)]
    return steps[:-1], steps[-1], any(type(step) is int for step in steps)


def _with_lists(node: Any) -> Any:
    if type(node) is not dict:
        return node
    if node and all(type(key) is int for key in node):
        return [_with_lists(node[index]) for index in sorted(node)]
    return {key: _with_lists(value) if type(value) is dict else value for key, value in node.items()}
