"""Dialects that users add from outside. This class is public, so it offers a table and none of the inner hooks."""

from __future__ import annotations

import logging
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, cast

from otel_runtree.dialects import dialect
from otel_runtree.dialects.fields import DEFAULT_PARSERS, Field, Parser

ENTRY_POINTS = "otel_runtree.dialects"
# Only these fields are promised to users. The others are corrections that the built-in dialects need.
_FIELDS = (
    *("kind", "name", "agent_name", "tool_name", "call_id", "model", "provider", "response_id", "error", "task"),
    *("session_id", "user_id", "environment", "version", "prompt_name", "prompt_version", "case_id", "tags"),
    *("input", "output", "instructions", "messages", "reply"),
    *("arguments", "result", "documents", "tools", "parameters", "finish_reason", "first_token_ms"),
    *("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens", "cost"),
)
_KINDS = ("agent", "llm", "tool", "retriever", "embedding", "chain", "wrapper")

_log = logging.getLogger("otel_runtree")


class Dialect:
    """Says which span attributes hold which fields, for tracing that no built-in dialect reads.

    `fields` gives each field an attribute, or several with the best first. `parse` gives an attribute a function, which
    turns its value into what the field expects, or into None if the span does not state the field after all.
    """

    def __init__(
        self,
        name: str,
        *,
        fields: Mapping[str, str | Sequence[str]],
        parse: Mapping[str, Callable[[Any], Any]] | None = None,
    ) -> None:
        parse = dict(parse or {})
        names = {field: (keys,) if isinstance(keys, str) else tuple(keys) for field, keys in fields.items()}
        if unknown := sorted(names.keys() - set(_FIELDS)):
            raise ValueError(f"dialect {name} has an unknown field {unknown[0]!r}; the fields are {', '.join(_FIELDS)}")
        if not all(isinstance(key, str) and key for keys in names.values() for key in keys):
            raise ValueError(f"dialect {name} must give each field the name of an attribute, or a list of such names")
        for key, function in parse.items():
            if not callable(function) or not any(key in keys for keys in names.values()):
                raise ValueError(f"dialect {name} cannot parse {key!r}: give a function, for an attribute in `fields`")
        declared = {
            cast("Field", field): [dialect.Key(key, _parser(field, parse.get(key))) for key in keys]
            for field, keys in names.items()
        }
        self._declared = dialect.Dialect(name, declared)
        self._fields, self._functions = names, parse

    def __reduce__(self) -> tuple[Callable[[], Dialect], tuple[()]]:
        return partial(Dialect, self._declared.name, fields=self._fields, parse=self._functions), ()

    def __repr__(self) -> str:
        return f"<Dialect {self._declared.name}>"


def _parser(field: str, given: Callable[[Any], Any] | None) -> Parser:
    check = _kind if field == "kind" else DEFAULT_PARSERS[field]

    def parse(value: Any) -> Any:
        try:
            value = given(value) if given else value
        except Exception as error:
            # The reader makes a warning of this error, where another would cost the whole item.
            raise ValueError("the dialect's function failed") from error
        return None if value is None else check(value)

    return parse


def _kind(value: Any) -> str:
    if not isinstance(value, str) or value.lower() not in _KINDS:
        raise ValueError(f"a kind is one of {', '.join(_KINDS)}")
    return value.lower()


def dialect_named(given: object) -> Dialect:
    """Parse the setting: a dialect itself or, from a flag or a variable, `module:name`."""
    if isinstance(given, str):
        try:
            given = pkgutil.resolve_name(given)
        except (ImportError, AttributeError) as error:
            raise ValueError(f"{error}; write module:name, with the module's folder on PYTHONPATH") from None
    if not isinstance(given, Dialect):
        raise ValueError("it is not an otel_runtree.Dialect")
    return given


def declared(given: Sequence[Dialect]) -> list[dialect.Dialect]:
    """The given dialects, and then the installed ones."""
    return [added._declared for added in dict.fromkeys((*given, *_installed()))]


@cache
def _installed() -> list[Dialect]:
    from importlib.metadata import entry_points

    found = []
    for point in sorted(entry_points(group=ENTRY_POINTS), key=lambda point: point.name):
        try:
            found.append(dialect_named(point.load()))
        except Exception as error:  # Another package's fault must not stop an agent.
            _log.warning("The dialect %s (%s) cannot be used: %r", point.name, point.value, error)
    return found
