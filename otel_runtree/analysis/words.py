"""The search index: which items have a word that contains a given text.

A search word has no white space, so an item contains it exactly if one of the item's own words does. Items are grouped
in blocks of 64 by their numbers. A block stores each distinct word once, with one bit for each item that has it. A
search therefore reads the vocabulary and not the text, and still finds part of an id or of a Chinese sentence. SQLite's
own full-text search finds such parts only with trigrams, which take many times longer to index than to parse.
"""

from __future__ import annotations

import sqlite3
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

_BLOCK = 64


class Block(NamedTuple):
    number: int
    words: bytes
    """Each word and a line end."""
    members: bytes
    """For each word, the 64 bits that say which items have it."""


def blocks_of(texts_by_number: Iterable[tuple[int, Iterable[str]]]) -> Iterator[Block]:
    """The numbers must rise."""
    for block, members in groupby(texts_by_number, lambda pair: pair[0] // _BLOCK):
        # Instructions and names recur in item after item, and are split into words only once.
        texts: dict[str, int] = {}
        for number, its_texts in members:
            bit = 1 << number % _BLOCK
            for text in its_texts:
                texts[text] = texts.get(text, 0) | bit
        texts_by_bits = defaultdict(list)
        for text, bits in texts.items():
            texts_by_bits[bits].append(text)
        words: dict[str, int] = {}
        for bits, alike in texts_by_bits.items():
            _merge(words, dict.fromkeys("\n".join(alike).lower().split(), bits))
        yield _packed(block, words)


def add(connection: sqlite3.Connection, blocks: Iterable[Block]) -> None:
    for block in blocks:
        if words := _load(connection, block.number):
            _merge(words, _unpacked(block))
        _store(connection, _packed(block.number, words) if words else block)


def remove(connection: sqlite3.Connection, numbers: Iterable[int]) -> None:
    for block, members in groupby(sorted(numbers), lambda number: number // _BLOCK):
        kept = ~sum(1 << number % _BLOCK for number in members)
        words = {word: bits & kept for word, bits in _load(connection, block).items() if bits & kept}
        _store(connection, _packed(block, words))


def search(connection: sqlite3.Connection, words: Sequence[str]) -> list[int]:
    """The numbers of the items that contain every one of the words, whatever their case."""
    wanted = " ".join(words).lower().encode(errors="replace").split()
    numbers = []
    for block, vocabulary, members in connection.execute("SELECT block, words, members FROM words"):
        bits = 2**_BLOCK - 1
        for word in wanted:
            bits = bits and _having(word, vocabulary, memoryview(members).cast("Q"), bits)
        if bits:
            numbers += [block * _BLOCK + bit for bit in range(_BLOCK) if bits >> bit & 1]
    return numbers


def _having(word: bytes, vocabulary: bytes, members: Sequence[int], candidates: int) -> int:
    found = line = end = 0
    while found != candidates and (start := vocabulary.find(word, end)) >= 0:
        line += vocabulary.count(b"\n", end, start)
        found |= members[line] & candidates
        end = vocabulary.index(b"\n", start)
    return found


def _merge(words: dict[str, int], new: dict[str, int]) -> None:
    for word in new.keys() & words.keys():
        new[word] |= words[word]
    words.update(new)


def _packed(number: int, words: dict[str, int]) -> Block:
    return Block(number, "\n".join([*words, ""]).encode(errors="replace"), array("Q", words.values()).tobytes())


def _unpacked(block: Block) -> dict[str, int]:
    return dict(zip(block.words.decode().split(), array("Q", block.members), strict=True))


def _load(connection: sqlite3.Connection, number: int) -> dict[str, int]:
    row = connection.execute("SELECT * FROM words WHERE block = ?", [number]).fetchone()
    return _unpacked(Block(*row)) if row else {}


def _store(connection: sqlite3.Connection, block: Block) -> None:
    if block.words:
        connection.execute("INSERT OR REPLACE INTO words VALUES (?, ?, ?)", block)
    else:
        connection.execute("DELETE FROM words WHERE block = ?", [block.number])
