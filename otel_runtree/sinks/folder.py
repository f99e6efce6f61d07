"""A folder with one `<id>.json` for each item, as Potato's watched directory reads it."""

from __future__ import annotations

import hashlib
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from otel_runtree.model.finished import Feedback, FinishedTrace, KeptSpans
from otel_runtree.model.item import Item
from otel_runtree.sinks.base import Forgotten, NoteStore, Unavailable
from otel_runtree.sinks.replacing import ReplacementRule
from otel_runtree.storage import kept_spans, late_scores
from otel_runtree.storage.files import locked_folder, make_private_folder
from otel_runtree.storage.forgotten import ForgottenInFolder, ForgottenRuns

# An id is used as it is only if every file system takes it as a name, and it cannot name another folder.
_SAFE_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}")
# Finding the kept spans of deleted items means listing the whole folder, so it is done only this often, in seconds.
_REMOVE_ORPHANS_EVERY = 600


def file_name(item_id: str) -> str:
    """The name of an item's file. An id that is unsafe as a file name becomes its letters and digits and a hash."""
    if not _SAFE_ID.fullmatch(item_id):
        digest = hashlib.sha256(item_id.encode(errors="surrogatepass")).hexdigest()[:16]
        item_id = "-".join([*re.findall(r"[A-Za-z0-9]+", item_id[:64]), digest])
    return f"{item_id}.json"


class FolderSink:
    def __init__(
        self,
        folder: Path,
        encode: Callable[[Item], bytes] = Item.to_json,
        notes: NoteStore | None = None,
        *,
        keeps_spans: bool = False,
    ) -> None:
        self.name, self._encode, self.keeps_spans = str(folder), encode, keeps_spans
        self._orphans_removed_at = time.monotonic()
        self._rule = None if notes is None else ReplacementRule(self.name, notes)
        self._folder, self._forgotten = folder, ForgottenInFolder(folder)
        with suppress(OSError):  # The first write will fail too, and report the cause.
            make_private_folder(folder)

    def write(self, trace: FinishedTrace) -> None:
        with self._writing() as forgotten:
            if forgotten.has_item(trace.item):
                raise Forgotten
            if item := self._rule.to_write(trace, self._read) if self._rule else trace.item:
                self._write(item, trace)
        if self.keeps_spans and time.monotonic() > self._orphans_removed_at + _REMOVE_ORPHANS_EVERY:
            self._remove_orphans()

    @contextmanager
    def _writing(self) -> Iterator[ForgottenRuns]:
        try:
            # A user may delete the folder while we run.
            make_private_folder(self._folder)
            with locked_folder(self._folder):
                yield self._forgotten.read()
        except OSError as error:
            raise Unavailable(f"cannot write to {self.name}: {error.strerror}") from error

    def _write(self, item: Item, trace: FinishedTrace) -> None:
        content = self._encode(item) + b"\n"
        kept = _kept_for(item, trace.kept) if self.keeps_spans and trace.kept else None
        kept_spans.replace_item(self._folder / file_name(item.id), content, kept)

    def close(self) -> None:
        if self.keeps_spans:
            self._remove_orphans()

    def write_feedback(self, feedback: Sequence[Feedback]) -> None:
        with self._writing() as forgotten:
            late_scores.store(self._folder, feedback, forgotten)

    def _remove_orphans(self) -> None:
        self._orphans_removed_at = time.monotonic()
        kept_spans.remove_orphans(self._folder)

    def _read(self, item_id: str) -> bytes | None:
        try:
            return (self._folder / file_name(item_id)).read_bytes()
        except OSError:  # Nearly always there is no such file. Any other cause will show in the write.
            return None


def _kept_for(item: Item, kept: KeptSpans) -> KeptSpans:
    """The replacement rule may have given the item a higher revision, or made it a part with an id of its own."""
    fragment = [(warning.code, warning.message) for warning in item.warnings if warning.code == "fragment"]
    losses = list(dict.fromkeys([*kept.header.losses, *fragment]))
    header = replace(kept.header, id=item.id, trace_id=item.trace_id, revision=item.revision, losses=losses)
    return replace(kept, header=header)
