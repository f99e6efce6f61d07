"""Undoes the backslash escapes of JSON and of a `repr`, so that a rule can match through them."""

from __future__ import annotations

import re
from bisect import bisect_right

from otel_runtree.pipeline.privacy.secrets import SecretMatch

_ESCAPE = re.compile(r"""\\+(?:u([0-9a-fA-F]{4})|x([0-9a-f]{2})|([nrt"'/]))?""")
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t"}


class Unescaped:
    """A text with its escapes undone, however many layers deep."""

    def __init__(self, escaped: str) -> None:
        self._positions, self._shifts = [0], [0]
        self.text = _ESCAPE.sub(self._undo, escaped) if "\\" in escaped else escaped

    def in_original(self, match: SecretMatch) -> SecretMatch:
        """Map a match in `text` back to the text that has the escapes."""
        return SecretMatch(self._origin_of(match.start), self._origin_of(match.end), match.kind)

    def _origin_of(self, position: int) -> int:
        return position + self._shifts[bisect_right(self._positions, position) - 1]

    def _undo(self, escape: re.Match[str]) -> str:
        self._shifts.append(self._shifts[-1] + len(escape[0]) - 1)
        self._positions.append(escape.end() - self._shifts[-1])
        long_code, short_code, letter = escape.groups()
        code = long_code or short_code
        return chr(int(code, 16)) if code else _CONTROLS.get(letter, letter or "\\")
