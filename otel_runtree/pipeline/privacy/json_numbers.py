r"""Finds the numbers of a JSON text, so that a mask can take the place of one and leave valid JSON.

The text is not parsed and written again, since that would change its layout. A string may hold JSON in turn:

    {"a": 1, "b": "{\"c\": 2}", "d": "only 3"}

A mask for the 1 needs the quote `"`, and one for the 2 needs `\"`. The 3 is text, and needs none.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from otel_runtree.model import jsontext

_TOKEN = re.compile(r'(?P<backslashes>\\*+)"|\\++|-?(?P<digits>\d++)(?:\.\d++)?(?:[eE][+-]?\d++)?')
# This matches the start of JSON inside a string, such as `{\"card\"` or `[4111,`, but not `[see below]`.
_OPENS_JSON = re.compile(r'\{(?:\s|\\+[nrt])*+\\+"|\[(?:\s|\\+[nrt])*+(?:[\[{]|\\+"|[\d.-]++[,\]])')


class JsonNumber(NamedTuple):
    start: int
    end: int
    quote: str


def numbers_in(text: str) -> dict[int, JsonNumber]:
    """The numbers by the position of their first digit. There are none unless the text is an object or an array."""
    if not isinstance(jsontext.parsed(text), dict | list):
        return {}
    numbers = {}
    holds_json = [True]  # This has an entry for the whole text, and one for each string that is open.
    for token in _TOKEN.finditer(text):
        if token["digits"] and all(holds_json):
            quote = "\\" * (2 ** (len(holds_json) - 1) - 1) + '"'
            numbers[token.start("digits")] = JsonNumber(*token.span(), quote)
        elif token["backslashes"] is not None:
            depth = _depth_of_quote(len(token["backslashes"]))
            if depth < len(holds_json) - 1:
                del holds_json[depth + 1 :]
            elif depth == len(holds_json) - 1:
                holds_json.append(bool(_OPENS_JSON.match(text, token.end())))
    return numbers


def _depth_of_quote(backslashes: int) -> int:
    """How many times a quote was escaped. Each time doubles the backslashes before it, and adds one."""
    depth = 0
    while backslashes % 2:
        depth, backslashes = depth + 1, backslashes // 2
    return depth
