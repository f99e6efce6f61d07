"""A real Potato under `otel-runtree annotate`, and an annotator at its page."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from itertools import takewhile

from integration.environments import environment, free_port, wait_for
from otel_runtree.storage.files import replace_file

RUNTREE = [sys.executable, "-m", "otel_runtree"]
REQUIREMENT = "potato-annotation[auth]==2.12.1"
API_KEY = "key-for-the-tests"


def variables(folder, **more):
    """The environment of a user who has Potato on the PATH, with a state folder of the test's own."""
    potato = environment("potato", REQUIREMENT)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    own = {"PATH": f"{potato}{os.pathsep}{os.environ['PATH']}", "XDG_STATE_HOME": str(folder.parent / "state")}
    return inherited | own | {"OTEL_RUNTREE_POTATO_API_KEY": API_KEY} | more


def runtree(folder, *arguments, **more):
    return subprocess.run([*RUNTREE, *arguments], env=variables(folder, **more), capture_output=True, text=True)


def put(folder, item):
    replace_file(folder / f"{item.id}.json", item.to_json())


def labels(folder):
    done = runtree(folder, "labels", folder)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def stored(folder, text):
    """Wait until Potato has saved a label, which it does a moment after the click."""

    def answers():
        return [
            json.loads(path.read_bytes())["instance_id_to_label_to_value"] for path in folder.rglob("user_state.json")
        ]

    wait_for(lambda: text in str(answers()), f"{text} to be saved")


@contextmanager
def annotate_process(folder, *flags):
    """The address at which `annotate` serves the folder, and a function that waits until Potato has next started.

    That function returns what was printed meanwhile.
    """
    port = free_port()
    command = [*RUNTREE, "annotate", folder, "--port", str(port), *flags]
    with subprocess.Popen(command, env=variables(folder), stdout=subprocess.PIPE, text=True) as process:

        def wait_until_ready():
            printed = "".join(takewhile(lambda line: not line.startswith("Potato is ready"), process.stdout))
            assert process.poll() is None
            return printed

        try:
            yield f"http://127.0.0.1:{port}", wait_until_ready
        finally:
            process.terminate()
    assert process.returncode == 0


@contextmanager
def annotating(folder, *flags):
    """The address of a Potato that serves the folder."""
    with annotate_process(folder, *flags) as (url, wait_until_ready):
        wait_until_ready()
        yield url


class Annotator:
    def __init__(self, browser, url, name, password=None):
        self.url, self.has_seen_item = url, False
        self.page = browser.new_context(viewport={"width": 1440, "height": 1000}).new_page()
        self.page.set_default_timeout(90_000)
        self.page.goto(url)
        self.sign_in(name, password)

    def sign_in(self, name, password=None):
        self.page.fill("#login-email", name)
        if password:
            self.page.fill("#login-pass", password)
        with self.page.expect_navigation():
            self.page.press("#login-email", "Enter")

    def sign_out(self):
        with self.page.expect_navigation(wait_until="networkidle"):
            self.page.click(".logout-btn")

    @property
    def is_signed_in(self):
        return self.page.request.get(f"{self.url}/api/current_instance").status != 401

    @property
    def item_id(self):
        """None when no item is offered."""
        field = self.page.locator("#instance_id")
        return field.input_value() if field.count() else None

    def wait_until_caught_up(self):
        self.page.get_by_text("You have labelled every run").wait_for()

    def wait_for_item(self, item_id=""):
        """Potato's own page for an empty project does not look for new items, so that one is loaded again."""
        if not self.has_seen_item:
            wait_for(lambda: self.item_id or (self.page.goto(self.url) and None), "an item")
        self.has_seen_item = True
        self.page.wait_for_selector(
            f"#instance_id[value$='{item_id}']" if item_id else "#instance_id", state="attached"
        )
        self.page.wait_for_selector(".agent-trace-step")

    def wait_for_changes(self):
        """Returns the texts of the turns that are marked as new in a run that has come back."""
        self.page.wait_for_selector("#runtree-changed")
        return self.turns(":has(.runtree-new)")

    def previous(self):
        with self.page.expect_navigation():
            self.page.click("#prev-btn")
        self.page.wait_for_selector(".agent-trace-step")

    def next(self):
        with self.page.expect_navigation():
            self.page.click("#next-btn")
        self.page.wait_for_selector(".agent-trace-step")

    def give_verdict(self, verdict):
        self.page.locator(f"input[schema=verdict][value={verdict}]").check(force=True)

    def label(self, text, value):
        self.page.locator(".agent-trace-step", has_text=text).locator(f".ta-chip[data-value='{value}']").click()

    def node(self, name):
        return self.page.locator(".rt-node").filter(has=self.page.get_by_text(name, exact=True))

    def turns(self, selector=""):
        return self.page.locator(f".agent-trace-step{selector} .step-text").all_text_contents()
