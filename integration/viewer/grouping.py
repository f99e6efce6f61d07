"""What an annotator does on the page of notes and failure modes."""

from playwright.sync_api import expect

from integration.viewer.annotating import press


def open_notes(page, count):
    expect(page.locator("#run")).to_be_visible()
    press(page, "m")
    expect(page.locator(".listed-note")).to_have_count(count)


def word_mode(page, title, definition):
    page.fill("#mode-title", title)
    page.fill("#mode-definition", definition)
    press(page, "Enter")
    expect(page.locator("#mode-dialog")).to_be_hidden()


def new_mode(page, title, definition):
    press(page, "n")
    word_mode(page, title, definition)


def expect_stored(page, message="Saved."):
    expect(page.locator("#modes-message")).to_contain_text(message)


def expect_runs(page, *counts):
    expect(page.locator(".mode .runs")).to_have_text([f"{count} run{'s' * (count != 1)}" for count in counts])
