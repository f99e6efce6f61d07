"""Keeps the long texts of a large trace small in memory. Nearly all of such a trace is replayed history."""

from __future__ import annotations

from collections import UserDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, cast

from msgspec import Struct

from otel_runtree.model.span import Attributes

T = TypeVar("T")

# A piece ends at the first boundary after its least length, so texts that begin alike are cut alike.
LEAST_PIECE_LENGTH, _GREATEST_PIECE_LENGTH = 2 << 10, 32 << 10
_BOUNDARIES = "},", "\n"


class LazyText(Struct, frozen=True, gc=False):
    """A text that takes its full size only while it is being read.

    Replayed history is a `TextInPieces`. A long text that repeats nothing would gain nothing from that, so a large
    trace holds it compressed instead (see `drivers/live/compact.py`).
    """

    def read(self) -> str:
        raise NotImplementedError


class TextInPieces(LazyText, frozen=True, gc=False):
    """A text that shares its pieces with other texts of its trace."""

    pieces: list[str]

    def read(self) -> str:
        return "".join(self.pieces)


class LazyAttributes(UserDict[str, Any]):
    """Attributes of which some are a `LazyText`. They read as if each were a string."""

    def __getitem__(self, key: str) -> Any:
        value = self.data[key]
        return value.read() if isinstance(value, LazyText) else value


def cut(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = start + _GREATEST_PIECE_LENGTH
        for boundary in _BOUNDARIES:
            if (found := text.find(boundary, start + LEAST_PIECE_LENGTH, end)) >= 0:
                end = found + len(boundary)
                break
        yield text[start:end]
        start = end


def in_pieces(attributes: Attributes, known: dict[str, str]) -> Attributes:
    """The attributes, with each long text made of the pieces in `known`, to which new ones are added."""
    values = {
        key: TextInPieces([known.setdefault(piece, piece) for piece in cut(value)])
        if type(value) is str and len(value) > LEAST_PIECE_LENGTH
        else value
        for key, value in attributes.items()
    }
    return cast("Attributes", LazyAttributes(values))


def in_groups(records: Iterable[T], attributes_of: Callable[[T], Attributes], max_length: int) -> Iterator[list[T]]:
    """The records in order, in groups whose lazy texts can be read at once. Without any there is one group."""
    group: list[T] = []
    length = 0
    for record in records:
        if isinstance(attributes := attributes_of(record), LazyAttributes):
            own = sum(len(value.read()) for value in attributes.data.values() if isinstance(value, LazyText))
            if group and length + own > max_length:
                yield group
                group, length = [], 0
            length += own
        group.append(record)
    if group:
        yield group
