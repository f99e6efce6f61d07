"""Keeps glibc from holding on to the memory that large requests have freed."""

from __future__ import annotations

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
# Ordinary pieces and items are smaller than this, and go on reusing freed memory.
_LARGE_BLOCK = 4 << 20


def return_freed_memory() -> None:
    """By default each thread has its own heap and keeps freed blocks of up to 32 MiB, so call this first."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK)
        mallopt(_M_TRIM_THRESHOLD, 2 * _LARGE_BLOCK)
