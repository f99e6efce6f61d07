"""Tells which lines of a file are items of some runs, without reading more of an item than its ids."""

from __future__ import annotations

from codecs import BOM_UTF8
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from otel_runtree.model.erasure import Runs
from otel_runtree.model.item import OWN_START

# A file that has a single item on many lines is read whole. One that is larger than this is taken for a file of traces.
_MAX_SINGLE_ITEM_BYTES = 2**28


class _Run(msgspec.Struct, gc=False):
    trace_id: str | None = None


class _Ids(msgspec.Struct, gc=False):
    """It asks for as little as possible, so that a hand-written item is erased too."""

    id: str | int
    conversation: msgspec.Raw
    """This is required only to tell an item from other JSON that has an `id`."""
    trace_id: str | None = None
    run_tree: list[_Run] = []

    def is_of(self, runs: Runs) -> bool:
        return any(
            runs.has_id(key) for key in (str(self.id), self.trace_id, *{run.trace_id for run in self.run_tree}) if key
        )


_decode = msgspec.json.Decoder(_Ids).decode


class Holding(NamedTuple):
    """What a file of items holds of some runs."""

    items: int
    """Each revision counts, and so does a line that is damaged."""
    has_others: bool


def holding(file: Path, runs: Runs) -> Holding | None:
    """None if the file is not one of items, such as a file of traces or one that is compressed. Raises OSError."""
    items, has_others = 0, False
    with file.open("rb") as lines:
        start = lines.peek(1).removeprefix(BOM_UTF8)
        if start.partition(b"\n")[0].strip() == b"{" and file.stat().st_size <= _MAX_SINGLE_ITEM_BYTES:
            if (item := _ids_in(lines.read())) is None:
                return None
            return Holding(1, has_others=False) if item.is_of(runs) else Holding(0, has_others=True)
        if start.lstrip()[:1] not in (b"{", b""):
            return None
        for line in (line for line in lines if not line.isspace()):
            item = _ids_in(line)
            if not (item or items or has_others or line.startswith(OWN_START)):
                return None
            if item.is_of(runs) if item else _is_damaged_item(line, runs):
                items += 1
            else:
                has_others = True
    return Holding(items, has_others)


def is_line_of(line: bytes, runs: Runs) -> bool:
    return item.is_of(runs) if (item := _ids_in(line)) else _is_damaged_item(line, runs)


def _is_damaged_item(line: bytes, runs: Runs) -> bool:
    # A line with several items on it is not damaged, and holds other runs too.
    return line.rfind(OWN_START) == 0 and runs.is_named_in(line)


def _ids_in(text: bytes) -> _Ids | None:
    with suppress(ValueError, RecursionError):
        return _decode(text.removeprefix(BOM_UTF8))
    return None
