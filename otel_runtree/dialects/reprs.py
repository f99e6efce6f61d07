"""Python's repr of containers and of objects, which instrumentations record where JSON fails them.

A repr is rewritten as JSON, which is several times quicker than Python's own parser and can run nothing. It is first
split into literals and the syntax between them, and each piece is then rewritten alone:

    Call(name=                'look'    , args=(1, None))
    {"type":"call","name":    "look"    , "args":[1, null]}
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

from otel_runtree.model.jsontext import loads

_STRING = r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\""""
# A literal is a string, an enum's member, any other `<...>`, or a quote or a bracket that is never closed.
_LITERAL = rf"""{_STRING}|<[\w.]++: (?:{_STRING})>|<(?:[^<>]|<[^<>]*+>)*+>|['"<]"""
# Strings like this, with the punctuation and the numbers between them, are JSON but for their quotes.
_SIMPLE_STRING = r"""'[^'"\\]*+'"""
_SIMPLE_STRINGS = rf"{_SIMPLE_STRING}(?:[ :,\[\]{{}}0-9.]*+{_SIMPLE_STRING})*+"
_PIECE = re.compile(rf"""([^'"<]*+)(?:({_SIMPLE_STRINGS})|({_LITERAL}))?""")
_MEMBER = re.compile(rf"<[\w.]++: ({_STRING})>")
_SYNTAX = re.compile(
    r"""(?=[\w(),])(?:\b(?P<field>\w++)=
    | \b(?P<object>[A-Za-z_][\w.]*+)\((?=\s*+\w++=)
    | (?P<open>(?:\b[A-Za-z_][\w.]*+)?\()
    | (?P<close>(?:,\s*+)?\))
    | (?P<word>\b[A-Za-z_][\w.]*+))""",
    re.VERBOSE,
)
# Objects of one class have the same syntax between their strings, so pieces of up to this length are cached.
_LONGEST_CACHED_SYNTAX = 256
# This is deeper than the JSON parser would read, and bounds the time that each piece takes.
_DEEPEST_REPR = 1000
_WORDS = {"True": "true", "False": "false", "None": "null"}
_STRING_OR_NEXT_FIELD = re.compile(rf"({_STRING}|['\"](?s:.*))|(?<![,(]) (?=\w+=)")
_CONSTRUCTOR = re.compile(r"[A-Z]\w*\(\s*\w+=")
_FIELDS = re.compile(r"[a-z_]+=['\"\[{<A-Z]")
_ESCAPE = re.compile(r"\\(?:x(..)|U(.{8})|(['\"\\]))")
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
    pieces: list[str] = []
    closers = ""
    try:
        for piece in _PIECE.finditer(text):
            syntax, simple_strings, literal = piece.groups()
            rewrite = _cached_syntax if len(syntax) <= _LONGEST_CACHED_SYNTAX else _json_syntax
            rewritten, closers = rewrite(syntax, closers)
            pieces.append(rewritten)
            if simple_strings:
                pieces.append(simple_strings.replace("'", '"'))
            elif literal:
                pieces.append(_json_literal(literal))
        return loads("".join(pieces))
    except (ValueError, IndexError, OverflowError):
        return text


def _json_syntax(syntax: str, closers_before: str) -> tuple[str, str]:
    """The syntax as JSON, and the closing brackets of the objects and tuples that are open after it, innermost last."""
    closers = list(closers_before)

    def as_json(token: re.Match[str]) -> str:
        kind = token.lastgroup
        if kind == "field":
            return f'"{token[kind].lstrip("_")}":' if closers[-1] == "}" else ""
        if kind == "word":
            return _WORDS.get(token[0], "null")
        if kind == "object" or kind == "open":
            closers.append("}" if kind == "object" else "]")
            return f'{{"type":"{_type_name(token[kind])}",' if kind == "object" else "["
        return closers.pop()

    rewritten = _SYNTAX.sub(as_json, syntax)
    if len(closers) > _DEEPEST_REPR:
        raise ValueError("the repr is nested too deeply")
    return rewritten, "".join(closers)


_cached_syntax = lru_cache(maxsize=1024)(_json_syntax)


def _json_literal(literal: str) -> str:
    if len(literal) == 1:
        raise ValueError("a quote or a bracket is not closed")
    if literal[0] == "<":
        return _json_literal(member[1]) if (member := _MEMBER.fullmatch(literal)) else "null"
    inner = literal[1:-1]
    if "\\" in inner:
        inner = _ESCAPE.sub(_json_escape, inner)
    return '"' + inner.replace('"', '\\"') + '"'


def _json_escape(escape: re.Match[str]) -> str:
    byte, wide, other = escape.groups()
    if other:
        return escape[0] if other == "\\" else other
    return f"\\u00{byte}" if byte else chr(int(wide, 16))


def _type_name(class_name: str) -> str:
    """`ToolCallPart` is a `tool_call`, and `HumanMessage` a `human`."""
    return re.sub(r"_(part|block|content|message)$", "", _WORD_START.sub("_", class_name).lower())
