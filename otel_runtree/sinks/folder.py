"""A folder with one `<id>.json` for each item, as Potato's watched directory reads it."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from otel_runtree.model.finished import Feedback, FinishedTrace
from otel_runtree.model.item import Item
from otel_runtree.sinks.base import NoteStore, Unavailable
from otel_runtree.sinks.lines import store_feedback
from otel_runtree.sinks.replacing import ReplacementRule
from otel_runtree.storage.files import replace_file

# An id is used as it is only if every file system takes it as a name, and it cannot name another folder.
_SAFE_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}")


def file_name(item_id: str) -> str:
    """The name of an item's file. An id that is unsafe as a file name becomes its letters and digits and a hash."""
    if not _SAFE_ID.fullmatch(item_id):
        digest = hashlib.sha256(item_id.encode(errors="surrogatepass")).hexdigest()[:16]
        item_id = "-".join([*re.findall(r"[A-Za-z0-9]+", item_id[:64]), digest])
    return f"{item_id}.json"


class FolderSink:
    def __init__(
        self, folder: Path, encode: Callable[[Item], bytes] = Item.to_json, notes: NoteStore | None = None
    ) -> None:
        self.name, self._encode = str(folder), encode
        self._rule = None if notes is None else ReplacementRule(self.name, notes)
        with suppress(OSError):  # The first write will fail too, and report the cause.
            folder.mkdir(parents=True, exist_ok=True)

    def write(self, trace: FinishedTrace) -> None:
        if not (item := self._rule.to_write(trace.item, self._read) if self._rule else trace.item):
            return
        content = self._encode(item) + b"\n"
        try:
            replace_file(Path(self.name, file_name(item.id)), content)
        except OSError as error:
            raise Unavailable(f"cannot write to {self.name}: {error.strerror}") from error

    def write_feedback(self, feedback: Sequence[Feedback]) -> None:
        store_feedback(Path(self.name), feedback)

    def _read(self, item_id: str) -> bytes | None:
        try:
            return Path(self.name, file_name(item_id)).read_bytes()
        except OSError:  # Nearly always there is no such file. Any other cause will show in the write.
            return None
