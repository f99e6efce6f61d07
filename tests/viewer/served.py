"""A viewer as a process, and a client that keeps cookies as a browser does."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import urljoin


class Reply(NamedTuple):
    status: int
    text: str

    def json(self):
        assert self.status == 200, self.text
        return json.loads(self.text)


class Client:
    """It opens the address first. With `like`, it shares that client's cookies, as a tab of the same browser does."""

    def __init__(self, address, headers=None, like=None):
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
        self._opener = like._opener if like else urllib.request.build_opener(*handlers)
        self.url, self._headers = urljoin(address, "./"), headers or {}
        self.page = self.ask(address)

    def ask(self, route, sent=None, headers=None):
        """It is a POST if anything is `sent`."""
        body = None if sent is None else json.dumps(sent).encode()
        headers = {"Content-Type": "application/json", **self._headers, **(headers or {})}
        try:
            reply = self._opener.open(urllib.request.Request(urljoin(self.url, route), body, headers), timeout=600)
        except urllib.error.HTTPError as refusal:
            reply = refusal
        with reply:
            return Reply(reply.status, reply.read().decode())

    def label(self, item_id, annotator, verdict="success", headers=None):
        answers = [{"question": "verdict", "value": verdict}]
        return self.ask("labels", {"id": item_id, "annotator": annotator, "answers": answers}, headers)

    def when_read(self):
        while self.ask("state").json()["reading"]:
            time.sleep(0.05)
        return self


class Served(NamedTuple):
    address: str
    links: dict[str, str]

    @property
    def url(self):
        return urljoin(self.address, "./")


def printed_addresses(output, arguments):
    address = output.readline().split()[-1]
    lines = [output.readline() for argument in arguments if argument == "--invite"]
    return Served(address, dict(re.fullmatch(r"The link for (.*) is (\S+)\n", line).groups() for line in lines))


@contextmanager
def served(home, *arguments, **variables):
    """Run a command whose state and cache are in `home`. It must end cleanly, with nothing on the standard error."""
    command = [sys.executable, "-m", "otel_runtree", *map(str, arguments)]
    folders = {"XDG_CACHE_HOME": str(home / "cache"), "XDG_STATE_HOME": str(home / "state")}
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(command, env=os.environ | folders | variables, **output) as server:
        try:
            yield printed_addresses(server.stdout, arguments)
        finally:
            server.send_signal(signal.SIGINT)
        assert (server.wait(), server.stderr.read()) == (0, "")
