"""The system's Chromium, driven by Playwright."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

_NO_CALLS_HOME = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


@contextmanager
def chromium():
    """A headless browser. Set CHROMIUM where the program is not `chromium` on the PATH.

    A thread can have only one at a time, so a fixture that holds it has module scope at most.
    """
    program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert program, "install Chromium, or set CHROMIUM to its path"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-gpu", *_NO_CALLS_HOME])
        try:
            yield browser
        finally:
            browser.close()
