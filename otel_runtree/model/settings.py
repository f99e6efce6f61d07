"""One name in three spellings: a setting is an argument, a `--flag` and an `OTEL_RUNTREE_*` variable.

Each layer declares its settings as a frozen dataclass whose fields come from `setting`.
"""

from __future__ import annotations

import dataclasses
import os
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

ENV_PREFIX = "OTEL_RUNTREE_"
_SWITCHES = {"on": True, "yes": True, "off": False, "no": False}


class SettingError(ValueError):
    """A setting or a target that cannot be used. The message names it."""


def setting(
    default: T,
    doc: str,
    parse: Callable[[Any], Any] | Any = str,
    *,
    many: bool = False,
    separator: str = ",",
    secret: bool = False,
) -> T:
    """Declare a field.

    `parse` is a type that msgspec can convert text to, constraints included, or a function that raises ValueError.
    With `many` the value is a tuple: the flag repeats, and the variable is split at `separator`.
    """
    about = {"doc": doc, "parse": parse, "many": many, "separator": separator}
    return dataclasses.field(default=default, repr=not secret, metadata=about)


def resolve(group: type[T], given: Mapping[str, Any]) -> T:
    """Build one group from the names in `given` that are its own, then the environment, then the defaults."""
    values = {}
    for field in _fields(group):
        name, value = field.name, given.get(field.name)
        if value is None:
            name = ENV_PREFIX + name.upper()
            value = os.environ.get(name) or None
            if value and field.metadata["many"]:
                value = [part.strip() for part in value.split(field.metadata["separator"]) if part.strip()]
        if value is not None:
            values[field.name] = _parse(field, name, value)
    return group(**values)


def reject_unknown(given: Mapping[str, Any], *groups: type) -> None:
    known = {field.name for group in groups for field in _fields(group)}
    if unknown := sorted(given.keys() - known):
        raise TypeError(f"unknown setting {unknown[0]!r}; the settings are {', '.join(sorted(known))}")


def function(given: object) -> Callable[..., Any]:
    """Parse a setting whose value is a function: the function itself or, from a flag or a variable, `module:name`."""
    if isinstance(given, str):
        try:
            given = pkgutil.resolve_name(given)
        except (ImportError, AttributeError) as error:
            raise ValueError(f"{error}; write module:function, with the module's folder on PYTHONPATH") from None
    if not callable(given):
        raise ValueError("it is not a function; write module:function")
    return given


def _fields(group: Any) -> tuple[dataclasses.Field[Any], ...]:
    return dataclasses.fields(group)


def _parse(field: dataclasses.Field[Any], spelling: str, value: Any) -> Any:
    parse = field.metadata["parse"]
    try:
        if not field.metadata["many"]:
            return _parse_one(parse, value)
        return tuple(_parse_one(parse, entry) for entry in (value if isinstance(value, list | tuple) else [value]))
    except (ValueError, TypeError) as error:
        shown = f" {value!r}" if field.repr else ""
        raise SettingError(f"cannot use {spelling}{shown}: {error}") from None


def _parse_one(parse: Any, value: Any) -> Any:
    if parse is bool and isinstance(value, str):
        value = _SWITCHES.get(value.lower(), value)
    is_type = parse in (str, int, float, bool) or hasattr(parse, "__origin__")
    return msgspec.convert(value, parse, strict=False) if is_type else parse(value)
