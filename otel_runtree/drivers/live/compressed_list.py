"""A list of spans that is compressed as it grows, so that replayed history takes memory only once.

Each model call repeats the conversation so far, so the spans of a run grow with the square of its length. Here they
are compressed in groups, each with the end of the group before as its dictionary. What repeats then costs a few bytes,
whichever attribute, event or log record holds it.
"""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

import zstandard

T = TypeVar("T")

_KB = 1024
# Most traces stay below this and are never compressed, which would cost more than it saves.
_SMALLEST_GROUP = 512 * _KB
# Compressing a group needs a copy of it, so a burst is cut into groups of about this size.
_LARGEST_GROUP = 16 * 1024 * _KB
# The dictionary must still hold the last model call's input, which is usually the largest value, after other spans have
# been added. So it is this many times as large.
_DICTIONARY_PER_LARGEST_VALUE = 2
# Zstandard sizes its search table for ordinary files. With 2**18 slots it finds a repeat that is megabytes back.
_HASH_LOG = 18
# The window covers the dictionary and the group. A decompressor refuses a larger one than this by default.
_WINDOW_LOG = 27
_DEFAULT_LEVEL = 3


class _Group(NamedTuple):
    frame: bytes
    next_dictionary_size: int


class CompressedList(Generic[T]):
    """Values are pickled, since that gives each back exactly. The bytes never leave this object."""

    def __init__(self) -> None:
        self._groups: list[_Group] = []
        self._dictionary = b""
        self._uncompressed: list[T] = []
        self._uncompressed_memory = self._compressed_memory = self._largest = 0
        self.original_memory = 0
        """The memory that the values took before they were compressed."""

    @property
    def memory(self) -> int:
        return self._compressed_memory + len(self._dictionary) + self._uncompressed_memory

    def extend(self, values: Iterable[T], memories: Iterable[int]) -> None:
        """`memories` has the bytes that each value takes as it is."""
        for value, memory in zip(values, memories, strict=True):
            self._uncompressed.append(value)
            self._uncompressed_memory += memory
            self._largest = max(self._largest, memory)
            if self._uncompressed_memory >= _LARGEST_GROUP:
                self._compress_group()
        if self._uncompressed_memory >= _SMALLEST_GROUP:
            self._compress_group()

    def __iter__(self) -> Iterator[T]:
        dictionary = b""
        for frame, next_dictionary_size in self._groups:
            pickled = _decompress(frame, dictionary)
            yield from pickle.loads(pickled)
            dictionary = _next_dictionary(dictionary, pickled, next_dictionary_size)
        yield from self._uncompressed

    def _compress_group(self) -> None:
        pickled = pickle.dumps(self._uncompressed, pickle.HIGHEST_PROTOCOL)
        # Text with an emoji takes up to four times as much memory as it does when pickled.
        largest = self._largest * min(len(pickled), self._uncompressed_memory) // self._uncompressed_memory
        size = min(max(_SMALLEST_GROUP, largest * _DICTIONARY_PER_LARGEST_VALUE), _LARGEST_GROUP)
        group = _Group(_compress(pickled, self._dictionary), size)
        self._groups.append(group)
        self.original_memory += self._uncompressed_memory
        self._compressed_memory += len(group.frame)
        self._dictionary = _next_dictionary(self._dictionary, pickled, size)
        self._uncompressed, self._uncompressed_memory = [], 0


def _next_dictionary(dictionary: bytes, pickled: bytes, size: int) -> bytes:
    return (dictionary + pickled[-size:])[-size:]


def _compress(pickled: bytes, dictionary: bytes) -> bytes:
    tuning = zstandard.ZstdCompressionParameters.from_level(
        _DEFAULT_LEVEL, source_size=len(pickled), dict_size=len(dictionary), hash_log=_HASH_LOG, window_log=_WINDOW_LOG
    )
    prefix = zstandard.ZstdCompressionDict(dictionary, zstandard.DICT_TYPE_RAWCONTENT)
    frame = zstandard.ZstdCompressor(dict_data=prefix, compression_params=tuning).compress(pickled)
    # The compressor's result keeps a buffer as large as its input, so it is copied.
    return bytes(memoryview(frame))


def _decompress(frame: bytes, dictionary: bytes) -> bytes:
    prefix = zstandard.ZstdCompressionDict(dictionary, zstandard.DICT_TYPE_RAWCONTENT)
    return zstandard.ZstdDecompressor(dict_data=prefix).decompress(frame)
