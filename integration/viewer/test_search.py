"""Search. A served page asks the index and a saved one searches for itself, and both must agree."""

import json
from importlib.resources import files

from playwright.sync_api import expect

from integration.viewer.pages import either_form, expect_listed, expect_open
from otel_runtree.analysis.rows import REASON_PROPERTY
from otel_runtree.analysis.words import fold
from otel_runtree.model.item_parts import MetadataRow, Score
from tests.analysis.display.items import item, save, turn
from tests.viewer.items import fleet

# What was said, what is typed, and what is then marked.
SPELLINGS = [
    ("Un Café à Zürich", "cafe ZURICH", ["Café", "Zürich"]),
    ("a plain resume", "résumé", ["resume"]),
    ("cre\u0300me bru\u0302le\u0301", "crème brule", ["cre\u0300me", "bru\u0302le\u0301"]),
    ("😀 Straße in Łódź, Tromsø, İzmir", "strasse lodz tromso izmir", ["Straße", "Łódź", "Tromsø", "İzmir"]),
    ("ΟΔΌΣ", "οδος", ["ΟΔΌΣ"]),
    ("مَرْحَبًا", "مرحبا", ["مَرْحَبًا"]),
    ("I don\u2019t say “never”", 'don\'t "never"', ["don\u2019t", "“never”"]),
    ("it's 'fine'", "it\u2019s «fine»", ["it's", "'fine'"]),
    ("co\u00adoperate", "cooperate", ["co\u00adoperate"]),
    (json.dumps({"city": "Málaga"}), "malaga", ["Málaga"]),
]


def search(page, words):
    """The list is emptied first, so that what it then shows is the answer to these words."""
    page.fill("#search", "nowhere")
    expect(page.locator("#list-note")).to_contain_text("No run matches")
    page.fill("#search", words)


@either_form
def test_accents_and_the_style_of_quotes_do_not_count(visit, tmp_path, saved):
    runs = [item(f"{number}", turns=[turn(said)]) for number, (said, _, _) in enumerate(SPELLINGS)]
    page = visit(save(tmp_path, *runs), saved=saved)
    for number, (_, typed, marked) in enumerate(SPELLINGS):
        page.fill("#search", typed)
        expect_listed(page, number)
        page.keyboard.press("Enter")
        expect_open(page, number)
        expect(page.locator("mark")).to_have_text(marked)


@either_form
def test_a_signal_is_found_by_its_name_and_marked(visit, tmp_path, saved):
    page = visit(save(tmp_path, *fleet(6)), saved=saved, fragment="run=005")
    for typed, ids in {"repeated_call": ["005", "000"], "Repeated call v2": ["005"]}.items():
        search(page, typed)
        expect_listed(page, *ids)
    expect(page.locator("#signals mark")).to_have_text(["repeated", "call"])
    expect(page.locator(".turn .signal mark").first).to_be_in_viewport()


def test_the_page_folds_every_character_as_the_index_does(browser):
    # Later letters may be newer than the Unicode tables of either Python or the browser.
    characters = [chr(code) for code in (*range(0x800), *range(0x1E00, 0x2070), *range(0x3000, 0x3100), 0xFF02, 0xFF07)]
    script = (files("otel_runtree.viewer") / "assets/search.js").read_text("utf-8")
    with browser.new_page() as page:
        folded = page.evaluate(f"(characters) => {{ {script}; return characters.map(foldText); }}", characters)
    assert folded == list(map(fold, characters))


def test_an_annotator_cannot_find_a_bad_score(visit, tmp_path):
    scores = [Score(name="helpfulness", value=0, comment="Rude")]
    reason = MetadataRow(REASON_PROPERTY, "it loops; the score helpfulness is 0")
    save(tmp_path, item("a", scores=scores, metadata_table=[reason]), item("b"))
    reader, annotator = visit(tmp_path), visit(tmp_path, "--annotator", "ada")
    for typed in ("bad_score", "bad score", "score", "helpfulness", "rude"):
        search(reader, typed)
        expect_listed(reader, "a")
        annotator.fill("#search", "loops")
        expect_listed(annotator, "a")
        annotator.fill("#search", typed)
        expect(annotator.locator("#list-note")).to_contain_text("No run matches")
