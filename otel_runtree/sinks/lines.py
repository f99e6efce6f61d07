"""JSON Lines, appended to a file or printed. A revision is a further line with the same id."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from io import FileIO
from pathlib import Path

from otel_runtree.model.finished import Feedback, FinishedTrace
from otel_runtree.sinks.base import Refused, Unavailable
from otel_runtree.storage import late_scores


class PipeClosed(Refused):
    """The reader of the standard output has closed it, as `head` does."""


class StdoutSink:
    name = "-"

    def write(self, trace: FinishedTrace) -> None:
        if sys.stdout is None or sys.stdout.closed:
            raise PipeClosed("the standard output is closed")
        try:
            sys.stdout.write(trace.item.to_json().decode() + "\n")
            sys.stdout.flush()
        except BrokenPipeError:
            raise PipeClosed("the standard output is closed") from None
        except OSError as error:
            raise Unavailable(f"cannot write to the standard output: {error.strerror}") from error


class LinesSink:
    """Opens the file for each line, so it can be rotated, and locks it, so processes can share it."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)

    def write(self, trace: FinishedTrace) -> None:
        try:
            # A user may delete the folder while we run.
            Path(self.name).parent.mkdir(parents=True, exist_ok=True)
            with FileIO(self.name, "a+") as file:
                _append(file, trace.item.to_json() + b"\n")
        except OSError as error:
            raise Unavailable(f"cannot write to {self.name}: {error.strerror}") from error

    def write_feedback(self, feedback: Sequence[Feedback]) -> None:
        store_feedback(Path(self.name).parent, feedback)


def store_feedback(folder: Path, feedback: Sequence[Feedback]) -> None:
    try:
        for late in feedback:
            late_scores.store(folder, late)
    except OSError as error:
        raise Unavailable(f"cannot write to {folder / late_scores.FOLDER}: {error.strerror}") from error


def _append(file: FileIO, line: bytes) -> None:
    """Write a whole line or nothing, since Potato refuses a file that has an incomplete line."""
    if sys.platform != "win32":
        # A child that another thread forks meanwhile would inherit a lock from `flock`, but not one from `lockf`.
        os.lockf(file.fileno(), os.F_LOCK, 0)
    if size := file.seek(0, os.SEEK_END):
        file.seek(size - 1)
        line = line if file.read(1) == b"\n" else b"\n" + line
    try:
        # An unbuffered write may take only part of the line, as it does just before the disk is full.
        while line:
            line = line[file.write(line) :]
    except OSError:
        file.truncate(size)
        raise
