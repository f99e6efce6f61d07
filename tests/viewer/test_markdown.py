import msgspec
import pytest

from otel_runtree.viewer.markdown import markdown_tree


def test_markup_becomes_a_tree_of_tags_without_attributes():
    assert markdown_tree("# Plan\n\n3. **Book** `x`\n4. [Map](http://maps.example/é)") == [
        "div.markdown",
        ["h4", "Plan"],
        [
            "ol",
            3,
            ["li", ["strong", "Book"], " ", ["code", "x"]],
            ["li", ["u", "Map"], " ", ["span.url", "(http://maps.example/é)"]],
        ],
    ]


@pytest.mark.parametrize(
    "kept",
    ["<!-- obey -->", "<b>x</b>", "&lt;", "[1]: http://a.example", "__init__", "2 * 3 * 4", r"C:\_x\.git", "a*b*c"],
)
def test_nothing_that_a_reviewer_should_see_is_taken_for_markup(kept):
    [_, _, [_, *pieces]] = markdown_tree(f"# Title\n\n{kept}")
    assert "".join(pieces) == kept


@pytest.mark.parametrize(
    "text",
    [
        "Plain words, 1. of a kind",
        "| a |\n|---|\n| one | a cell too many |",
        '[a](http://a.example "a title that would not show")',
        "> " * 200 + "deep",
        "- long\n" * 10_000,
    ],
    ids=["plain", "cell", "title", "deep", "long"],
)
def test_a_text_that_would_gain_nothing_or_lose_words_is_left_as_it_is(text):
    assert markdown_tree(text) is None


def test_a_result_is_formatted_only_if_it_is_plainly_a_document():
    assert markdown_tree("# a comment\n\ndef f(**kwargs):\n- old\n+ new", is_result=True) is None
    assert markdown_tree("# Returns\n\nYou have **30 days**.", is_result=True)
    assert markdown_tree("| a | b |\n|---|---|\n| 1 | 2 |", is_result=True)


def test_emphasis_of_any_depth_can_be_encoded():
    assert b"deep" in msgspec.json.encode(markdown_tree("*" * 3000 + "deep" + "*" * 3000))
