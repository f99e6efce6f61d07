"""Which attributes hold which field of a span. That depends only on its keys and scope, so it is worked out once."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, partial
from itertools import filterfalse
from operator import itemgetter
from typing import Any, get_args

from msgspec import Struct

from otel_runtree.dialects.conventions import DIALECTS
from otel_runtree.dialects.dialect import Dialect, Hook, Key
from otel_runtree.dialects.fields import DEFAULT_PARSERS, PromptField
from otel_runtree.dialects.guessing import guessed_field
from otel_runtree.dialects.indexed import entries_getter, entries_in
from otel_runtree.dialects.reader import Source
from otel_runtree.dialects.values import Member
from otel_runtree.model.span import Attributes

# Each length of an indexed history has a key set of its own, and long ones are seldom seen twice.
_MOST_KEYS_CACHED = 160
_SAY_NOTHING_OF_CONTENT = frozenset({"kind", *get_args(PromptField)})


class FieldIndex(Struct, frozen=True):
    sources: dict[str, list[Source]]
    dialects: list[Dialect]
    """The dialects whose marks or scopes the span has. Their hooks are `refines` and `rewrites`."""
    refines: Sequence[Hook]
    rewrites: Sequence[Hook]
    is_framework: bool
    may_hide_content: bool
    """True for a span of the application's own that has no known field which tells of its content."""
    model_sources: dict[str, list[Source]]
    """The same as `sources` and, after them, the unknown attributes that would hold a model call's usage or model."""
    unknown_keys: Sequence[str]


class DialectSet:
    """The dialects that spans are read by: any that a user added, which win, and the built-in ones."""

    def __init__(self, added: Sequence[Dialect] = (), built_in: Sequence[Dialect] = DIALECTS) -> None:
        self.dialects = dialects = (*added, *built_in)
        self.from_events = [dialect.from_events for dialect in dialects if dialect.from_events]
        self.from_logs = [dialect.from_logs for dialect in dialects if dialect.from_logs]
        self.from_spans = [(dialect.scopes, dialect.from_spans) for dialect in dialects if dialect.from_spans]
        self.signed_rewrites = [(d.signature, d.rewrite) for d in dialects if d.signature and d.rewrite]
        self.output_tools = {name for dialect in dialects for name in dialect.output_tools}
        self.handoff_prefixes = tuple(prefix for dialect in dialects for prefix in dialect.handoff_prefixes)
        self.agent_arguments = [name for dialect in dialects for name in dialect.agent_arguments]
        self._uses: dict[str, list[tuple[int, str, Key]]] = {}
        """For each attribute name, the fields that it holds, each with its place in the order of preference."""
        for rank, (field, key) in enumerate(pair for dialect in self.dialects for pair in dialect.declared_keys()):
            self._uses.setdefault(key.name, []).append((rank, field, key))
        id_uses = (key for uses in self._uses.values() for _, field, key in uses if field.endswith("_id"))
        self.id_keys = {key.name for key in id_uses if not isinstance(key.parse, Member)}
        """The attributes that hold an id and nothing else, such as a session's, a user's or a call's."""
        self._marks = tuple(mark for dialect in dialects for mark in dialect.marks)
        self._always_read = {
            key.name for uses in self._uses.values() for _, _, key in uses if not (key.beside or key.scope)
        }
        self._list_prefixes = tuple(name for name in self._uses if name.endswith("."))
        # A list may share its prefix with plain attributes, as `gen_ai.prompt.0.role` does with `gen_ai.prompt.name`.
        self._entry = re.compile(rf"(?:{'|'.join(map(re.escape, self._list_prefixes))})(?<=\.)(?:\d|$)").match
        self.cached_index = lru_cache(maxsize=512)(self.index)

    def declares(self, key: str) -> bool:
        """True if some dialect would read the attribute on any span, if it needed that field."""
        return key in self._always_read or key.startswith(self._list_prefixes)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Two builders in one process may have different dialects, so the choice holds only within this block."""
        token = current_dialects.set(self)
        try:
            yield
        finally:
            current_dialects.reset(token)

    def index(self, keys: tuple[str, ...], scope: str) -> FieldIndex:
        """`keys` may hold a list's bare prefix in place of the keys of its entries, as `without_entries` leaves it."""
        names = set(filterfalse(self._entry, keys))
        getters: dict[str, Callable[[Attributes], Any]] = {key: itemgetter(key) for key in names if key in self._uses}
        for prefix in self._lists_in(keys) if len(names) < len(keys) else ():
            getters[prefix] = partial(entries_in, prefix) if prefix in keys else entries_getter(prefix, keys)
            names.add(prefix)

        sources: dict[str, list[Source]] = {}
        for _, field, key in sorted(use for name in getters for use in self._uses[name]):
            if (key.beside is None or key.beside in names) and scope.startswith(key.scope):
                source = (key.name, getters[key.name], key.parse or DEFAULT_PARSERS[field])
                sources.setdefault(field, []).append(source)
        marked = [name for name in names if name.startswith(self._marks)]
        dialects = [
            dialect
            for dialect in self.dialects
            if scope.startswith(dialect.scopes)
            or (dialect.marks and any(name.startswith(dialect.marks) for name in marked))
        ]
        is_framework = any(scope.startswith(dialect.scopes) for dialect in dialects)
        model_sources, has_counts = dict(sources), "input_tokens" in sources or "usage" in sources
        unknown = sorted(name for name in names if not self.declares(name))
        for name in unknown:
            # Beside known counts, an application's own numbers are likelier than more of the call's.
            if (guess := guessed_field(name)) and not (
                has_counts and guess[0].endswith("_tokens") and "usage" not in name
            ):
                field, parse = guess
                model_sources[field] = [*model_sources.get(field, ()), (name, itemgetter(name), parse)]
        if "kind" in model_sources:
            sources["kind"] = model_sources["kind"]
        return FieldIndex(
            sources=sources,
            dialects=dialects,
            refines=[dialect.refine for dialect in dialects if dialect.refine],
            rewrites=[dialect.rewrite for dialect in dialects if dialect.rewrite],
            is_framework=is_framework,
            may_hide_content=not is_framework and sources.keys() <= _SAY_NOTHING_OF_CONTENT,
            model_sources=model_sources,
            unknown_keys=unknown,
        )

    def without_entries(self, keys: tuple[str, ...]) -> tuple[str, ...]:
        """The keys, with all those of an indexed list replaced by its prefix, so that long histories share an index."""
        return *filterfalse(self._entry, keys), *self._lists_in(keys)

    def _lists_in(self, keys: tuple[str, ...]) -> list[str]:
        joined = "".join(keys)
        return [
            prefix
            for prefix in self._list_prefixes
            if prefix in joined and any(key.startswith(prefix) and self._entry(key) for key in keys)
        ]


BUILT_IN = DialectSet()
current_dialects = ContextVar("current_dialects", default=BUILT_IN)


def index_for(attributes: Attributes, scope: str) -> FieldIndex:
    keys, dialects = tuple(attributes), current_dialects.get()
    if len(keys) > _MOST_KEYS_CACHED:
        keys = dialects.without_entries(keys)
    return dialects.cached_index(keys, scope) if len(keys) <= _MOST_KEYS_CACHED else dialects.index(keys, scope)
