"""The time as the live drivers read it."""

from __future__ import annotations

import sys
import time


def monotonic() -> float:
    """All processes of a machine read this alike. Unlike `time.monotonic`, libraries that freeze time leave it be."""
    return time.perf_counter() if sys.platform == "win32" else time.clock_gettime(time.CLOCK_MONOTONIC)


_EPOCH = time.time() - monotonic()


def now() -> float:
    """Seconds since 1970, so that a stored time survives a restart. Unlike `time.time`, it never goes back."""
    return _EPOCH + monotonic()


def left_until(deadline: float) -> float:
    return max(0.0, deadline - now())
