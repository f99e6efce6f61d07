"""What an annotator does on the page, and what `labels` then prints."""

import json
import subprocess
from contextlib import contextmanager

from playwright.sync_api import expect

from integration.viewer.pages import RUNTREE


def rows(folder, *columns):
    printed = subprocess.run([*RUNTREE, "labels", folder], capture_output=True, text=True, check=True).stdout
    return [tuple(row[column] for column in columns) for row in map(json.loads, printed.splitlines())]


def labels(folder):
    found = rows(folder, "item_id", "annotator", "scheme", "turn_id", "value")
    return sorted((item_id, name, scheme, turn_id or "", value) for item_id, name, scheme, turn_id, value in found)


def press(page, *keys):
    """Only the window in front gets focus events in Firefox, and a person can type into no other."""
    page.bring_to_front()
    for key in keys:
        page.keyboard.press(key)


def expect_said(page, message):
    expect(page.locator("#label-message")).to_contain_text(message)
    expect(page.locator("#label-bar")).not_to_have_attribute("aria-busy", "true")


def save_labels(page, *keys):
    press(page, *keys, "Enter")
    expect_said(page, "Saved.")


def ticked(page):
    return page.locator('.option[aria-checked="true"]')


def expect_progress(page, text):
    expect(page.locator("#progress")).to_have_text(f"{text} labelled")


@contextmanager
def between_polls(page):
    """Keep the page from hearing of changes, as it does not for up to a second after each of its polls."""
    held = []
    page.route("**/state?*", lambda route: held.append(route), times=1)
    while not held:
        page.wait_for_timeout(50)
    yield
    held[0].continue_()
