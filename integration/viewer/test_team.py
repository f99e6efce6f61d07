"""Signing in, and several people who label through one viewer, each in a browser context of their own."""

import http.client
import ssl
import threading
from collections import Counter
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
import trustme
from playwright.sync_api import expect

from integration.browser import chromium
from integration.viewer.annotating import expect_said, labels, press, save_labels, ticked
from integration.viewer.pages import Viewer, expect_open
from tests.analysis.display.items import item, save

SECRET = "a secret that only the proxy has"

# Firefox takes several seconds to open each context. The other tests sign in with it.
pytestmark = pytest.mark.parametrize("browser", [chromium], indirect=True)


@pytest.fixture
def start(tmp_path, tmp_path_factory):
    """Starts a viewer on runs with these ids. It has the owner's `address`."""

    def start(ids, *flags):
        viewer = Viewer([save(tmp_path, *map(item, ids)), *flags], tmp_path_factory.mktemp("cache"))
        cleanup.callback(viewer.kill)
        viewer.address = viewer.start()
        return viewer

    with ExitStack() as cleanup:
        yield start


@pytest.fixture
def open_tab(browser):
    """Opens an address in a new browser context, or `beside` a page in that one's. No page may throw an error."""
    errors = []

    def open_tab(address, beside=None, **options):
        page = (beside.context if beside else cleanup.enter_context(browser.new_context(**options))).new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(address)
        return page

    with ExitStack() as cleanup:
        yield open_tab
    assert errors == []


def open_id(page):
    return page.locator("#task").inner_text().removeprefix("Task ")


def test_three_browsers_label_through_one_viewer(start, open_tab, tmp_path):
    answers = {"ann": ("1", "success"), "Zoë <b>": ("2", "partial"), "李": ("3", "failure")}
    invitations = [word for name in answers for word in ("--invite", name)]
    viewer, pages, given = start("abcdef", *invitations, "--annotators-per-item", "2"), {}, []
    for name, first in zip(answers, "aab", strict=True):
        pages[name] = open_tab(viewer.links[name])
        expect_open(pages[name], first)
        expect(pages[name].locator("#annotator")).to_have_text(name)

    working = dict(pages)
    while working:
        for name, page in working.items():
            given.append((open_id(page), name, "verdict", "", answers[name][1]))
            press(page, answers[name][0], "w")
            page.keyboard.type(name)
            given.append((open_id(page), name, "note", "", name))
        if len(given) == 4 * len(pages):
            # The viewer is killed while each person has a run with unsaved answers.
            viewer.kill()
            viewer.start()
        for page in working.values():
            press(page, "Enter")
        for name, page in list(working.items()):
            expect_said(page, "Saved.")
            if "No other run" in page.locator("#label-message").inner_text():
                del working[name]

    assert labels(tmp_path) == sorted(given)
    assert Counter(item_id for item_id, *_ in given) == dict.fromkeys("abcdef", 4)
    for page in pages.values():
        expect(page.locator("#progress")).to_contain_text("6 of 6 complete")
    press(pages["ann"], "u")
    expect_said(pages["ann"], "undone")
    assert sorted(name for _, name, *_ in set(given) - set(labels(tmp_path))) == ["ann", "ann"]


def test_a_run_is_free_once_it_is_left_without_unsaved_answers(start, open_tab):
    viewer = start("ab", "--invite", "ann", "--invite", "bo", "--annotators-per-item", "1")
    expect_open(ann := open_tab(viewer.links["ann"]), "a")
    press(ann, "1", "s")
    expect_open(ann, "b")
    bo = open_tab(viewer.links["bo"])
    expect(bo.locator("#nothing")).to_contain_text("No run in the list needs you.")
    press(ann, "k")
    expect_open(bo, "b")
    press(bo, "k")
    expect(bo.locator("#label-notice")).to_contain_text("This run has gone to enough other people")


