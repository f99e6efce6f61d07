"""A sink's notes, where there is no journal to keep them."""

from __future__ import annotations

from collections import OrderedDict


class MemoryNotes:
    """Forgets the items that were noted longest ago."""

    def __init__(self, max_bytes: int = 16 * 2**20) -> None:
        self._notes: OrderedDict[str, bytes] = OrderedDict()
        self._room = max_bytes

    def get(self, item_id: str, /) -> bytes | None:
        return self._notes.get(item_id)

    def __setitem__(self, item_id: str, note: bytes, /) -> None:
        if (old := self._notes.pop(item_id, None)) is not None:
            self._room += _size(item_id, old)
        self._notes[item_id] = note
        self._room -= _size(item_id, note)
        while self._room < 0 and len(self._notes) > 1:
            self._room += _size(*self._notes.popitem(last=False))


def _size(item_id: str, note: bytes) -> int:
    return len(item_id) + len(note) + 180  # what Python spends on an entry
