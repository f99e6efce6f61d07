"""A set of runs' ids that holds only their digests, one on each line.

The lines are sorted and of one length, so they are searched as they are stored, and a million take 21 MB.
"""

from __future__ import annotations

import hashlib
from bisect import bisect_left
from collections.abc import Iterable

from otel_runtree.model.erasure import trace_id_in

# Even among a billion digests of ten bytes, another id is taken for one of them only once in 10^15.
_DIGEST_BYTES = 10
_LINE_BYTES = 2 * _DIGEST_BYTES + 1


def has_id(digests: bytes, item_id: str) -> bool:
    """True for one of the ids, and for the id of a part of one of those traces."""
    starts = range(0, len(digests), _LINE_BYTES)
    for wanted in map(_line, {item_id, trace_id_in(item_id) or item_id} if digests else ()):
        position = bisect_left(starts, wanted, key=lambda start: digests[start : start + _LINE_BYTES])
        if digests.startswith(wanted, position * _LINE_BYTES):
            return True
    return False


def with_ids(digests: bytes, added: Iterable[str]) -> bytes:
    return b"".join(sorted({*digests.splitlines(keepends=True), *map(_line, added)}))


def is_whole(digests: bytes) -> bool:
    return len(digests) % _LINE_BYTES == 0


def _line(item_id: str) -> bytes:
    digest = hashlib.blake2b(item_id.encode(errors="surrogatepass"), digest_size=_DIGEST_BYTES)
    return digest.hexdigest().encode() + b"\n"
