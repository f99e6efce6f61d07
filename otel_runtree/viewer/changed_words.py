"""Which words of two texts differ."""

from __future__ import annotations

import re
from difflib import SequenceMatcher
from itertools import takewhile

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
# A token keeps its combining marks, its joiners and what they join, so that a mark never splits a letter or an emoji.
_TOKEN = re.compile(rf"\s+|[^\s!-/:-@\[-^`{{-~\u2000-\u200b\u2010-\u205f\u3000-\u303f\uff0c{_UNSPACED}]+|.", re.DOTALL)
# Matching can take time in proportion to the product of the two lengths. This many pairs take under a second.
_MAX_TOKEN_PAIRS = 2_000_000


def changed_words(text: str, other: str) -> tuple[list[str], list[str]]:
    """Each text in pieces, of which the second, the fourth and so on are not in the other text.

    Long texts are compared by lines. If even those are too many, all but the common start and end counts as changed.
    """
    if text == other:
        return [text], [other]
    tokens = _TOKEN.findall(text), _TOKEN.findall(other)
    start = _common_length(*tokens)
    end = _common_length(tokens[0][start:][::-1], tokens[1][start:][::-1])
    left, right = (side[start : len(side) - end] for side in tokens)
    if len(left) * len(right) > _MAX_TOKEN_PAIRS:
        left, right = ("".join(side).splitlines(keepends=True) for side in (left, right))
    if len(left) * len(right) > _MAX_TOKEN_PAIRS:
        left, right = ["".join(left)], ["".join(right)]
    pieces = ["".join(tokens[0][:start])], ["".join(tokens[0][:start])]
    left_done = right_done = 0
    # In a long text the matcher starts no match at a very common token. Otherwise a table of zeros would take seconds.
    for left_at, right_at, size in SequenceMatcher(str.isspace, left, right).get_matching_blocks():
        same = "".join(left[left_at : left_at + size])
        # A space between two changed words would only break up their mark.
        if same != " ":
            pieces[0].extend(["".join(left[left_done:left_at]), same])
            pieces[1].extend(["".join(right[right_done:right_at]), same])
            left_done, right_done = left_at + size, right_at + size
    for side in pieces:
        side[-1] += "".join(tokens[0][len(tokens[0]) - end :])
    return pieces


def _common_length(tokens: list[str], others: list[str]) -> int:
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(tokens, others, strict=False)))
