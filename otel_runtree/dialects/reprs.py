"""Python's repr of containers and of objects, which instrumentations record where JSON fails them.

A repr is rewritten as JSON, which is several times quicker than Python's own parser and can run nothing.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

from otel_runtree.model.jsontext import loads

_STRING = r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\""""
# Strings like this, and the punctuation and numbers between them, are JSON but for their quotes.
_SIMPLE_STRING = r"""'[^'"\\]*+'"""
_TOKEN = re.compile(
    rf"""(?=[\w'"<(),])(?:(?P<simple>{_SIMPLE_STRING}(?:[ :,\[\]{{}}0-9.]*+{_SIMPLE_STRING})*)
    | (?P<text>{_STRING})
    | <[\w.]++:\ (?P<member>{_STRING})>
    | (?P<opaque><(?:[^<>]|<[^<>]*+>)*+>)
    | \b(?P<field>\w++)=
    | \b(?P<object>[A-Za-z_][\w.]*+)\((?=\s*+\w++=)
    | (?P<open>(?:\b[A-Za-z_][\w.]*+)?\()
    | (?P<close>(?:,\s*+)?\))
    | (?P<word>\b[A-Za-z_][\w.]*+)
    | (?P<stray>['"<]))""",
    re.VERBOSE,
)
_WORDS = {"True": "true", "False": "false", "None": "null"}
_STRING_OR_NEXT_FIELD = re.compile(rf"({_STRING}|['\"](?s:.*))|(?<![,(]) (?=\w+=)")
_CONSTRUCTOR = re.compile(r"[A-Z]\w*\(\s*\w+=")
_FIELDS = re.compile(r"[a-z_]+=['\"\[{<A-Z]")
_ESCAPE = re.compile(r"\\(?:x(..)|U(.{8})|(.))")
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])")


def object_in(text: str) -> Any:
    """An object's fields as a dict, from `Class(a=1)` or Pydantic's `a=1 b=2`. Any other text comes back as it is."""
    if _CONSTRUCTOR.match(text):
        return value_in(text)
    if _FIELDS.match(text):
        source = "Fields(" + _STRING_OR_NEXT_FIELD.sub(lambda match: match[1] or ",", text) + ")"
        return text if (value := value_in(source)) is source else value
    return text


def value_in(text: str) -> Any:
    """What a repr spells, with tuples as lists and objects as dicts; or the text, if it is no repr."""
    closers: list[str] = []

    def as_json(token: re.Match[str]) -> str:
        kind = token.lastgroup
        if kind == "field":
            return f'"{token[kind].lstrip("_")}":' if closers[-1] == "}" else ""
        if kind == "simple":
            return token[0].replace("'", '"')
        if kind == "text" or kind == "member":
            return _json_string(token[kind][1:-1])
        if kind == "word" or kind == "opaque":
            return _WORDS.get(token[0], "null")
        if kind == "object" or kind == "open":
            closers.append("}" if kind == "object" else "]")
            return f'{{"type":"{_type_name(token[kind])}",' if kind == "object" else "["
        if kind == "stray":
            raise ValueError("a quote or a bracket is not closed")
        return closers.pop()

    try:
        return loads(_TOKEN.sub(as_json, text))
    except (ValueError, IndexError, OverflowError):
        return text


def _json_string(inner: str) -> str:
    if "\\" in inner:
        inner = _ESCAPE.sub(_json_escape, inner)
    return '"' + inner.replace('"', '\\"') + '"'


def _json_escape(escape: re.Match[str]) -> str:
    byte, wide, other = escape.groups()
    if other:
        return other if other in "'\"" else escape[0]
    return f"\\u00{byte}" if byte else chr(int(wide, 16))


@lru_cache(maxsize=256)
def _type_name(class_name: str) -> str:
    """`ToolCallPart` is a `tool_call`, and `HumanMessage` a `human`."""
    return re.sub(r"_(part|block|content|message)$", "", _WORD_START.sub("_", class_name).lower())
