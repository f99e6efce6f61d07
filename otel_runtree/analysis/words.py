"""The search index: which items have a word that contains a given text.

A search word has no white space, so an item contains it exactly if one of the item's own words does. Items are grouped
in blocks of 64 by their numbers. A block stores each distinct word once, with one bit for each item that has it. A
search therefore reads the vocabulary and not the text, and still finds part of an id or of a Chinese sentence. SQLite's
own full-text search finds such parts only with trigrams, which take many times longer to index than to parse.

For example, if item 0 says "red fox" and item 1 says "red hen", their block has the words `red`, `fox` and `hen` with
the bits 0b11, 0b01 and 0b10. A search for "ox" finds it within `fox`, whose bits say that only item 0 has it.
"""

from __future__ import annotations

import sqlite3
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

# This is the width of the array type "Q", in which `Block.members` is stored.
_ITEMS_PER_BLOCK = 64


class Block(NamedTuple):
    number: int
    words: bytes
    """The distinct words, each followed by a newline."""
    members: bytes
    """For each word, the 64 bits that say which items have it."""


def blocks_of(texts_by_number: Iterable[tuple[int, Iterable[str]]]) -> Iterator[Block]:
    """Build the blocks from each item's number and texts. The numbers must be in ascending order."""
    for block, members in groupby(texts_by_number, lambda pair: pair[0] // _ITEMS_PER_BLOCK):
        words: defaultdict[str, int] = defaultdict(int)
        for number, texts in members:
            bit = 1 << number % _ITEMS_PER_BLOCK
            for word in set("\n".join(texts).lower().split()):
                words[word] |= bit
        yield _pack(block, words)


def add(connection: sqlite3.Connection, blocks: Iterable[Block]) -> None:
    for block in blocks:
        words = _load(connection, block.number)
        for word, bits in _unpack(block).items():
            words[word] = words.get(word, 0) | bits
        _store(connection, _pack(block.number, words))


def remove(connection: sqlite3.Connection, numbers: Iterable[int]) -> None:
    for block, members in groupby(sorted(numbers), lambda number: number // _ITEMS_PER_BLOCK):
        kept = ~sum(1 << number % _ITEMS_PER_BLOCK for number in members)
        words = {word: bits & kept for word, bits in _load(connection, block).items() if bits & kept}
        _store(connection, _pack(block, words))


def search(connection: sqlite3.Connection, words: Sequence[str]) -> list[int]:
    """The numbers of the items that contain every one of the words, whatever their case."""
    wanted = " ".join(words).lower().encode(errors="replace").split()
    numbers = []
    for block, vocabulary, members in connection.execute("SELECT block, words, members FROM words"):
        bits = 2**_ITEMS_PER_BLOCK - 1
        for word in wanted:
            bits = bits and _items_containing(word, vocabulary, memoryview(members).cast("Q"), bits)
        if bits:
            numbers += [block * _ITEMS_PER_BLOCK + bit for bit in range(_ITEMS_PER_BLOCK) if bits >> bit & 1]
    return numbers


def _items_containing(word: bytes, vocabulary: bytes, members: Sequence[int], candidates: int) -> int:
    """The bits of those `candidates` that have a word which contains `word`."""
    found = line = end = 0
    while found != candidates and (start := vocabulary.find(word, end)) >= 0:
        line += vocabulary.count(b"\n", end, start)
        found |= members[line] & candidates
        end = vocabulary.index(b"\n", start)
    return found


def _pack(number: int, words: dict[str, int]) -> Block:
    return Block(number, "\n".join([*words, ""]).encode(errors="replace"), array("Q", words.values()).tobytes())


def _unpack(block: Block) -> dict[str, int]:
    return dict(zip(block.words.decode().split(), array("Q", block.members), strict=True))


def _load(connection: sqlite3.Connection, number: int) -> dict[str, int]:
    row = connection.execute("SELECT * FROM words WHERE block = ?", [number]).fetchone()
    return _unpack(Block(*row)) if row else {}


def _store(connection: sqlite3.Connection, block: Block) -> None:
    if block.words:
        connection.execute("INSERT OR REPLACE INTO words VALUES (?, ?, ?)", block)
    else:
        connection.execute("DELETE FROM words WHERE block = ?", [block.number])
