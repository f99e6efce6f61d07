"""Cuts a large JSON request into smaller ones. Parsed whole, it would take several times its size in memory."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec
from msgspec import Raw

from otel_runtree.otlp.fields import fold
from otel_runtree.otlp.otlp_json import REQUEST_KEYS, SCOPE_KEYS

PART_BYTES = 8 * 2**20
_LIST_KEYS = (*REQUEST_KEYS, *SCOPE_KEYS, "spans", "logrecords", "data")
_MAX_LEVELS = 3


def parts(request: bytes | bytearray | Raw, levels: int = _MAX_LEVELS) -> Iterator[bytes] | None:
    """Requests that together hold the same records, or None if this one is small or cannot be cut."""
    opened = _opened(request) if len(request) > PART_BYTES and levels else None
    return _parts(*opened, levels) if opened else None


def _parts(members: dict[str, Raw], key: str, elements: list[Raw], levels: int) -> Iterator[bytes]:
    group: list[Raw] = []
    size = 0
    for element in elements:
        for part in parts(element, levels - 1) or [element]:
            group.append(Raw(part))
            size += len(part)
            if size >= PART_BYTES:
                yield msgspec.json.encode(members | {key: group})
                group, size = [], 0
    if group:
        yield msgspec.json.encode(members | {key: group})


def _opened(request: bytes | bytearray | Raw) -> tuple[dict[str, Raw], str, list[Raw]] | None:
    """An object's members, and the key and elements of the list of records or groups that makes up most of it."""
    try:
        members = msgspec.json.decode(request, type=dict[str, Raw])
        key = max(members, key=lambda key: len(members[key]))
        is_bulk = len(members[key]) > len(request) - PART_BYTES // 8
        if is_bulk and "conversation" not in members and fold(key) in _LIST_KEYS:
            return members, key, msgspec.json.decode(members[key], type=list[Raw])
    except (ValueError, RecursionError):
        pass
    return None
