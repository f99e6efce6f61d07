"""Formatting never changes what was said."""

import json
import random
import re

import pytest
from playwright.sync_api import expect

from integration.viewer.pages import either_form
from otel_runtree.model.item_parts import Score
from otel_runtree.tree.wording import call_text
from tests.analysis.display.items import item, save, turn, with_everywhere

OVERRIDE = "\u202e"
# The places in which the letters of `wanted` do not run from left to right on the screen, and how many have them.
REORDERED = """(wanted) => {
  const [walker, reordered] = [document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), []];
  let places = 0;
  while (walker.nextNode()) {
    const [text, range] = [walker.currentNode, new Range()];
    const start = text.data.indexOf(wanted);
    if (start < 0 || !text.parentElement.checkVisibility()) continue;
    const [first, last] = [start, start + wanted.length - 1].map((at) => {
      range.setStart(text, at);
      range.setEnd(text, at + 1);
      return range.getBoundingClientRect();
    });
    places += 1;
    if (first.top === last.top && first.left > last.left) reordered.push(text.parentElement.outerHTML);
  }
  return [reordered, places];
}"""


def saying(*texts):
    return item(turns=[turn(text) for text in texts])


def texts_of(page, count):
    expect(page.locator(".turn .text")).to_have_count(count)
    page.evaluate("document.querySelectorAll('.more[aria-expanded=false]').forEach((more) => more.click())")
    return page.locator(".turn .text").all_text_contents()


@either_form
def test_markdown_keeps_its_numbers_and_signs(visit, tmp_path, saved):
    said = [
        "1. Open\n1. Read\n7) Sign\n007. Bond",
        "- removed\n+ added\n> 5 items\n# of items: 3 #",
        "| a |\n|---|\n| 1 | 2 |",
        '- [a](http://a.example/%41 "1 2") ![9](p.png) table[i](x)\n\n[1]: http://a.example',
        "- 2**3**4 (a+b)*c*(d) src/*/test/*.py _private_ __init__ C:\\*\\ &lt;",
        "- if ready:\n      go()\n  stop()",
    ]
    page = visit(save(tmp_path, saying(*said)), saved=saved)
    assert texts_of(page, len(said)) == said


def random_json(draw, depth=0):
    """JSON text that a parser would not write again: with repeated keys, long numbers and needless escapes."""
    pieces = ["a", " ", "é", "n", "u0041", ", ", ": ", r"\"", r"\\", r"\n", r"\t", r"\/"]
    pieces += [r"\u00e9", r"\u0022", r"\u005c", r"\ud83d\ude00", r"\ud83d"]

    def string():
        return '"' + "".join(draw.choices(pieces, k=draw.randrange(6))) + '"'

    if depth and draw.random() < depth / 3:
        return draw.choice([string(), string(), "12345678901234567890", "1.50", "-0", "1E400", "null"])
    values = [random_json(draw, depth + 1) for _ in range(draw.randrange(5))]
    if draw.random() < 0.5:
        return f"[{','.join(values)}]"
    return "{" + ",".join(draw.choice([string(), '"same"']) + f":{value}" for value in values) + "}"


def test_formatted_json_reads_back_as_the_same_keys_strings_and_digits(visit, tmp_path):
    def read(text):
        return json.loads(text, object_pairs_hook=tuple, parse_int=str.encode, parse_float=str.encode)

    draw = random.Random(1)
    said = [random_json(draw) for _ in range(300)]
    page = visit(save(tmp_path, saying(*said)))
    shown = texts_of(page, len(said))
    expect(page.locator(".json")).to_have_count(len(said))
    for text, formatted in zip(said, shown, strict=True):
        # A space that starts a line of a string looks like indentation, so the comparison leaves it out on both sides.
        assert read(re.sub(r"\n *", "", formatted)) == read(re.sub(r"(\\n) +|(\\.)", r"\1\2", text))


def test_a_long_call_is_laid_out_only_if_its_arguments_say_all_that_its_text_says(visit, tmp_path):
    arguments = {"to": "ada", "body": "word " * 30}
    whole, other = call_text("send", arguments), call_text("send", arguments | {"copy": "eve"})
    turns = [turn(text, step="action", tool="send", arguments=arguments) for text in (whole, other)]
    page = visit(save(tmp_path, item(turns=turns, scores=[Score(name="match", value=0.9999999)])))
    laid_out, as_written = texts_of(page, 2)
    assert (json.loads(laid_out.removeprefix("send(").removesuffix(")")), as_written) == (arguments, other)
    expect(page.locator("#scores b")).to_have_text("0.9999999")


@either_form
def test_an_override_is_shown_and_reorders_nothing_anywhere(visit, tmp_path, saved):
    text = f"x{OVERRIDE}abc"
    odd = with_everywhere(text)
    odd.version, odd.attributes, odd.scores = text, {text: text}, [Score(name=text, label=text, comment=text)]
    odd.conversation += [turn(said) for said in (f"- **{text}**", json.dumps({text: text}), f"```\n{text}\n```")]
    page = visit(save(tmp_path, odd), saved=saved)
    page.locator("#tree .node").click()
    page.click("#about summary")
    for key in ("r", "r", "o"):
        page.keyboard.press(key)
        expect(page.locator("#version-plot" if key == "o" else ".turn").first).to_be_visible()
        reordered, places = page.evaluate(REORDERED, "abc")
        assert (reordered, places > 15) == ([], True)
    assert page.locator(f'[title*="{OVERRIDE}"]').count() == 0
    expect(page.locator("#task .unseen")).to_have_attribute("data-codes", "U+202E")


def test_invisible_characters_are_named_unless_the_writing_needs_them(visit, tmp_path):
    named = {
        "a\u2067b\u2069": ["U+2067", "U+2069"],
        "100\u200f - 200": ["U+200F"],
        "pay\u200bpal\u00ad": ["U+200B", "U+00AD"],
        "hi\U000e0067\U000e006f": ["U+E0067 U+E006F"],
        "\x1b[0m 10%\r99%\x00": ["U+001B", "U+000D", "U+0000"],
        "one\r\ntwo\tthree": [],
        "שלום C++\u200e, מה נשמע?\u200f": [],
        "می\u200cشود": [],
        "👩\u200d❤\ufe0f\u200d👨 1\ufe0f\u20e3 🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f": [],
    }
    page = visit(save(tmp_path, saying(*named)))
    assert texts_of(page, len(named)) == list(named)
    codes = "(texts) => texts.map((text) => [...text.querySelectorAll('.unseen')].map(({ dataset }) => dataset.codes))"
    assert page.locator(".turn .text").evaluate_all(codes) == list(named.values())


def test_a_right_to_left_list_has_its_numbers_on_the_right(visit, tmp_path):
    page = visit(save(tmp_path, saying("1. \u202bصفحة جديدة\u202c\n2. Open the page")))
    expect(page.locator(".marker")).to_have_count(2)
    text = page.locator(".text").bounding_box()
    arabic, english = (marker.bounding_box() for marker in page.locator(".marker").all())
    assert arabic["x"] + arabic["width"] == pytest.approx(text["x"] + text["width"], abs=2)
    assert english["x"] == pytest.approx(text["x"], abs=2)
