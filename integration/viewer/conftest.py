from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from integration.browser import chromium, firefox, new_page
from integration.viewer.pages import Viewer

expect.set_options(timeout=60_000)


@pytest.fixture(scope="package", params=[chromium, firefox])
def browser(request):
    with request.param() as browser:
        yield browser


@pytest.fixture
def visit(browser, tmp_path_factory):
    """Opens the viewer on a path. Afterwards: nothing was asked of any other address, and the page logged no error.

    The page has its process as `viewer`.
    """
    strays, errors, cache = [], [], tmp_path_factory.mktemp("cache")

    def visit(*arguments, command="view", saved=False, fragment="", **options):
        viewer = Viewer(arguments, cache, command)
        cleanup.callback(viewer.kill)
        url = viewer.save(tmp_path_factory.mktemp("saved") / "runs.html") if saved else viewer.start()
        options = {"viewport": {"width": 1400, "height": 800}, "locale": "en-US"} | options
        page = cleanup.enter_context(new_page(browser, **options))

        def on_console(message):
            if message.type == "error" and not (viewer.was_killed and "net::ERR_" in message.text):
                errors.append(message.text)

        own = url.partition("?")[0], "data:"
        page.on("request", lambda request: request.url.startswith(own) or strays.append(request.url))
        page.on("console", on_console)
        page.on("pageerror", lambda error: errors.append(error))
        page.viewer = viewer
        page.goto(f"{url}#{fragment}" if fragment else url)
        return page

    with ExitStack() as cleanup:
        yield visit
    assert (strays, errors) == ([], [])
