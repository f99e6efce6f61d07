"""Markdown as a tree of `[tag, ...children]` lists, from which the page makes elements without parsing any HTML.

A reviewer must see what was said, and a CommonMark parser is bound to lose some of it: it renumbers lists, turns `+`
and `-` into the same bullet, and drops indentation, escapes, link titles and extra table cells. So this module only
styles a text, line by line. Every character stays in its place, except for these signs, which a style replaces:

    **bold**  ~~struck~~  `code`    the pair of signs, if it stands around whole words
    a fenced block                  the two fences
    a table                         the bars, the padding and the ruler, if every row has the same number of cells

No element has an attribute, so nothing in a text can load, link or run.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile
from typing import Any, TypeAlias

Tree: TypeAlias = list[Any]

# A longer text is shown as it is, because the page would be slow to lay out its elements.
_MAX_CHARS = 50_000
# Trees are cached, because the same instructions recur in many runs and the page reloads its run on every change.
_TEXTS_KEPT = 128
# A tool's result is often a program, a diff or a log, whose `#` and `-` are not Markdown. So a result is styled only if
# it has a table, or a heading that is followed by bold text or a link.
_DOCUMENT = re.compile(
    r"^\|? ?:?-{3,}:? ?\| ?:?-{3,}|^#{1,6} .+\n\n(?:.*\n){0,40}?.*?(?:\*\*\w[^*\n]*\*\*|\]\(http)", re.M
)
_FENCE = re.compile(r"\s*(`{3,})([^`]*)")
_RULER_CELL = re.compile(r":?-+:?")
_CELL_BORDER = re.compile(r"(?<!\\)\|")
_HEADING = re.compile(r"(#{1,6} +)(?=\S)")
# The signs of a list's item or a quotation. A line that is indented further than this would leave no room for its text.
_MARKER = re.compile(r" {0,24}(?:(?:[-*+>]|\d{1,9}[.)]) {1,4}){1,3}")
_INDENT = re.compile(r" {1,24}")
# Agents also write `2**3**4` and `src/*/test/*.py`, so a sign counts only at the edge of a word. Chinese and Japanese
# have no spaces, and so any of their characters is such an edge.
_UNSPACED = "\u3000-\u9fff\uff00-\uffef"
_STARTS_WORD = rf"(?<![^\s(\[\"'“—{_UNSPACED}])"
_ENDS_WORD = rf"(?=[)\]\"'”.,:;!?\u060c\u061f]*(?:[\s—{_UNSPACED}]|$))"
_INLINE = re.compile(
    rf"""{_STARTS_WORD} (?:
        `(?P<code>[^`\n]+)`(?!`)
      | \*\*(?P<strong>(?![\s/.])(?:[^*\n]|\*(?!\*))+(?<![\s/*]))\*\* {_ENDS_WORD}
      | ~~(?P<s>(?!\s)[^~\n]+(?<!\s))~~ {_ENDS_WORD}
      | \*(?P<em>\w[^*\n]*(?<!\s))\* {_ENDS_WORD}
      | (?P<bracket>!?\[)(?P<u>[^\[\]\n]+)(?P<address>\]\([^()\[\n]*\))
    )""",
    re.VERBOSE,
)


@lru_cache(_TEXTS_KEPT)
def markdown_tree(text: str, *, is_result: bool = False) -> Tree | None:
    """None if the text is best shown as it is."""
    if len(text) > _MAX_CHARS or (is_result and not _DOCUMENT.search(text)):
        return None
    lines, blocks, start = re.findall(r".*\n|.+", text), [], 0
    while start < len(lines):
        block, start = _fenced(lines, start) or _table(lines, start) or (_line(lines[start]), start + 1)
        blocks.append(block)
    is_plain = all(block[0] in ("div", "div.gap", "div.indented") and _is_unstyled(block) for block in blocks)
    return None if is_plain else ["div.markdown", *blocks]


def _is_unstyled(line: Tree) -> bool:
    return all(isinstance(child, str) or child[0] == "span.marker" for child in line[1:])


def _fenced(lines: Sequence[str], start: int) -> tuple[Tree, int] | None:
    """The block of code that starts at this line, and the line after it. Without an end it keeps its first fence."""
    if not (opening := _FENCE.fullmatch(lines[start])):
        return None
    fence, info = opening.groups()
    for end in range(start + 1, len(lines)):
        if lines[end].strip() == fence:
            return ["pre", *([["span.sign", info]] if info.strip() else []), "".join(lines[start + 1 : end])], end + 1
    return ["pre", "".join(lines[start:])], len(lines)


def _table(lines: Sequence[str], start: int) -> tuple[Tree, int] | None:
    """The table that starts at this line, and the line after it."""
    ruler = _cells(lines[start + 1]) if start + 1 < len(lines) and "|" in lines[start + 1] else []
    if "|" not in lines[start] or not ruler or not all(map(_RULER_CELL.fullmatch, ruler)):
        return None
    written = list(takewhile(lambda line: "|" in line, (lines[at] for at in range(start, len(lines)))))
    head, _, *body = map(_cells, written)
    # In a row with too many cells, one of the bars is part of what was said, and nothing tells which.
    if any(len(row) != len(ruler) for row in (head, *body)):
        return ["pre", "".join(written)], start + len(written)
    rows = [["tr", *(["td" if row is not head else "th", *_inline(cell)] for cell in row)] for row in (head, *body)]
    return ["table", *rows], start + len(written)


def _cells(line: str) -> list[str]:
    cells = [cell.strip(" \t\r\n") for cell in _CELL_BORDER.split(line)]
    return cells[not cells[0] : len(cells) - (not cells[-1])]


def _line(line: str) -> Tree:
    if line.isspace():
        return ["div.gap", line]
    if heading := _HEADING.match(line):
        return ["h4" if line.count("#", 0, heading.end()) <= 2 else "h5", ["span.sign", heading[0]], *_rest(heading)]
    if marker := _MARKER.match(line):
        return ["div.item", ["span.marker", marker[0]], *_rest(marker)]
    if indent := _INDENT.match(line):
        return ["div.indented", ["span.marker", indent[0]], *_rest(indent)]
    return ["div", *_inline(line)]


def _rest(start: re.Match[str]) -> Tree:
    return _inline(start.string[start.end() :])


def _inline(text: str) -> Tree:
    """No style can hold its own signs, so the recursion is at most as deep as there are styles."""
    nodes: Tree = []
    done = 0
    for found in _INLINE.finditer(text):
        nodes += [text[done : found.start()], *_styled(found)]
        done = found.end()
    return [node for node in (*nodes, text[done:]) if node]


def _styled(found: re.Match[str]) -> Tree:
    if found["code"]:
        return [["code", found["code"]]]
    if found["u"]:
        return [["span.sign", found["bracket"]], ["u", *_inline(found["u"])], ["span.sign.url", found["address"]]]
    if found["em"]:
        # Single stars stay, because `*test*` is as often a pattern of file names.
        return [["span.sign", "*"], ["em", *_inline(found["em"])], ["span.sign", "*"]]
    tag = "strong" if found["strong"] else "s"
    return [[tag, *_inline(found[tag])]]
