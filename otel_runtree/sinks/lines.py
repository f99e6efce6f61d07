"""JSON Lines, appended to a file or printed. A revision is a further line with the same id."""

from __future__ import annotations

import logging
import os
import re
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from io import BufferedReader, FileIO
from pathlib import Path

import msgspec

from otel_runtree.model.finished import Feedback, FinishedTrace
from otel_runtree.sinks.base import Forgotten, NoteStore, Refused, Unavailable
from otel_runtree.sinks.replacing import ReplacementRule
from otel_runtree.storage import late_scores
from otel_runtree.storage.files import locked_file, make_private_folder
from otel_runtree.storage.forgotten import ForgottenInFolder, ForgottenRuns

_log = logging.getLogger("otel_runtree")

_ITEM_START = b'{"schema_version":'
_ID = re.compile(rb'\{"schema_version":\d+,"id":"([^"]+)"')
# A live driver looks for an earlier line of an item in this many bytes of the file that it found, and remembers where
# this many lines are. Both hold many thousands of runs, and bound the time of its first write and its memory.
_SEARCHED_BYTES, _MAX_INDEXED = 256 << 20, 200_000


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
    """Opens the file for each line, so it can be rotated, and locks it, so processes can share it.

    Readers take the last line of an id. So with `notes` it first looks at that line, as a folder looks at a stored
    item. That also keeps a driver that was killed from appending its last lines again.
    """

    def __init__(self, path: Path, notes: NoteStore | None = None) -> None:
        self.name, self._path, self._forgotten = str(path), path, ForgottenInFolder(path.parent)
        self._rule = None if notes is None else ReplacementRule(self.name, notes)
        self._index = _LineIndex()

    def write(self, trace: FinishedTrace) -> None:
        with self._writing() as (file, forgotten):
            if forgotten.has_item(trace.item):
                raise Forgotten
            if self._rule is None:
                _append(file, trace.item.to_json() + b"\n")
                return
            with open(file.fileno(), "rb", closefd=False) as lines:
                self._index.update(lines)
                item = self._rule.to_write(trace, read := partial(self._index.last_line, lines))
                if item and (line := item.to_json() + b"\n") != read(item.id):
                    _append(file, line)

    def write_feedback(self, feedback: Sequence[Feedback]) -> None:
        with self._writing() as (_, forgotten):
            late_scores.store(self._path.parent, feedback, forgotten)

    @contextmanager
    def _writing(self) -> Iterator[tuple[FileIO, ForgottenRuns]]:
        try:
            # A user may delete the folder while we run.
            make_private_folder(self._path.parent)
            with locked_file(self._path, creates=True) as file:
                _finish_last_line(file)
                yield file, self._forgotten.read()
        except OSError as error:
            raise Unavailable(f"cannot write to {self.name}: {error.strerror}") from error


class _LineIndex:
    """Where the last line of each item begins."""

    def __init__(self) -> None:
        self._offsets: dict[bytes, int] = {}
        self._inode, self._read_to = -1, 0

    def update(self, lines: BufferedReader) -> None:
        """Read what has been appended since the last call, by anyone."""
        found = os.fstat(lines.fileno())
        if found.st_ino != self._inode or found.st_size < self._read_to:
            self._offsets, self._inode, self._read_to = {}, found.st_ino, max(0, found.st_size - _SEARCHED_BYTES)
        lines.seek(self._read_to)
        while self._read_to < found.st_size and (line := lines.readline()):
            if match := _ID.match(line):
                self._offsets.pop(match[1], None)
                self._offsets[match[1]] = self._read_to
            self._read_to += len(line)
            if len(self._offsets) > _MAX_INDEXED:
                self._offsets = dict(list(self._offsets.items())[_MAX_INDEXED // 2 :])

    def last_line(self, lines: BufferedReader, item_id: str) -> bytes | None:
        if (offset := self._offsets.get(key := item_id.encode())) is None:
            return None
        lines.seek(offset)
        # The line is checked, since the file may have been rewritten in place.
        return line if (match := _ID.match(line := lines.readline())) and match[1] == key else None


def _finish_last_line(file: FileIO) -> None:
    """Remove what a killed writer left of an item. Any other last line that lacks its line break is given one."""
    if not (size := file.seek(0, os.SEEK_END)):
        return
    file.seek(size - 1)
    if file.read(1) == b"\n":
        return
    with open(file.fileno(), "rb", closefd=False) as lines:
        lines.seek(max(0, size - _SEARCHED_BYTES))
        (last,) = deque(lines, maxlen=1)
    if _is_part_of_an_item(last):
        _log.warning("%s ended in part of an item, as after a kill. That part is removed.", file.name)
        file.truncate(size - len(last))
    else:
        _append(file, b"\n")


def _is_part_of_an_item(line: bytes) -> bool:
    try:
        msgspec.json.decode(line, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return _ITEM_START.startswith(line[: len(_ITEM_START)])
    return False


def _append(file: FileIO, line: bytes) -> None:
    """Write a whole line or nothing, since Potato refuses a file that has an incomplete line."""
    size = file.seek(0, os.SEEK_END)
    try:
        # An unbuffered write may take only part of the line, as it does just before the disk is full.
        while line:
            line = line[file.write(line) :]
    except OSError:
        file.truncate(size)
        raise
