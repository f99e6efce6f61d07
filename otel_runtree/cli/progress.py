"""The line that shows how far a slow command has got."""

from __future__ import annotations

import sys
import time

# In seconds: a quick command shows no progress at all, and a slow one redraws often enough to look alive.
FIRST_AFTER, _EVERY = 0.5, 0.1
_BAR_WIDTH = 24


class ProgressLine:
    """The end of a `with` block clears it.

    The caller's thread draws it, because a conversion forks, and a display thread would not survive that.
    """

    def __init__(self) -> None:
        self._due = time.monotonic() + FIRST_AFTER if sys.stderr.isatty() else float("inf")
        self._is_shown = False

    def __enter__(self) -> ProgressLine:
        return self

    def __exit__(self, *error: object) -> None:
        self.clear()

    def show(self, stage: str, done: int, total: int | None) -> None:
        if (now := time.monotonic()) < self._due:
            return
        self._due, self._is_shown = now + _EVERY, True
        if total:
            share = min(done / total, 1)
            self._draw(f"{stage:<10} [{'#' * round(share * _BAR_WIDTH):-<{_BAR_WIDTH}}] {share:4.0%}")
        else:
            self._draw(f"{stage:<10} {done / 1e6:,.0f} MB")

    def clear(self) -> None:
        if self._is_shown:
            self._is_shown = False
            self._draw("")

    def _draw(self, text: str) -> None:
        sys.stderr.write(f"\r{text}\x1b[K")
        sys.stderr.flush()
