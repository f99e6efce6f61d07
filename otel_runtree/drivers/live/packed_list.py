"""A list that keeps replayed history once.

Each model call repeats the conversation so far, so the spans of a run grow with the square of its length. Here they
are compressed in groups, each with the end of the group before as its dictionary. What repeats then costs a few bytes,
whichever attribute, event or log record holds it.
"""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

_KB = 1024
# Most traces stay below this and are never compressed, which would cost more than it saves.
_SMALLEST_GROUP = 512 * _KB
# Compressing a group needs a copy of it, so a burst is cut into groups of about this size.
_LARGEST_GROUP = 16 * 1024 * _KB
# The dictionary has to reach back to the last call's input, past what other spans have recorded since.
_DICTIONARY_PER_LARGEST_VALUE = 2
# Zstandard sizes its search table for ordinary files. With 2**18 slots it finds a repeat that is megabytes back.
_HASH_LOG = 18
# The window covers the dictionary and the group. A decompressor refuses a larger one than this by default.
_WINDOW_LOG = 27


class _Group(NamedTuple):
    frame: bytes
    next_dictionary_size: int


class PackedList(Generic[T]):
    """Values are pickled, since that gives each back exactly. The bytes never leave this object."""

    __slots__ = ("_dictionary", "_groups", "_largest", "_loose", "_loose_memory", "_packed_memory", "unpacked_memory")

    def __init__(self) -> None:
        self._groups: list[_Group] = []
        self._dictionary = b""
        self._loose: list[T] = []
        self._loose_memory = self._packed_memory = self._largest = 0
        self.unpacked_memory = 0
        """What the compressed values took before."""

    @property
    def memory(self) -> int:
        return self._packed_memory + len(self._dictionary) + self._loose_memory

    def extend(self, values: Iterable[T], memories: Iterable[int]) -> None:
        """`memories` has the bytes that each value takes as it is."""
        for value, memory in zip(values, memories, strict=True):
            self._loose.append(value)
            self._loose_memory += memory
            if memory > self._largest:
                self._largest = memory
            if self._loose_memory >= _LARGEST_GROUP:
                self._pack()
        if self._loose_memory >= _SMALLEST_GROUP:
            self._pack()

    def __iter__(self) -> Iterator[T]:
        dictionary = b""
        for frame, next_dictionary_size in self._groups:
            pickled = _decompress(frame, dictionary)
            yield from pickle.loads(pickled)
            dictionary = _next_dictionary(dictionary, pickled, next_dictionary_size)
        yield from self._loose

    def _pack(self) -> None:
        pickled = pickle.dumps(self._loose, pickle.HIGHEST_PROTOCOL)
        # Text with an emoji takes up to four times as much memory as it does when pickled.
        largest = self._largest * min(len(pickled), self._loose_memory) // self._loose_memory
        size = min(max(_SMALLEST_GROUP, largest * _DICTIONARY_PER_LARGEST_VALUE), _LARGEST_GROUP)
        group = _Group(_compress(pickled, self._dictionary), size)
        self._groups.append(group)
        self.unpacked_memory += self._loose_memory
        self._packed_memory += len(group.frame)
        self._dictionary = _next_dictionary(self._dictionary, pickled, size)
        self._loose, self._loose_memory = [], 0


def _next_dictionary(dictionary: bytes, pickled: bytes, size: int) -> bytes:
    return (dictionary + pickled[-size:])[-size:]


def _compress(pickled: bytes, dictionary: bytes) -> bytes:
    import zstandard  # A process whose traces are all small never needs it.

    tuning = zstandard.ZstdCompressionParameters.from_level(
        3, source_size=len(pickled), dict_size=len(dictionary), hash_log=_HASH_LOG, window_log=_WINDOW_LOG
    )
    known = zstandard.ZstdCompressionDict(dictionary, zstandard.DICT_TYPE_RAWCONTENT)
    frame = zstandard.ZstdCompressor(dict_data=known, compression_params=tuning).compress(pickled)
    # The result keeps a buffer as large as its input, and a copy does not.
    return bytes(memoryview(frame))


def _decompress(frame: bytes, dictionary: bytes) -> bytes:
    import zstandard

    known = zstandard.ZstdCompressionDict(dictionary, zstandard.DICT_TYPE_RAWCONTENT)
    return zstandard.ZstdDecompressor(dict_data=known).decompress(frame)
