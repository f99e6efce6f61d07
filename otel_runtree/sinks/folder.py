"""A folder with one `<id>.json` for each item, as Potato's watched directory reads it."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from io import FileIO
from pathlib import Path

from otel_runtree.model.finished import Feedback, FinishedTrace
from otel_runtree.model.item import Item
from otel_runtree.sinks.base import NoteStore, Unavailable
from otel_runtree.sinks.lines import keep_feedback, open_in_folder
from otel_runtree.sinks.replacing import ReplacementRule

_PLAIN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}")


def file_name(item_id: str) -> str:
    """The name of an item's file. An id that is unsafe as a file name becomes its letters and digits and a hash."""
    if not _PLAIN_ID.fullmatch(item_id):
        digest = hashlib.sha256(item_id.encode(errors="surrogatepass")).hexdigest()[:16]
        item_id = "-".join([*re.findall(r"[A-Za-z0-9]+", item_id[:64]), digest])
    return f"{item_id}.json"


class FolderSink:
    """Writes to a hidden file, which Potato ignores, and then renames it, so a reader never sees half an item."""

    def __init__(
        self, folder: Path, encode: Callable[[Item], bytes] = Item.to_json, notes: NoteStore | None = None
    ) -> None:
        self.name, self._encode = str(folder), encode
        self._rule = None if notes is None else ReplacementRule(self.name, notes)
        # Containers that share a volume can have the same process id, so a temporary file needs a random part too.
        self._token = os.urandom(6).hex()
        with suppress(OSError):  # The first write will name the cause.
            folder.mkdir(parents=True, exist_ok=True)

    def write(self, trace: FinishedTrace) -> None:
        if not (item := self._rule.to_write(trace.item, self._read) if self._rule else trace.item):
            return
        line = self._encode(item) + b"\n"
        draft = f"{self.name}/.{self._token}-{os.getpid()}.tmp"
        try:
            with open_in_folder(draft, "w") as file:
                while line:
                    line = line[file.write(line) :]
            os.replace(draft, f"{self.name}/{file_name(item.id)}")  # noqa: PTH105 (a Path costs more than the call)
        except OSError as error:
            with suppress(OSError):
                Path(draft).unlink()
            raise Unavailable(f"cannot write to {self.name}: {error.strerror}") from error

    def write_feedback(self, feedback: Sequence[Feedback]) -> None:
        keep_feedback(Path(self.name), feedback)

    def _read(self, item_id: str) -> bytes | None:
        try:
            with FileIO(f"{self.name}/{file_name(item_id)}") as file:
                return file.read()
        except OSError:  # Nearly always there is no such file. Any other cause will show in the write.
            return None
