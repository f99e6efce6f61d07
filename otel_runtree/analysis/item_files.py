"""Reads the files that our folder and JSON Lines sinks write, in which each line is a whole item."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from io import BufferedReader

from otel_runtree.model.item import OWN_START, Item, decode_item
from otel_runtree.model.item_json import MAX_REVISION
from otel_runtree.sources.streams import CHUNK_BYTES


class NotItemLines(Exception):
    """The file is not one item on each line. It needs the general reader, which also reports what is wrong with it."""


class ItemLines:
    """The items of an open file. `read_to` and `checksum` cover what has been read, to resume from when it grows."""

    def __init__(self, file: BufferedReader, read_to: int = 0, checksum: int = 0) -> None:
        self._file, self.read_to, self.checksum = file, read_to, checksum
        self.has_partial_line = False

    def skip_known_part(self) -> bool:
        """Skip what was read before. If the file no longer begins with those bytes, rewind it and return False."""
        checksum, left = 0, self.read_to
        while left and (chunk := self._file.read(min(left, CHUNK_BYTES))):
            checksum, left = zlib.crc32(chunk, checksum), left - len(chunk)
        if not left and checksum == self.checksum:
            return True
        self.read_to = self.checksum = self._file.seek(0)
        return False

    def __iter__(self) -> Iterator[tuple[Item, int, int]]:
        """Each item, with its offset and size."""
        # Peeking first avoids reading a huge first line of another format into memory.
        if not self.read_to and not self._file.peek(len(OWN_START)).startswith(OWN_START):
            raise NotItemLines
        for line in self._file:
            if not line.isspace():
                if item := item_of_line(line):
                    yield item, self.read_to, len(line)
                elif self.read_to and not line.endswith(b"\n") and OWN_START.startswith(line[: len(OWN_START)]):
                    self.has_partial_line = True
                    return
                else:
                    raise NotItemLines
            self.read_to, self.checksum = self.read_to + len(line), zlib.crc32(line, self.checksum)


def item_of_line(line: bytes) -> Item | None:
    """None unless the line is an item as we write them. Unknown keys are dropped, since the index does not use them."""
    try:
        item = decode_item(line) if line.startswith(OWN_START) else None
    except (ValueError, RecursionError):
        return None
    return item if item and item.id and 0 < item.revision < MAX_REVISION else None
