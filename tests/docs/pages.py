"""The code blocks of a Markdown page, and a reader who runs them."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
GUIDE = ROOT / "docs/guide.md"
PHOENIX = "127.0.0.1:6006"
VERDICTS = ("success", "partial", "failure")
# What the guide's reader says of the ten chosen runs, in their order. It gives the agreement that the guide shows.
READERS_VERDICTS = [VERDICTS[key - 1] for key in (3, 2, 3, 2, 1, 3, 3, 2, 1, 1)]


class Block(NamedTuple):
    language: str
    code: str


def parsed(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def blocks(page):
    return [Block(token.info, token.content) for token in parsed(page) if token.type == "fence"]


class Reader:
    """Runs `sh` and `python` blocks in a folder. A `text` block must be among the lines that the last one printed.

    When a block starts the viewer, `use_viewer` is given the block and the address, and then Ctrl-C is pressed.
    """

    def __init__(self, folder, variables, use_viewer):
        self._folder, self._variables, self._use_viewer = folder, variables, use_viewer
        self.printed = ""

    def follow(self, block):
        if block.language == "text":
            printed = [line.split() for line in self.printed.splitlines()]
            assert [line for line in block.code.splitlines() if line.split() not in printed] == [], self.printed
        else:
            self._run({"sh": ["bash", "-e", "-c"], "python": [sys.executable, "-c"]}[block.language], block)

    def _run(self, interpreter, block):
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
        place = {"cwd": self._folder, "env": self._variables, "start_new_session": True}
        self.printed = ""
        with subprocess.Popen([*interpreter, block.code], **output, **place) as process:
            try:
                for line in process.stdout:
                    self.printed += line
                    if address := re.search(r"The viewer is at (\S+)", line):
                        self._use_viewer(block, address[1])
                        os.killpg(process.pid, signal.SIGINT)
                assert process.wait() == 0, f"{block.code}\n{self.printed}"
            except BaseException:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                raise
