"""An append-only file of JSON lines that several processes share. It stores the labels, and the choices of `diff`."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
from filelock import FileLock

from otel_runtree.model.jsontext import loads
from otel_runtree.model.span import Unreadable

Line = TypeVar("Line", bound=msgspec.Struct)

# If a killed writer left a line unfinished, the next writer ends it with this, so that readers do not report damage.
_ABANDONED = b" (abandoned)\n"
# A writer holds the lock for one write and one fsync. Past this, the disk or the holder has hung.
_LOCK_SECONDS = 30


class Log(Generic[Line]):
    """Each line has a `version`, and one above this log's is refused. `noun` names the lines in a message."""

    def __init__(
        self, path: Path, line_type: type[Line], version: int, noun: str, on_error: Callable[[Unreadable], object]
    ) -> None:
        self.path, self._line_type, self._version, self._noun, self._on_error = path, line_type, version, noun, on_error
        self._inode = self._offset = self._line_number = 0

    def append(self, lines: Sequence[Line]) -> None:
        """When this returns, the lines are on the disk."""
        # The standard encoder escapes half a surrogate pair, which a browser can send and msgspec refuses.
        text = "".join(json.dumps(msgspec.to_builtins(line), separators=(",", ":")) + "\n" for line in lines).encode()
        self.path.parent.mkdir(exist_ok=True)
        with FileLock(self.path.with_name("lock"), timeout=_LOCK_SECONDS), self.path.open("a+b") as file:
            if size := file.seek(0, os.SEEK_END):
                file.seek(size - 1)
                text = text if file.read(1) == b"\n" else _ABANDONED + text
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
            if not size and os.name == "posix":
                _sync_folder(self.path.parent)
                _sync_folder(self.path.parent.parent)

    def lines(self) -> Iterator[Line]:
        """Every line that can be read."""
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            for text in file:
                with suppress(ValueError):
                    yield self._parsed(text)

    def new_lines(self, on_restart: Callable[[], object]) -> Iterator[Line]:
        """The lines that were added since the last call. Only one thread may call this at a time.

        If the file has gone or been replaced, `on_restart` is called, and the lines are given from the first.
        """
        try:
            with self.path.open("rb") as file:
                status = os.fstat(file.fileno())
                if status.st_ino != self._inode or status.st_size < self._offset:
                    self._inode, self._offset, self._line_number = status.st_ino, 0, 0
                    on_restart()
                file.seek(self._offset)
                for text in file:
                    if not text.endswith(b"\n"):
                        break
                    self._offset, self._line_number = self._offset + len(text), self._line_number + 1
                    if text.endswith(_ABANDONED) or not text.strip():
                        continue
                    try:
                        yield self._parsed(text)
                    except ValueError as error:
                        place = f"{self.path}:{self._line_number}"
                        self._on_error(Unreadable(place, f"cannot read these {self._noun}: {error}"))
        except (FileNotFoundError, NotADirectoryError):
            self._inode = 0
            on_restart()
        except OSError as error:
            self._on_error(Unreadable(str(self.path), error.strerror or str(error)))

    def _parsed(self, text: bytes) -> Line:
        record = loads(text)
        if isinstance(record, dict) and isinstance(version := record.get("version"), int) and version > self._version:
            raise ValueError(f"it has version {version}, and this release reads {self._version}; upgrade otel-runtree")
        return msgspec.convert(record, self._line_type)


def _sync_folder(folder: Path) -> None:
    """Sync a folder, without which a file that was just created in it may be lost in a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
