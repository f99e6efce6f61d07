"""Structure out of text: JSON, JSON that a length limit cut short, and Python's repr of the same."""

from __future__ import annotations

import re
from typing import Any

from otel_runtree.dialects.message import CUT_MARK
from otel_runtree.dialects.reprs import value_in
from otel_runtree.model.jsontext import loads

_REPR_START = re.compile(r"\[*\{'|\['|\[[A-Z]\w*\(\w+=")
_JSON_OPENINGS = ('{"', '[{"')
_JSON_START = re.compile(r'\s*(?:\[\s*)*\{\s*"|\s*\[\s*"')
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+(")?|[\[\]{},]', re.DOTALL)
# A string's key is looked for in this many characters before it, which is room for `"tool_call_id": `.
_LONGEST_LABEL_KEY = 24
# A role, name or id that was cut is left out, since half of one would be taken for another.
_LABEL_KEY = re.compile(r'"(?:role|type|\w*[nN]ame|(?:\w+_)?id|\w+Id)": ?$')
# An exporter may append a notice of this many characters at most, such as `...[TRUNCATED: original length 15493]`.
LONGEST_CUT_NOTICE = 80
_TRUNCATED = re.compile(r"(?i)\.{3} ?\[truncated[^\]]*\]$")
_BROKEN_ESCAPE = re.compile(r"\\u[0-9a-fA-F]{0,3}$")


def decoded(value: Any) -> Any:
    """The object, list or string that a text spells. Anything else comes back as it is."""
    if type(value) is not str or not value or value[0] not in '{["':
        return value
    if value.startswith(_JSON_OPENINGS) or not _REPR_START.match(value):
        try:
            return loads(value)
        except ValueError:
            return value
    return value_in(value)


def salvaged(text: str) -> Any:
    """What a cut JSON text holds up to the cut, or None if it is no such text. A cut string ends in CUT_MARK."""
    if not _JSON_START.match(text):
        return None
    if notice := _TRUNCATED.search(text, max(0, len(text) - LONGEST_CUT_NOTICE)):
        text = text[: notice.start()]
    closers: list[str] = []
    whole_until, depth = 0, 0
    candidates = []
    for token in _TOKEN.finditer(text):
        symbol = token[0][0]
        if symbol == '"':
            if not token[1] and not _LABEL_KEY.search(text, max(0, token.start() - _LONGEST_LABEL_KEY), token.start()):
                candidates.append(_BROKEN_ESCAPE.sub("", text[: token.end()]) + CUT_MARK + '"')
            continue
        if symbol in "[{":
            closers.append("]" if symbol == "[" else "}")
            # An inner list or object counts only once something in it is whole.
            if token.start() > whole_until:
                continue
        elif symbol != "," and (closers.pop() != symbol or not closers):
            return None
        whole_until, depth = token.start() if symbol == "," else token.end(), len(closers)
    ending = "".join(reversed(closers))
    for candidate in (
        *(start + ending for start in (*candidates, text)),
        text[:whole_until] + ending[len(closers) - depth :],
    ):
        try:
            return loads(candidate)
        except ValueError:
            continue
    return None
