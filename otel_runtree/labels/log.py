"""A file of JSON lines that several processes append to. It stores the labels, and the choices of `diff`.

Only erasing and masking change what it holds, and they replace the whole file.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeAlias, TypeVar

import msgspec
from filelock import BaseFileLock, FileLock

from otel_runtree.model.jsontext import loads
from otel_runtree.model.span import Unreadable
from otel_runtree.storage.files import make_folder_beside_items, replacing
from otel_runtree.storage.forgotten import ForgottenInFolder

Line = TypeVar("Line", bound=msgspec.Struct)
JsonLine: TypeAlias = dict[str, Any]
Edit: TypeAlias = Callable[[JsonLine], JsonLine | None]
"""Gives what a line is to become, or None to drop it. It does not change its argument."""

# If a killed writer left a line unfinished, the next writer ends it with this, so that readers do not report damage.
_ABANDONED = b" (abandoned)\n"
# A writer holds the lock for one write and one fsync, and `rewrite` for seconds. Past this, the holder has hung.
_LOCK_SECONDS = 30


class Log(Generic[Line]):
    """Each line has a `version`, and one above this log's is refused. `noun` names the lines in a message."""

    def __init__(
        self,
        path: Path,
        line_type: type[Line],
        version: int,
        noun: str,
        on_error: Callable[[Unreadable], object],
        ids_of: Callable[[Line], Iterable[str]],
    ) -> None:
        """`ids_of` gives the runs that a line is about."""
        self.path, self._line_type, self._version, self._noun, self._on_error = path, line_type, version, noun, on_error
        self._ids_of, self._forgotten = ids_of, ForgottenInFolder(path.parent.parent)
        self._inode = self._offset = self._line_number = 0
        self._last_line = b""

    def append(self, lines: Sequence[Line]) -> None:
        """When this returns, the lines are on the disk."""
        make_folder_beside_items(self.path.parent)
        with self._lock(), self.path.open("a+b") as file:
            # A judge's answer may arrive, or an old file be imported, after the run was erased.
            forgotten = self._forgotten.read()
            kept = [line for line in lines if not any(map(forgotten.has_id, self._ids_of(line)))]
            if len(kept) < len(lines):
                self._on_error(Unreadable(str(self.path), f"{self._noun} on forgotten runs were not stored"))
            text = b"".join(_encoded(msgspec.to_builtins(line)) for line in kept)
            if size := file.seek(0, os.SEEK_END):
                file.seek(size - 1)
                text = text if file.read(1) == b"\n" else _ABANDONED + text
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
            if not size and os.name == "posix":
                _sync_folder(self.path.parent)
                _sync_folder(self.path.parent.parent)

    def edited(self, edit: Edit, drops_damaged: Callable[[bytes], bool]) -> Iterator[tuple[bytes, bytes]]:
        """Each line with what it would become. A line that stays keeps its bytes, and a dropped one has none."""
        with suppress(FileNotFoundError, NotADirectoryError), self.path.open("rb") as file:
            for text in file:
                try:
                    self._checked(record := loads(text))
                except ValueError:
                    yield text, b"" if drops_damaged(text) else text
                else:
                    new = edit(record)
                    yield text, text if new == record else _encoded(new) if new else b""

    def rewrite(self, edit: Edit, drops_damaged: Callable[[bytes], bool] = lambda text: False) -> int:
        """Returns how many lines have changed. If none would, the file is left alone."""
        if not (count := sum(old != new for old, new in self.edited(edit, drops_damaged))):
            return 0
        with self._lock(), replacing(self.path.resolve(), syncs=True) as file:
            file.writelines(new for _, new in self.edited(edit, drops_damaged))
        return count

    def lines(self) -> Iterator[Line]:
        """Every line that can be read."""
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            for text in file:
                with suppress(ValueError):
                    yield self._checked(loads(text))

    def new_lines(self, on_restart: Callable[[], object]) -> Iterator[Line]:
        """The lines that were added since the last call. Only one thread may call this at a time.

        If the file has gone or been replaced, `on_restart` is called, and the lines are given from the first.
        """
        try:
            with self.path.open("rb") as file:
                status = os.fstat(file.fileno())
                # A file that was replaced twice may have its first inode again, so the last line is compared too.
                file.seek(self._offset - len(self._last_line))
                if status.st_ino != self._inode or file.read(len(self._last_line)) != self._last_line:
                    self._inode, self._offset, self._line_number, self._last_line = status.st_ino, 0, 0, b""
                    on_restart()
                file.seek(self._offset)
                for text in file:
                    if not text.endswith(b"\n"):
                        break
                    self._offset, self._line_number = self._offset + len(text), self._line_number + 1
                    self._last_line = text
                    if text.endswith(_ABANDONED) or not text.strip():
                        continue
                    try:
                        yield self._checked(loads(text))
                    except ValueError as error:
                        place = f"{self.path}:{self._line_number}"
                        self._on_error(Unreadable(place, f"cannot read these {self._noun}: {error}"))
        except (FileNotFoundError, NotADirectoryError):
            self._inode = 0
            on_restart()
        except OSError as error:
            self._on_error(Unreadable(str(self.path), error.strerror or str(error)))

    def _lock(self) -> BaseFileLock:
        return FileLock(self.path.with_name("lock"), timeout=_LOCK_SECONDS)

    def _checked(self, record: Any) -> Line:
        if isinstance(record, dict) and isinstance(version := record.get("version"), int) and version > self._version:
            raise ValueError(f"it has version {version}, and this release reads {self._version}; upgrade otel-runtree")
        return msgspec.convert(record, self._line_type)


def _encoded(record: JsonLine) -> bytes:
    # The standard encoder escapes half a surrogate pair, which a browser can send and msgspec refuses.
    return json.dumps(record, separators=(",", ":")).encode() + b"\n"


def _sync_folder(folder: Path) -> None:
    """Sync a folder, without which a file that was just created in it may be lost in a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
