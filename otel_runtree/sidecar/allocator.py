"""Has the C library give large blocks back to the system as soon as they are freed."""

from __future__ import annotations

import ctypes
import sys
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# Ordinary pieces and items are smaller than this, and go on reusing freed memory.
_LARGE_BLOCK = 4 << 20


def return_large_blocks() -> None:
    """By itself glibc keeps freed blocks of up to 32 MiB for each thread, so every copy of a huge span would stay."""
    if sys.platform == "linux":
        with suppress(AttributeError, OSError):  # Other C libraries have no such function.
            mallopt = ctypes.CDLL(None).mallopt
            mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK)
            mallopt(_M_TRIM_THRESHOLD, 2 * _LARGE_BLOCK)
