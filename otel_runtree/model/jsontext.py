"""JSON as emitters really write it."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, TypeAlias

import msgspec

Row: TypeAlias = dict[str, Any]

_NUMBER = re.compile(r"\d{1,20}(\.\d{1,30})?([eE][+-]?\d\d?)?", re.ASCII)
# An error message quotes no more of a value, so that it fits on a line.
_LONGEST_QUOTE = 60
_decode = msgspec.json.Decoder().decode


def loads(text: str | bytes) -> Any:
    """Parse JSON, or raise ValueError.

    Python and JavaScript emitters also write NaN and half surrogate pairs, which only the slower standard parser takes.
    """
    try:
        try:
            return _decode(text)
        except ValueError:
            return json.loads(text)
    except RecursionError:
        raise ValueError("JSON is nested too deeply") from None


def is_shallow(value: Any, depth: int) -> bool:
    """True if a list or a dict is nested less than `depth` levels deep."""
    level = [value]
    for _ in range(depth):
        contents = (container.values() if isinstance(container, dict) else container for container in level)
        level = [inner for values in contents for inner in values if isinstance(inner, dict | list)]
        if not level:
            return True
    return False


def mend_surrogates(text: str) -> str:
    """Replace each half of a surrogate pair, which no encoder accepts, with U+FFFD."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def parsed(value: Any) -> Any:
    """What a text holds as JSON. Any other text, and any other value, comes back as it is."""
    try:
        return loads(value) if isinstance(value, str) else value
    except ValueError:
        return value


def dumps(value: Any) -> str:
    """JSON as Python's emitters write it, with spaces, but with every letter as itself."""
    return json.dumps(value, ensure_ascii=False, default=str)


def first(row: Mapping[str, Any], *keys: str) -> Any:
    """The value of the first of these keys that is present and not null."""
    for key in keys:
        if (value := row.get(key)) is not None:
            return value
    return None


def describe(value: Any) -> str:
    """A value as an error message names it."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    written = msgspec.json.encode(value).decode()
    return written if len(written) <= _LONGEST_QUOTE else written[: _LONGEST_QUOTE - len("...")] + "..."


def number(value: Any) -> Decimal | None:
    """A number that is not negative, also when written as text; else None."""
    return Decimal(str(value)) if isinstance(value, int | float | str) and _NUMBER.fullmatch(str(value)) else None
