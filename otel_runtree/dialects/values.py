"""Attribute values to plain typed ones. A parser returns None for "absent" and raises ValueError for "unreadable"."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import msgspec

from otel_runtree.dialects.message import media_placeholder
from otel_runtree.dialects.payload import decoded
from otel_runtree.model.jsontext import is_shallow, loads, mend_surrogates

# What instrumentations write in place of content while capture is off.
HIDDEN = frozenset({"", "__REDACTED__", "<REDACTED>", "[REDACTED]", "<elided>", "redacted-by-litellm"})
_LONGEST_HIDDEN = max(map(len, HIDDEN))
_LARGEST_COUNT = 2**53
# An item that is nested more than 100 levels deep is refused when it is read, and a value lies a few levels down in it.
_DEEPEST_VALUE = 64


def present(value: Any) -> Any:
    # Looking a text up in a set reads all of it, and it may be a whole history.
    return None if type(value) is str and len(value) <= _LONGEST_HIDDEN and value in HIDDEN else value


def text(value: Any) -> str | None:
    if type(value) is str:
        return value or None
    if value is None:
        return None
    if type(value) in (int, float):
        return str(value)
    raise ValueError(f"expected text, not {type(value).__name__}")


def visible_text(value: Any) -> str | None:
    return text(present(value))


def text_or_none(value: Any) -> str | None:
    return value if type(value) is str and value else None


def model_name(value: Any) -> str | None:
    """Some instrumentations write a word such as `unknown` where they could not find the model."""
    name = text(value)
    return None if name and name.lower() in ("unknown", "none", "null", "n/a") else name


def quoted_text(value: Any) -> str | None:
    """Text that may have been JSON-encoded, quotes and all."""
    return None if value == "null" else text(decoded(value))


def count(value: Any) -> int | None:
    if value is None or (type(value) is int and 0 <= value < _LARGEST_COUNT):
        return value
    number = amount(value)
    if number and type(value) is str and not number.is_integer():  # "1.200" may well be 1,200, and is certainly not 1.
        raise ValueError("expected a whole number")
    return None if number is None else int(number)


def amount(value: Any) -> float | None:
    if value is None or value == "":
        return None
    number = float(value) if type(value) in (int, float, str) else math.nan
    if not 0 <= number < _LARGEST_COUNT:
        raise ValueError("expected a number that is not negative")
    return number


def seconds_as_ms(value: Any) -> float | None:
    seconds = amount(value)
    return None if seconds is None else seconds * 1000


def moment(value: Any) -> int | None:
    """An ISO 8601 time as nanoseconds since the epoch. One that names no zone is in UTC."""
    if (given := quoted_text(value)) is None:
        return None
    at = datetime.fromisoformat(given)
    return round(at.replace(tzinfo=at.tzinfo or UTC).timestamp() * 1e6) * 1000


def reason(value: Any) -> str | None:
    """Why a model stopped: a word, a list of one for each choice, or an enum's member such as `FinishReason.STOP`."""
    value = decoded(value)
    word = text_or_none(value[0] if isinstance(value, list | tuple) and value else value)
    return (word.rpartition(".")[2].lower() or None) if word and "Reason." in word else word


def flag(value: Any) -> bool | None:
    return True if value is True or value in ("true", "True") else None


def texts(value: Any) -> list[str] | None:
    value = decoded(value)
    entries = value.split(",") if isinstance(value, str) else value if isinstance(value, list | tuple) else ()
    return [entry.strip() for entry in entries if isinstance(entry, str) and entry.strip()] or None


def one_of(table: Mapping[str, Any]) -> Callable[[Any], Any]:
    """A parser that looks a value up, in any case and with or without JSON's quotes."""
    return lambda value: table.get(value.strip('"').lower()) if type(value) is str else None


@dataclass(frozen=True)
class Member:
    """A parser that takes one part of an attribute, such as a value inside its JSON. The rest may be content."""

    path: tuple[str, ...]
    parse: Callable[[Any], Any]

    def __call__(self, value: Any) -> Any:
        return self.parse(dig(decoded(value), *self.path))


def member(*path: str, parse: Callable[[Any], Any] = present) -> Member:
    return Member(path, parse)


def dig(value: Any, *path: str) -> Any:
    for key in path:
        if type(value) is not dict:
            return None
        value = value.get(key)
    return value


def json_value(value: Any) -> Any:
    """A copy that holds only what JSON can, or None if the value is too deeply nested to be stored."""
    try:
        plain = msgspec.json.decode(encoded := msgspec.json.encode(value))
        is_unchanged = plain == value
    except (msgspec.MsgspecError, ValueError, TypeError, OverflowError, RecursionError):
        is_unchanged = False
    if not is_unchanged:
        try:
            # This turns NaN into null, half a surrogate pair into U+FFFD, and bytes into a placeholder.
            plain = loads(encoded := msgspec.json.encode(loads(mend_surrogates(as_json(value)))))
        except (ValueError, RecursionError):
            return None
    is_flat = encoded.count(b"{") + encoded.count(b"[") < _DEEPEST_VALUE
    return plain if is_flat or is_shallow([plain], _DEEPEST_VALUE) else None


def _unusual(value: Any) -> str:
    return media_placeholder(None, len(value)) if isinstance(value, bytes) else str(value)


as_json: Callable[[Any], str] = json.JSONEncoder(ensure_ascii=False, default=_unusual, skipkeys=True).encode
