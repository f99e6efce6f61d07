"""The code blocks of a Markdown page, and a reader who runs them."""

import os
import re
import signal
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]


class Block(NamedTuple):
    language: str
    code: str


def parsed(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def blocks(page):
    return [Block(token.info, token.content) for token in parsed(page) if token.type == "fence"]


class Reader:
    """Runs `sh` and `python` blocks in a folder. A `text` block must be among the lines that the last one printed.

    A block that begins with a file's name, as in `# check.py`, is saved as that file instead. When a block starts the
    viewer, `use_viewer` is given the block and the address, and then Ctrl-C is pressed.
    """

    def __init__(self, folder, variables, use_viewer):
        self._folder, self._variables, self._use_viewer = folder, variables, use_viewer
        self.printed = ""

    def follow(self, block):
        if block.language == "text":
            assert [line for line in block.code.splitlines() if not self._has_printed(line)] == [], self.printed
        elif name := re.match(r"# (\w+\.py)\n", block.code):
            (self._folder / name[1]).write_text(block.code, "utf-8")
        else:
            self._run({"sh": ["bash", "-e", "-c"], "python": [sys.executable, "-c"]}[block.language], block)

    def _has_printed(self, line):
        """The width of spaces does not count, and `…` stands for words that are left out."""
        pattern = ".*".join(map(re.escape, " ".join(line.split()).split("…")))
        return any(re.fullmatch(pattern, " ".join(printed.split())) for printed in self.printed.splitlines())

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


def reader_in(folder, use_viewer=None, **variables):
    inherited = {name: value for name, value in os.environ.items() if not re.search("(?i)^OPENAI_|_PROXY$", name)}
    path = sysconfig.get_path("scripts") + os.pathsep + os.defpath
    return Reader(folder, inherited | {"PATH": path} | variables, use_viewer)
