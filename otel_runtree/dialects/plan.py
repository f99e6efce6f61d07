"""Which attributes to read from a span. The answer depends only on its keys and scope, so it is worked out once."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from operator import itemgetter, methodcaller
from typing import Any, NamedTuple, TypeAlias

from msgspec import Struct

from otel_runtree.dialects.conventions import DIALECTS
from otel_runtree.dialects.dialect import DEFAULT_PARSERS, Dialect, Key, Parser
from otel_runtree.dialects.indexed import entries_getter, entries_in
from otel_runtree.span import Attributes

# Each length of an indexed history has a key set of its own, and long ones are seldom seen twice.
_MOST_KEYS_CACHED = 160


# An attribute's name, how to take its value, and how to parse that. A plain tuple unpacks faster than a named one.
Source: TypeAlias = tuple[str, Callable[[Attributes], Any], Parser]


class Plan(Struct, frozen=True, gc=False):
    sources: dict[str, list[Source]]
    dialects: list[Dialect]
    """Those whose marks or scopes the span has."""
    is_framework: bool
    has_usage: bool
    own_keys: list[str]
    """The keys in our own namespace."""


class _Use(NamedTuple):
    rank: int
    field: str
    key: Key


def _uses() -> dict[str, list[_Use]]:
    uses: dict[str, list[_Use]] = {}
    declared = ((field, key) for dialect in DIALECTS for field, keys in dialect.fields.items() for key in keys)
    for rank, (field, key) in enumerate(declared):
        spelled = Key(key) if isinstance(key, str) else key
        uses.setdefault(spelled.name, []).append(_Use(rank, field, spelled))
    return uses


_USES = _uses()
_LIST_PREFIXES = tuple(name for name in _USES if name.endswith("."))


def plan_for(attributes: Attributes, scope: str) -> Plan:
    keys = tuple(attributes)
    return _cached_plan(keys, scope) if len(keys) <= _MOST_KEYS_CACHED else _plan(keys, scope)


def _plan(keys: tuple[str, ...], scope: str) -> Plan:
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
    has_usage = any(field in sources for field in ("input_tokens", "output_tokens", "usage", "cost"))
    return Plan(
        sources, dialects, is_framework, has_usage, sorted(name for name in names if name.startswith("runtree."))
    )


_cached_plan = lru_cache(maxsize=512)(_plan)
