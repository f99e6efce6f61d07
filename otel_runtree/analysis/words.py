"""The search index: which items have a word that contains a given text.

A search word has no white space, so an item contains it exactly if one of the item's own words does. Items are grouped
in blocks of 64 by their numbers. A block stores each distinct word once, with one bit for each item that has it. A
search therefore reads the vocabulary and not the text, and still finds part of an id or of a Chinese sentence. SQLite's
own full-text search finds such parts only with trigrams, which take many times longer to index than to parse.

For example, if item 0 says "red fox" and item 1 says "red hen", their block has the words `red`, `fox` and `hen` with
the bits 0b11, 0b01 and 0b10. A search for "ox" finds it within `fox`, whose bits say that only item 0 has it.

Both the stored words and the wanted ones are folded, so that case, accents and the style of quotes do not count.
"""

from __future__ import annotations

import json
import re
import sqlite3
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

# This is the width of the array type "Q", in which `Block.members` is stored.
_ITEMS_PER_BLOCK = 64
# A word from a score is stored after this letter, which no folded word has, so that a search can pass over it.
_FROM_SCORE = "S"
# `viewer/assets/search.js` has the same three tables, for a saved page and for marking the matches. The first has the
# accents, the vowel points of Hebrew and Arabic, and the invisible characters that stand within words.
_IGNORED = re.compile("[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u065f\u00ad\u200b-\u200f\u202a-\u202e]")
_QUOTES = re.compile('["\u00ab\u00b4\u00bb\u02bc\u2018-\u201f\u2039\u203a\u300c-\u300f\uff02\uff07]')
# Unicode does not take these letters apart into a plain letter and an accent.
_PLAIN_LETTERS = str.maketrans(
    {"ß": "ss", "æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ħ": "h", "\u0131": "i", "ς": "\u03c3"}
)
_JSON_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4})+")


class Texts(NamedTuple):
    """What a search looks through in one item."""

    general: set[str]
    of_scores: set[str]
    """Those that tell how the item was scored, which an annotator's search leaves out."""


class Block(NamedTuple):
    number: int
    words: bytes
    """The distinct words, each followed by a newline."""
    members: bytes
    """For each word, the 64 bits that say which items have it."""


def fold(text: str) -> str:
    """The text in lower case, without accents, and with `'` for every quote."""
    if text.isascii():
        return text.lower().replace('"', "'")
    return _QUOTES.sub("'", _IGNORED.sub("", unicodedata.normalize("NFD", text).lower())).translate(_PLAIN_LETTERS)


def folded_words(texts: Texts) -> set[str]:
    return {folded for word in _words(texts.general | texts.of_scores) for folded in _folded_forms(word)}


def blocks_of(texts_by_number: Iterable[tuple[int, Texts]]) -> Iterator[Block]:
    """Build the blocks from each item's number and texts. The numbers must be in ascending order."""
    for block, members in groupby(texts_by_number, lambda pair: pair[0] // _ITEMS_PER_BLOCK):
        general: defaultdict[str, int] = defaultdict(int)
        of_scores: defaultdict[str, int] = defaultdict(int)
        for number, texts in members:
            bit = 1 << number % _ITEMS_PER_BLOCK
            for word in _words(texts.general):
                general[word] |= bit
            for word in _words(texts.of_scores):
                of_scores[word] |= bit
        # Items share most of their words, so folding the block's is quicker than folding each item's.
        stored: defaultdict[str, int] = defaultdict(int)
        for prefix, words in (("", general), (_FROM_SCORE, of_scores)):
            for word, bits in words.items():
                for folded in _folded_forms(word):
                    stored[prefix + folded] |= bits
        yield _pack(block, stored)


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


def search(
    connection: sqlite3.Connection,
    words: Sequence[str],
    *,
    in_scores: bool = True,
    among: Collection[int] | None = None,
) -> list[int]:
    """The numbers of the items that contain every one of the words. With `among`, only those items' blocks are read."""
    wanted = fold(" ".join(words)).encode(errors="replace").split()
    skipped = None if in_scores else ord(_FROM_SCORE)
    numbers = []
    listed = ", ".join(str(number // _ITEMS_PER_BLOCK) for number in among or ())
    blocks = connection.execute("SELECT * FROM words" + ("" if among is None else f" WHERE block IN ({listed})"))
    for block, vocabulary, members in blocks:
        bits = 2**_ITEMS_PER_BLOCK - 1
        for word in wanted:
            bits = bits and _items_containing(word, vocabulary, memoryview(members).cast("Q"), bits, skipped)
        if bits:
            numbers += [block * _ITEMS_PER_BLOCK + bit for bit in range(_ITEMS_PER_BLOCK) if bits >> bit & 1]
    return numbers if among is None else sorted(set(numbers).intersection(among))


def _words(texts: Iterable[str]) -> set[str]:
    return set("\n".join(texts).split())


def _folded_forms(word: str) -> list[str]:
    """JSON often has escapes in place of accented letters. The page shows the letters, so both forms are found."""
    if "\\u" in word:
        word += " " + _JSON_ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), word)
        # Half of a surrogate pair cannot be stored, so it becomes a question mark here, before equal words are merged.
        word = word.encode(errors="replace").decode()
    return fold(word).split()


def _items_containing(
    word: bytes, vocabulary: bytes, members: Sequence[int], candidates: int, skipped: int | None
) -> int:
    """The bits of those `candidates` that have a word which contains `word`, and does not start with `skipped`."""
    found = line = end = 0
    while found != candidates and (start := vocabulary.find(word, end)) >= 0:
        line += vocabulary.count(b"\n", end, start)
        if skipped is None or vocabulary[vocabulary.rfind(b"\n", 0, start) + 1] != skipped:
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
