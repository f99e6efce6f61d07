"""The record of the runs that were erased from a folder, format version 1: `.forgotten`, beside the items.

Writers look a run up here, so that a late span or a second conversion does not bring it back. The first line is JSON,
and the others are those of `id_digests.py`.
"""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import msgspec

from otel_runtree.model.erasure import Runs
from otel_runtree.model.item import Item
from otel_runtree.storage import id_digests

FILE_NAME = ".forgotten"

_VERSION = 1


class _Header(msgspec.Struct, omit_defaults=True):
    forgotten_version: int
    unfinished: Runs = Runs()


class ForgottenRuns:
    def __init__(self, content: bytes = b"") -> None:
        """Raises ValueError if the content is damaged or of a later version."""
        first, _, self._digests = content.replace(b"\r\n", b"\n").partition(b"\n")
        header = msgspec.json.decode(first, type=_Header) if content else _Header(_VERSION)
        if header.forgotten_version > _VERSION:
            raise ValueError(f"it has version {header.forgotten_version}, and this release reads {_VERSION}; upgrade")
        if not id_digests.is_whole(self._digests):
            raise ValueError("it is damaged")
        self.unfinished = header.unfinished
        """The runs whose erasure has begun and not ended. Their items may be gone, so only this says which they are."""

    def has_id(self, item_id: str) -> bool:
        """True for the id of a forgotten run, or of a part of one."""
        return id_digests.has_id(self._digests, item_id)

    def has_item(self, item: Item) -> bool:
        """An item that joins traces goes by those alone, so that a session can go on with new ones."""
        if not self._digests:
            return False
        joined = {run.trace_id for run in item.run_tree if run.trace_id}
        return any(map(self.has_id, joined or {item.id, item.trace_id or item.id}))

    def content(self, added: Iterable[str], unfinished: Runs) -> bytes:
        """The file's content with some more ids."""
        header = msgspec.json.encode(_Header(_VERSION, unfinished), order="sorted")
        return header + b"\n" + id_digests.with_ids(self._digests, added)


class ForgottenInFolder:
    """A folder's record, which is read again only when it has changed."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE_NAME
        self._last: tuple[object, ForgottenRuns] = None, ForgottenRuns()

    def read(self) -> ForgottenRuns:
        """Raises OSError, whose `strerror` names the file."""
        try:
            status = self._path.stat()
            if (version := (status.st_ino, status.st_size, status.st_ctime_ns)) != self._last[0]:
                self._last = version, ForgottenRuns(self._path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            self._last = None, ForgottenRuns()
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise OSError(getattr(error, "errno", 0), f"{self._path} cannot be read: {cause}") from None
        return self._last[1]
