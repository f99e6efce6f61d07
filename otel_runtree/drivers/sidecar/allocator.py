"""Keeps glibc from holding on to the memory that large requests have freed.

By default each thread has a heap of its own, which keeps freed blocks of up to 32 MiB. Forty requests of one 28 MB span
each then take the sidecar to about 480 MB, which is past the 400 MB that `docs/performance.md` states.
"""

from __future__ import annotations

import ctypes
import platform

# These are the parameter numbers of `mallopt`, from glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
# Ordinary pieces and items are smaller than this, and go on reusing freed memory.
_LARGE_BLOCK = 4 << 20


def return_freed_memory() -> None:
    """Call this before any thread starts, since a thread keeps the heap that it was given."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK)
        mallopt(_M_TRIM_THRESHOLD, 2 * _LARGE_BLOCK)
