"""The manual against itself and against the command."""

import re
import shlex

import click
import pytest

from otel_runtree.cli import main
from tests.docs.pages import ROOT, blocks, parsed
from tests.released.surface import documented_words, settings

MANUAL = sorted(ROOT.glob("docs/*.md"))
PAGES = [*MANUAL, *sorted(ROOT.glob("*.md")), ROOT / "examples/README.md", *sorted(ROOT.glob("examples/*/README.md"))]

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def links(page):
    """The file and the anchor of each link or image that stays inside the repository."""
    inline = (child for token in parsed(page) for child in token.children or ())
    for address in filter(None, (token.attrs.get("href") or token.attrs.get("src") for token in inline)):
        if "://" not in address:
            path, _, anchor = address.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    tokens = parsed(page)
    headings = (tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_every_link_leads_somewhere(page):
    assert [(file, at) for file, at in links(page) if not file.exists() or (at and at not in anchors(file))] == []


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    assert set(MANUAL) - {file for file, _ in links(index)} <= {index}


@each_page
def test_every_example_uses_commands_and_flags_that_exist(page):
    for line in re.findall(r"^(?:\$ )?otel-runtree (.*)", "".join(block.code for block in blocks(page)), re.MULTILINE):
        command, words = main, shlex.split(line, comments=True)
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), words.pop(0))
            assert command, line
        known = {spelling for option in command.params for spelling in (*option.opts, *option.secondary_opts)}
        assert {word for word in words if re.match(r"--?\w", word)} <= known, line


def test_every_setting_is_in_the_manual():
    assert set(settings()) - documented_words() == set()
