"""Lists that were flattened into attributes, such as `llm.input_messages.0.message.role`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import Any

from msgspec import Struct

from otel_runtree.model.span import Attributes

# This is enough for a history of about a thousand messages. A longer one is only read more slowly.
_CACHED_KEYS = 4096
# No convention nests deeper or has longer lists, and the limits keep a malformed key cheap to read.
_DEEPEST_PATH, _LONGEST_INDEX = 12, 9


class IndexedEntry(Struct, gc=False):
    """One element of such a list. It stays flat until needed, since most elements are replayed history."""

    paths: tuple[str, ...]
    values: tuple[Any, ...]

    def nested(self) -> Any:
        return _filled(_layout(self.paths), self.values)


def entries_getter(prefix: str, keys: Iterable[str]) -> Callable[[Attributes], list[IndexedEntry]]:
    """A function that takes the list under `prefix` from attributes with these keys. Indexes may have gaps."""
    own = [key for key in keys if key.startswith(prefix)]
    entries = groupby(sorted(zip(map(_index_after(prefix), own), own, strict=True)), itemgetter(0))
    layout = [_entry_getter(prefix, *map(itemgetter(1), pairs)) for index, pairs in entries if index >= 0]
    return lambda attributes: [IndexedEntry(paths, values(attributes)) for paths, values in layout]


def entries_in(prefix: str, attributes: Attributes) -> list[IndexedEntry]:
    return entries_getter(prefix, attributes)(attributes)


@lru_cache(maxsize=8)
def _index_after(prefix: str) -> Callable[[str], int]:
    """A function that gives the index in a key, or -1. Each call of a long loop repeats the keys of the last."""

    @lru_cache(maxsize=_CACHED_KEYS)
    def index_in(key: str) -> int:
        step = key[len(prefix) :].partition(".")[0]
        return int(step) if _is_index(step) else -1

    return index_in


@lru_cache(maxsize=_CACHED_KEYS)
def _entry_getter(prefix: str, *keys: str) -> tuple[tuple[str, ...], Callable[[Attributes], tuple[Any, ...]]]:
    paths, names = zip(*sorted((key[len(prefix) :].partition(".")[2], key) for key in keys), strict=True)
    # The last name is repeated so that a single key also gives a tuple.
    return paths, itemgetter(*names, names[-1])


def _is_index(step: str) -> bool:
    return step.isdecimal() and len(step) <= _LONGEST_INDEX


@lru_cache(maxsize=1024)
def _layout(paths: tuple[str, ...]) -> Any:
    """The nested dicts and lists that the paths spell, with each value's position in its place."""
    top: dict[Any, Any] = {}
    for position, path in enumerate(paths):
        *steps, last = (int(step) if _is_index(step) else step for step in path.split(".", _DEEPEST_PATH))
        node = top
        for step in steps:
            if type(node.get(step)) is not dict:
                node[step] = {}
            node = node[step]
        node.setdefault(last, position)
    return _with_lists(top)


def _with_lists(node: Any) -> Any:
    if type(node) is not dict:
        return node
    if all(type(key) is int for key in node):
        return [_with_lists(node[index]) for index in sorted(node)]
    return {key: _with_lists(value) for key, value in node.items()}


def _filled(layout: Any, values: tuple[Any, ...]) -> Any:
    filled = layout.copy()
    for key, inner in layout.items() if type(layout) is dict else enumerate(layout):
        filled[key] = values[inner] if type(inner) is int else _filled(inner, values)
    return filled
