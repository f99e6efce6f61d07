"""JSON Lines, appended to a file or printed. A revision is a further line with the same id."""

from __future__ import annotations

import errno
import os
import sys
from io import FileIO
from pathlib import Path

from otel_runtree.finished import FinishedTrace
from otel_runtree.sinks.base import Refused, Unavailable


class PipeClosed(Refused):
    """Whoever read the standard output has gone."""


class StdoutSink:
    name = "-"

    def write(self, trace: FinishedTrace) -> None:
        try:
            sys.stdout.write(trace.item.to_json().decode() + "\n")
            sys.stdout.flush()
        except BrokenPipeError:
            raise PipeClosed("the standard output is closed") from None
        except OSError as error:
            raise Unavailable(f"cannot write to the standard output: {error.strerror}") from error


class LinesSink:
    """Appends each line in one call, so processes can share the file. Opens it each time, so it can be rotated."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._path = path
        self._ends_whole = False

    def write(self, trace: FinishedTrace) -> None:
        try:
            self._append(trace.item.to_json() + b"\n")
        except OSError as error:
            self._ends_whole = False
            raise Unavailable(f"cannot write to {self.name}: {error.strerror}") from error

    def _append(self, line: bytes) -> None:
        if not self._ends_whole:
            self._path.parent.mkdir(parents=True, exist_ok=True)
        with FileIO(self.name, "a+") as file:
            if not self._ends_whole and _lacks_line_end(file):
                line = b"\n" + line
            written = file.write(line)
            if written < len(line):
                # Potato refuses a whole file for one torn line.
                if file.tell() == os.fstat(file.fileno()).st_size:
                    file.truncate(file.tell() - written)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._ends_whole = True


def _lacks_line_end(file: FileIO) -> bool:
    if not file.seekable() or not (size := file.seek(0, os.SEEK_END)):
        return False
    file.seek(size - 1)
    # A size that has changed was taken in the middle of another process's line.
    return file.read(1) != b"\n" and file.seek(0, os.SEEK_END) == size
