"""The record of the traces that `forget` has erased from a state folder. It holds only digests of their ids.

All journals of a state folder share it, so a slot that is made later drops those traces too. It is also how `forget`
asks for an erasure, since only the process that owns a journal may carry one out:

    forget   adds digests and a new token to `erased`                     waits for that token in every `erased.done`
    owner                                      sees the token, erases, and writes it to its `erased.done`

An owner that is killed in between has not written the token, so the next owner begins again.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock
from msgspec import DecodeError, Struct, msgpack

from otel_runtree.drivers.live.folder_lock import state_folder_of
from otel_runtree.model.settings import SettingError
from otel_runtree.storage import id_digests
from otel_runtree.storage.files import replace_file, replacing

_RECORD, _ANSWER = "erased", "erased.done"
_VERSION = 1


class _Record(Struct):
    version: int
    token: str = ""
    digests: bytes = b""


_decode = msgpack.Decoder(_Record).decode


class ErasedIds:
    """The record as the journal in `folder` sees it. It is empty until `refresh` is called."""

    def __init__(self, folder: Path) -> None:
        self._path, self._answer = state_folder_of(folder) / _RECORD, folder / _ANSWER
        self._record = _Record(_VERSION)
        self._file_read: tuple[int, int, int] | None = None

    @property
    def token(self) -> str:
        return self._record.token

    def __contains__(self, item_id: str) -> bool:
        """True for the id of an erased trace, or of a part of one."""
        return id_digests.has_id(self._record.digests, item_id)

    def refresh(self) -> None:
        """Read the file if it has changed."""
        try:
            found = self._path.stat()
            if (identity := (found.st_ino, found.st_mtime_ns, found.st_size)) == self._file_read:
                return
            record = _decode(self._path.read_bytes())
        except FileNotFoundError:
            return
        except (OSError, DecodeError) as error:
            raise SettingError(f"cannot read the record of erased runs {self._path}: {error}") from None
        if record.version > _VERSION:
            raise SettingError(f"{self._path} has format version {record.version}; upgrade otel-runtree")
        self._record, self._file_read = record, identity

    def add(self, ids: Iterable[str]) -> None:
        """Record the ids, and so ask every journal of the state folder for an erasure."""
        with FileLock(f"{self._path}.lock", mode=0o600):
            self.refresh()
            record = _Record(_VERSION, os.urandom(8).hex(), id_digests.with_ids(self._record.digests, ids))
            with replacing(self._path, syncs=True) as file:
                file.write(msgpack.encode(record))

    def answer(self, failure: str = "") -> None:
        replace_file(self._answer, f"{self.token} {failure}".encode())

    def answered(self) -> str | None:
        """Why the latest erasure failed in this journal. Empty if it succeeded, and None if it is still to be done."""
        try:
            token, _, failure = self._answer.read_text("utf-8").partition(" ")
        except FileNotFoundError:
            token, failure = "", ""
        return failure if token == self.token else None
