"""Which attributes hold which field of a span. That depends only on its keys and scope, so it is worked out once."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from operator import itemgetter, methodcaller
from typing import Any, NamedTuple

from otel_runtree.dialects.conventions import DIALECTS
from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.fields import DEFAULT_PARSERS
from otel_runtree.dialects.indexed import entries_getter, entries_in
from otel_runtree.dialects.reader import Source
from otel_runtree.span import Attributes

# Each length of an indexed history has a key set of its own, and long ones are seldom seen twice.
_MOST_KEYS_CACHED = 160


class FieldIndex(NamedTuple):
    sources: dict[str, list[Source]]
    dialects: list[Dialect]
    """The dialects whose marks or scopes the span has. Their hooks apply to it."""
    is_framework: bool


def _uses() -> dict[str, list[tuple[int, str, Key]]]:
    """For each attribute name, the fields that it holds, each with its place in the order of preference."""
    uses: dict[str, list[tuple[int, str, Key]]] = {}
    for rank, (field, key) in enumerate(pair for dialect in DIALECTS for pair in dialect.declared_keys()):
        uses.setdefault(key.name, []).append((rank, field, key))
    return uses


_USES = _uses()
_LIST_PREFIXES = tuple(name for name in _USES if name.endswith("."))


def index_for(attributes: Attributes, scope: str) -> FieldIndex:
    keys = tuple(attributes)
    return _cached_index(keys, scope) if len(keys) <= _MOST_KEYS_CACHED else _index(keys, scope)


def _index(keys: tuple[str, ...], scope: str) -> FieldIndex:
    names = {key for key in keys if not key.startswith(_LIST_PREFIXES)}
    takers: dict[str, Callable[[Attributes], Any]] = {key: itemgetter(key) for key in names if key in _USES}
    for prefix in _LIST_PREFIXES if len(names) < len(keys) else ():
        if any(map(methodcaller("startswith", prefix), keys)):
            is_kept = len(keys) <= _MOST_KEYS_CACHED
            takers[prefix] = entries_getter(prefix, keys) if is_kept else partial(entries_in, prefix)
            names.add(prefix)

    sources: dict[str, list[Source]] = {}
    for _, field, key in sorted(use for name in takers for use in _USES[name]):
        if key.beside is None or key.beside in names:
            source = (key.name, takers[key.name], key.parse or DEFAULT_PARSERS[field])
            sources.setdefault(field, []).append(source)
    dialects = [d for d in DIALECTS if scope.startswith(d.scopes) or any(name.startswith(d.marks) for name in names)]
    is_framework = any(scope.startswith(dialect.scopes) for dialect in dialects)
    return FieldIndex(sources, dialects, is_framework)


_cached_index = lru_cache(maxsize=512)(_index)
