"""Markdown as a tree of `[tag, ...children]` lists, from which the page makes elements without parsing any HTML.

The tags come from the table below and no element has an attribute, so nothing in a text can load, link or run. Syntax
that would hide part of a text from a reviewer, such as HTML, escapes and link definitions, is left as it was written.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, TypeAlias

from markdown_it import MarkdownIt
from markdown_it.token import Token

Tree: TypeAlias = list[Any]

# A longer text is shown as it is, because the parser reads only about a megabyte a second, and less of dense markup.
_MAX_CHARS = 50_000
# Trees are cached, because the same instructions recur in many runs and the page reloads its run on every change.
_TEXTS_KEPT = 128
# Emphasis can nest without limit, and the tree is encoded and drawn by recursion.
_MAX_DEPTH = 20
# A text is parsed only if it has a heading, a list, a quotation, a fence, emphasis, code, a link or a table.
_MARKUP = re.compile(r"^ *(?:#{1,6} |[-*+>] |\d+[.)] |```|~~~)|\*\S[^*\n]*\*|`[^`\n]+`|\]\(|-\s?\||\|\s?:?-", re.M)
# A tool's result is often a program, a diff or a log, whose `#` and `-` are not Markdown. So a result is parsed only if
# it has a table, or a heading that is followed by bold text or a link.
_DOCUMENT = re.compile(
    r"^\|? ?:?-{3,}:? ?\| ?:?-{3,}|^#{1,6} .+\n\n(?:.*\n){0,40}?.*?(?:\*\*\w[^*\n]*\*\*|\]\(http)", re.M
)
_TAGS = {"h1": "h4", "h2": "h4", "h3": "h5", "h4": "h5", "h5": "h5", "h6": "h5", "a": "u"} | {
    tag: tag
    for tag in ["p", "ul", "ol", "li", "blockquote", "table", "thead", "tbody", "tr", "th", "td", "em", "strong", "s"]
}
_PARSER = MarkdownIt("commonmark", {"html": False})
_PARSER.enable(["table", "strikethrough"]).disable(
    ["autolink", "code", "entity", "escape", "image", "lheading", "reference"]
)


@lru_cache(_TEXTS_KEPT)
def markdown_tree(text: str, *, is_result: bool = False) -> Tree | None:
    """None if the text is best shown as it is."""
    if len(text) > _MAX_CHARS or not (_DOCUMENT if is_result else _MARKUP).search(text):
        return None
    tree = ["div.markdown", *_nodes(_PARSER.parse(text))]
    return tree if _letters(text) <= _letters(" ".join(_leaves(tree))) else None


def _nodes(tokens: Iterable[Token]) -> Tree:
    nodes: Tree = []
    open_tokens: list[tuple[Tree, Token]] = []
    for token in tokens:
        if token.nesting == 1:
            open_tokens.append((nodes, token))
            nodes = []
        elif token.nesting == -1:
            children, (nodes, opening) = nodes, open_tokens.pop()
            if _is_literal(opening, nodes):
                nodes += [opening.markup, *children, opening.markup]
            else:
                nodes += _container(opening, children) if len(open_tokens) < _MAX_DEPTH else children
        else:
            nodes += _leaf(token)
    return nodes


def _is_literal(token: Token, before: Tree) -> bool:
    """Whether to show emphasis as it was written. Agents write `__init__` and `2*3*4` as code, not as emphasis."""
    follows_word = bool(before) and isinstance(before[-1], str) and before[-1][-1:].isalnum()
    return token.markup == "__" or (token.tag == "em" and follows_word)


def _container(token: Token, children: Tree) -> Tree:
    tag = _TAGS[token.tag]
    if token.tag == "a":
        address = _PARSER.normalizeLinkText(str(token.attrs["href"]))
        return [[tag, *children], " ", ["span.url", f"({address})"]]
    if token.tag == "ol":
        return [[tag, token.attrs.get("start", 1), *children]]
    return children if token.hidden else [[tag, *children]]


def _leaf(token: Token) -> Tree:
    match token.type:
        case "inline":
            return _nodes(token.children or ())
        case "softbreak" | "hardbreak":
            return ["\n"]
        case "fence":
            return [["pre", *([["span.url", f"{token.info}\n"]] if token.info else []), token.content.rstrip("\n")]]
        case "code_inline":
            return [["code", token.content]]
        case "hr":
            return [["hr"]]
    return [token.content] if token.content else []


def _leaves(tree: Tree) -> Iterable[str]:
    for child in tree[1:]:
        yield from _leaves(child) if isinstance(child, list) else [str(child)]


def _letters(text: str) -> int:
    """Count the letters. Markup has none, so a tree with fewer than its text has lost some content."""
    return sum(map(str.isalpha, text))