def test_a_refused_tab_says_why_and_keeps_its_answers_for_their_person(start, open_tab, tmp_path):
    viewer = start("ab", "--invite", "ann", "--invite", "bo")
    url = viewer.address.partition("?")[0]
    expect(open_tab(url).locator("body")).to_contain_text("You are not signed in")
    ann = open_tab(f"{viewer.links['ann']}#run=b")
    expect_open(ann, "b")
    assert ann.url == f"{url}#run=b"
    assert ann.evaluate("document.cookie") == ""
    press(ann, "2")

    ann.context.clear_cookies()
    expect(ann.locator("#notice")).to_contain_text("You are not signed in")
    bo = open_tab(viewer.links["bo"], beside=ann)
    expect(ann.locator("#notice")).to_contain_text("signed in as bo")
    press(ann, "Enter")
    expect_said(ann, "Not saved.")
    expect_open(bo, "a")
    save_labels(bo, "3")

    open_tab(viewer.links["ann"], beside=ann)
    expect(ann.locator("#notice")).to_be_hidden()
    expect(ticked(ann)).to_have_text(["2partial"])
    save_labels(ann)
    assert labels(tmp_path) == [("a", "bo", "verdict", "", "failure"), ("b", "ann", "verdict", "", "partial")]


def test_a_tab_passes_to_another_person_only_by_their_link_or_when_told_to(start, open_tab, tmp_path):
    viewer = start("ab", "--invite", "ann", "--invite", "bo")
    expect_open(tab := open_tab(viewer.address), "a")
    other = open_tab(viewer.links["ann"], beside=tab)
    expect(tab.locator("#notice")).to_contain_text("opened as a reader, but the browser is now signed in as ann")
    tab.goto(viewer.links["ann"])
    expect_open(tab, "a")
    press(tab, "2")

    other.goto(viewer.links["bo"])
    tab.on("dialog", lambda leaving: leaving.accept())
    tab.reload()
    question = tab.get_by_role("dialog", name="opened as ann, but the browser is now signed in as bo")
    expect(question).to_be_visible()
    # Someone who labels on without looking must not switch by accident.
    with tab.expect_event("load"):
        press(tab, "2", "Enter")
    question.get_by_role("button", name="Switch to bo").click()
    expect_open(tab, "a")
    expect(ticked(tab)).to_have_count(0)
    save_labels(tab, "3")

    tab.goto(f"{viewer.links['ann']}#run=a")
    expect(ticked(tab)).to_have_text(["2partial"])
    assert labels(tmp_path) == [("a", "bo", "verdict", "", "failure")]


class Proxy(BaseHTTPRequestHandler):
    """Passes `/team/` on to the viewer as its server's `user`. Without one, it sends the browser off to sign in."""

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, headers, answer = 302, [("Location", "/sign-in")], b""
        if self.server.user:
            added = {"X-User": self.server.user.encode(), "X-Runtree-Proxy-Secret": SECRET}
            viewer = http.client.HTTPConnection("127.0.0.1", self.server.viewer_port)
            viewer.request(self.command, self.path.removeprefix("/team"), body, dict(self.headers) | added)
            with viewer.getresponse() as reply:
                status, headers, answer = reply.status, reply.getheaders(), reply.read()
            viewer.close()
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(answer)

    do_POST = do_GET


@contextmanager
def proxy_with_tls():
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("localhost").configure_cert(context)
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def test_a_proxy_with_tls_and_a_prefix_names_the_annotator(start, open_tab, tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_RUNTREE_PROXY_SECRET", SECRET)
    with proxy_with_tls() as proxy:
        url = f"https://localhost:{proxy.server_port}/team/"
        viewer = start("ab", "--user-header", "X-User", "--public-url", url)
        proxy.viewer_port, proxy.user = urlsplit(viewer.address).port, "Zoë"
        expect_open(page := open_tab(url, ignore_https_errors=True), "a")
        press(page, "1")
        proxy.user = None
        expect(page.locator("#notice")).to_contain_text("You are signed out.")
        proxy.user = "Zoë"
        save_labels(page)
    assert labels(tmp_path) == [("a", "Zoë", "verdict", "", "success")]
