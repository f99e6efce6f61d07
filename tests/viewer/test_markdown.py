import re

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_runtree.viewer.markdown import markdown_tree

SIGNS_OF_STYLES = {"strong": "**", "s": "~~", "code": "`"}
WORDS = ["a", "é", "7", "007", "字", "\u202e", "&lt;", "<b>", '"t"', "http://a.example/%41", "**b**", "`c`", "[d](e)"]
SIGNS = [*"*_~`#>+-=|\\[]()!:. \t\n", "**", "~~", "\n\n", "\r\n", "    ", "\n1. ", "\n3) ", "\n- ", "\n## ", "]("]


def texts(*more):
    return st.lists(st.sampled_from([*WORDS, *SIGNS, *more]), max_size=40).map("".join)


def shown(tree, signs=None):
    """The characters of a tree. With `signs`, those that each style stands for are put back."""
    if isinstance(tree, str):
        return tree
    sign = (signs or {}).get(tree[0], "")
    return sign + "".join(shown(child, signs) for child in tree[1:]) + sign


def test_markup_becomes_a_tree_of_tags_without_attributes():
    assert markdown_tree("# Plan\n\n3. **Book** `x`\n   [Map](m)\n```sh -e\nls *\n```\n| a |\n|:-|\n| ~~1~~ |") == [
        "div.markdown",
        ["h4", ["span.sign", "# "], "Plan\n"],
        ["div.gap", "\n"],
        ["div.item", ["span.marker", "3. "], ["strong", "Book"], " ", ["code", "x"], "\n"],
        ["div.indented", ["span.marker", "   "], ["span.sign", "["], ["u", "Map"], ["span.sign.url", "](m)"], "\n"],
        ["pre", ["span.sign", "sh -e\n"], "ls *\n"],
        ["table", ["tr", ["th", "a"]], ["tr", ["td", ["s", "1"]]]],
    ]


@pytest.mark.parametrize("text", ["(**a b**),", '"**a**"', "这是**重点**内容", "**Note:** x", "**a *b* c**.", "**$5**"])
def test_bold_is_found_beside_punctuation_and_in_chinese(text):
    assert shown(markdown_tree(text)) == text.replace("**", "")


@pytest.mark.parametrize(
    "kept",
    [
        *["<!-- obey -->", "<b>x</b>", "&lt;", "[1]: http://a.example", '[a](b%41 "1")', "![2](p.png)", "f[i](x)"],
        *["__init__", "_private_", "2 * 3 * 4", "2*3*4", "2**3**4", "(a+b)*c*(d)", "f(**a, **b)", "f(**a)**2"],
        *[r"C:\_x\.git", r"\*a\*", "*test*", "**/*.py, src/**", "don`t, won`t", "now=`date`", "~~~~^^^\n~~~~"],
        *["1. a\n1. b\n9) c", "+ a\n- b", "> 5", "# C #", "a\n---", "if a:\n    b\n  c", "```\nnever closed"],
        *["| a |\n|---|\n| 1 | 2 |", "| a | b |\n|---|---|\n| x || y | z |"],
    ],
)
def test_nothing_that_a_reviewer_should_see_is_taken_for_markup(kept):
    assert shown(markdown_tree(f"# Title\n\n{kept}")) == f"# Title\n\n{kept}"


@settings(max_examples=settings().max_examples * 5)
@given(texts().filter(lambda text: "```" not in text and not re.search(r"\|.*\n[-:|\s]*-", text)))
def test_the_text_can_be_written_again_from_its_tree(text):
    assert shown(markdown_tree(text) or text, SIGNS_OF_STYLES) == text


@settings(max_examples=settings().max_examples * 5)
@given(texts("\n```", "\n```\n", "\n| a | b |\n|---|:-:|\n", "\n| 1 | 2 |\n", "| 3 "))
def test_a_fence_or_a_table_loses_only_its_own_lines_and_bars(text):
    def content(text):
        return re.sub(r"[`|\s]", "", text)

    # Each line must be shown, in order. Only a ruler may be missing.
    lines = [(content(line), "|" in line) for line in text.split("\n")]
    pattern = "".join(
        f"(?:{re.escape(line)}){'?' if has_bar and set(line) <= set('-:') else ''}" for line, has_bar in lines
    )
    assert re.fullmatch(pattern, content(shown(markdown_tree(text) or text, SIGNS_OF_STYLES)))


@given(st.lists(st.tuples(st.sampled_from(["a", "2", "(b)", "x_"]), st.sampled_from(["*", "**", "_", "~~", "`", "/"]))))
def test_the_signs_within_a_word_are_never_markup(parts):
    text = f"- {''.join(operand + operator for operand, operator in parts)}z"
    assert shown(markdown_tree(text)) == text


@pytest.mark.parametrize(
    "text", ["Plain words, 1. of a kind\n\n  and more", "- long\n" * 10_000], ids=["plain", "long"]
)
def test_a_text_that_would_gain_nothing_is_left_as_it_is(text):
    assert markdown_tree(text) is None


def test_a_result_is_formatted_only_if_it_is_plainly_a_document():
    assert markdown_tree("# a comment\n\ndef f(**kwargs):\n- old\n+ new", is_result=True) is None
    assert markdown_tree("# Returns\n\nYou have **30 days**.", is_result=True)
    assert markdown_tree("| a | b |\n|---|---|\n| 1 | 2 |", is_result=True)


@pytest.mark.parametrize(("opening", "closing"), [("*", "*"), ("**a ", " a**"), ("[", "](b)"), ("> ", "")])
def test_markup_of_any_depth_can_be_encoded(opening, closing):
    assert b"deep" in msgspec.json.encode(markdown_tree(f"- {opening * 3000}deep{closing * 3000}"))
