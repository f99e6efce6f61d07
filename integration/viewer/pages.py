"""The viewer as a process, and what several tests ask of its page."""

import os
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.viewer.served import printed_addresses

RUNTREE = [sys.executable, "-m", "otel_runtree"]

either_form = pytest.mark.parametrize("saved", [False, True], ids=["served", "saved"])


class Viewer:
    """It can be killed and started again on the same port. `links` has the address of each invited person."""

    def __init__(self, arguments, cache, command="view"):
        self._command = [*RUNTREE, command, *arguments]
        self._environment = os.environ | {"XDG_CACHE_HOME": str(cache), "XDG_STATE_HOME": str(cache)}
        self._process, self._port, self.was_killed = None, "0", False

    def save(self, file):
        subprocess.run([*self._command, "--out", file], env=self._environment, check=True)
        return file.as_uri()

    def start(self, *other_arguments):
        if other_arguments:
            self._command = [*RUNTREE, "view", *other_arguments]
        command = [*self._command, "--port", self._port, *(["--view"] if self._command[len(RUNTREE)] == "diff" else [])]
        self._process = subprocess.Popen(command, env=self._environment, stdout=subprocess.PIPE, text=True)
        address, self.links = printed_addresses(self._process.stdout, command)
        self._port = str(urlsplit(address).port)
        return address

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.communicate()
        self._process, self.was_killed = None, True


def node(page, name):
    return page.locator(f'[data-run="run-{name}"]')


def expect_lit(page, *texts):
    expect(page.locator(".turn:not(.dim) .text")).to_have_text(list(texts))


def expect_listed(page, *ids):
    expect(page.locator(".listed .task")).to_have_text([f"Task {item_id}" for item_id in ids])


def expect_open(page, id):
    expect(page.locator("#task")).to_have_text(f"Task {id}")
