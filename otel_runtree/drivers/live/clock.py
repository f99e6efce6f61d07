"""The time as the live drivers read it."""

from __future__ import annotations

import time

_EPOCH = time.time() - time.monotonic()


def now() -> float:
    """Seconds since 1970, so that a stored time survives a restart. Unlike `time.time`, it never goes back."""
    return _EPOCH + time.monotonic()


def left_until(deadline: float) -> float:
    return max(0.0, deadline - now())
