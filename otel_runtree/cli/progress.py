"""One line of progress on a terminal, for work that has gone on long enough to wonder about."""

from __future__ import annotations

import sys
import time

FIRST_AFTER, _EVERY = 0.5, 0.1
_BAR_WIDTH = 24


class ProgressLine:
    """Drawn by the caller's thread: a conversion forks, which a display with a thread of its own would not survive."""

    def __init__(self) -> None:
        self._due = time.monotonic() + FIRST_AFTER if sys.stderr.isatty() else float("inf")
        self._is_shown = False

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
