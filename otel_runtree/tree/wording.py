"""Loose comparison of words, which reach us trimmed, escaped or inside a template."""

from __future__ import annotations

import re
from typing import Any

from otel_runtree.dialects.values import as_json

# A shorter text may turn up inside another by chance.
TELLING_LENGTH = 12

_NOT_WORDS = re.compile(r"\\+u[0-9a-fA-F]{4}|\\+x[0-9a-fA-F]{2}|\\+[nrt]|[^0-9A-Za-z]")
_DUMP = re.compile(r"[\[{<(]|\w+(?:\(\w+)?=")
_NAME_BREAKS = re.compile(r"[\W_]+")


def quotes(whole: str, part: str) -> bool:
    """Whether `whole` is `part`, or holds it in a template or an escaped dump."""
    if len(part) < TELLING_LENGTH:
        return bool(part) and part in whole and re.search(rf"(?<!\w){re.escape(part)}(?!\w)", whole) is not None
    if part in whole:
        return True
    if "\\" not in whole or len(whole) < len(part):
        return False
    letters = _NOT_WORDS.sub("", part[:400])
    return as_json(part)[1:-1] in whole or (len(letters) >= TELLING_LENGTH and letters in _NOT_WORDS.sub("", whole))


def alike(one: str, other: str) -> bool:
    return one == other or quotes(one, other) or quotes(other, one)


def is_dump(text: str) -> bool:
    """Whether a text starts like JSON or an object's repr."""
    return _DUMP.match(text) is not None


def name_key(name: str) -> str:
    """Frameworks turn `Travel Agent` into the tool `travel_agent`."""
    return _NAME_BREAKS.sub("_", name).strip("_").lower()


def argument_values(arguments: Any) -> list[Any]:
    if type(arguments) is dict:
        return list(arguments.values())
    if type(arguments) is tuple:
        return [value for one in arguments for value in (one.values() if type(one) is dict else [one])]
    return [] if arguments is None else [arguments]


def main_argument(arguments: Any) -> str:
    """The longest text among a call's arguments, which in a delegation is the task."""
    longest = ""
    for value in argument_values(arguments):
        text = value if type(value) is str else main_argument(value) if type(value) is dict else ""
        if len(text) > len(longest):
            longest = text
    return longest.strip()


def call_text(name: str, arguments: Any) -> str:
    """Such as `get_weather(city="Lisbon")`."""
    parts = []
    for argument in arguments if type(arguments) is tuple else () if arguments in (None, "") else (arguments,):
        if type(argument) is dict:
            parts += [f"{key}={as_json(value)}" for key, value in argument.items()]
        else:
            parts.append(as_json(argument))
    return f"{name}({', '.join(parts)})"
