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
from collections.abc import Iterable, Sequence
from itertools import groupby

_BLOCK = 64


def add(connection: sqlite3.Connection, texts_by_number: Iterable[tuple[int, Iterable[str]]]) -> None:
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
        words = _load(connection, block)
        for bits, alike in texts_by_bits.items():
            new = dict.fromkeys("\n".join(alike).lower().split(), bits)
            for word in new.keys() & words.keys():
                new[word] |= words[word]
            words.update(new)
        _store(connection, block, words)


def remove(connection: sqlite3.Connection, numbers: Iterable[int]) -> None:
    for block, members in groupby(sorted(numbers), lambda number: number // _BLOCK):
        kept = ~sum(1 << number % _BLOCK for number in members)
        _store(connection, block, {word: bits & kept for word, bits in _load(connection, block).items() if bits & kept})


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


def _load(connection: sqlite3.Connection, block: int) -> dict[str, int]:
    row = connection.execute("SELECT words, members FROM words WHERE block = ?", [block]).fetchone()
    return dict(zip(row[0].decode().split(), array("Q", row[1]), strict=True)) if row else {}


def _store(connection: sqlite3.Connection, block: int, words: dict[str, int]) -> None:
    if words:
        row = block, "\n".join([*words, ""]).encode(errors="replace"), array("Q", words.values()).tobytes()
        connection.execute("INSERT OR REPLACE INTO words VALUES (?, ?, ?)", row)
    else:
        connection.execute("DELETE FROM words WHERE block = ?", [block])
