"""Stands in for a standard stream that was closed when the command started, as by `<&-` or `>&-` in a shell.

Python sets such a stream to None. With a stand-in, a command that does not need the stream works, and one that does
ends with a message.
"""

from __future__ import annotations

import io
import os
import sys
from typing import Any, NoReturn


class _ClosedStream(io.FileIO):
    """It is open on the null device, so that no other file is given the stream's descriptor."""

    def __init__(self, mode: str, role: str) -> None:
        super().__init__(os.devnull, mode)
        self._role = role

    def _fail(self, *arguments: Any) -> NoReturn:
        sys.exit(f"otel-runtree: the standard {self._role} is closed")

    read = readall = readinto = _fail

    def write(self, data: Any) -> int:
        # click writes nothing to a stream to find out whether it takes bytes.
        return self._fail() if memoryview(data) else 0


def replace_closed_streams() -> None:
    if sys.stdin is None:
        sys.stdin = io.TextIOWrapper(io.BufferedReader(_ClosedStream("r", "input")), "utf-8")
    if sys.stdout is None:
        sys.stdout = io.TextIOWrapper(_ClosedStream("w", "output"), "utf-8", write_through=True)
    if sys.stderr is None:
        sys.stderr = io.TextIOWrapper(io.FileIO(os.devnull, "w"), "utf-8", "backslashreplace")
