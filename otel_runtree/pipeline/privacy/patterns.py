"""Where e-mail addresses and the user's own patterns are in a text, also behind backslash escapes."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence

from otel_runtree.pipeline.privacy.secrets import Find

# Read outwards from the `@`: a pattern that opened with the name would be tried at every word. The name is matched
# backwards, and stops short of an escape's letter. Scripts that use no spaces would run into it, so they are left out.
_LETTER = r"A-Za-z0-9\u00c0-\u024f\u0370-\u052f"
_DOMAIN = re.compile(rf"(?:@|%40)(?:[{_LETTER}-]{{1,63}}\.){{1,8}}(?![0-9])[{_LETTER}]{{2,24}}")
_NAME_BACKWARDS = re.compile(rf"(?:(?![nrt]\\)[{_LETTER}_.%+-]|'(?=[A-Za-z](?![A-Za-z])))+")
_LONGEST_NAME = 128
_ESCAPE = re.compile(r"""\\+(?:u([0-9a-fA-F]{4})|([nrt"'/]))?""")
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t"}


def find_patterns(text: str, patterns: Sequence[re.Pattern[str]], emails: bool) -> list[Find]:
    finds = list(_find(text, patterns, emails))
    if "\\" in text:
        unescaped = _Unescaped(text)
        for start, end, kind in _find(unescaped.text, patterns, emails):
            finds.append(Find(unescaped.origin_of(start), unescaped.origin_of(end), kind))
    return finds


def _find(text: str, patterns: Sequence[re.Pattern[str]], emails: bool) -> Iterator[Find]:
    for pattern in patterns:
        yield from (Find(*found.span(), "pattern") for found in pattern.finditer(text) if found[0])
    if emails and ("@" in text or "%40" in text):
        for domain in _DOMAIN.finditer(text):
            at = domain.start()
            if name := _NAME_BACKWARDS.match(text[max(0, at - _LONGEST_NAME) : at][::-1]):
                yield Find(at - name.end(), domain.end(), "email")


class _Unescaped:
    """A text as it reads with its escapes undone, however many layers deep, and the way back to its own positions."""

    def __init__(self, escaped: str) -> None:
        self._positions, self._shifts = [0], [0]
        self.text = _ESCAPE.sub(self._undo, escaped)

    def origin_of(self, position: int) -> int:
        return position + self._shifts[bisect_right(self._positions, position) - 1]

    def _undo(self, escape: re.Match[str]) -> str:
        self._shifts.append(self._shifts[-1] + len(escape[0]) - 1)
        self._positions.append(escape.end() - self._shifts[-1])
        code, letter = escape.groups()
        return chr(int(code, 16)) if code else _CONTROLS.get(letter, letter or "\\")
