"""What `convert` does once it has written: it masks the other copies of its items, and records the new copies."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path

from otel_runtree.cli.terminal import counted
from otel_runtree.drivers.file_changes import file_versions
from otel_runtree.drivers.offline.sending import Sender
from otel_runtree.model.erasure import trace_ids_of
from otel_runtree.model.finished import Feedback
from otel_runtree.model.item import Item
from otel_runtree.model.seen import is_redacted
from otel_runtree.pipeline.build import ItemSettings
from otel_runtree.sinks.base import StoresFeedback
from otel_runtree.sinks.folder import file_name
from otel_runtree.storage import buckets, kept_spans
from otel_runtree.storage.copies import copies_of, record_copy


class OtherCopies:
    def __init__(
        self,
        inputs: Sequence[str],
        senders: Sequence[Sender],
        settings: ItemSettings,
        ca_file: Path | None,
        say: Callable[[str], object],
        fail: Callable[[str], object],
    ) -> None:
        self._senders, self._settings, self._ca_file, self._say, self._fail = senders, settings, ca_file, say, fail
        self._sources = set(map(_local, set(inputs) - {"-"}))
        folders = {source.parent if source.name == kept_spans.FOLDER else source for source in self._sources}
        self._in_place = {sender.name for sender in senders if _local(sender.name) in folders}
        self._masked_ids: set[str] = set()
        """Items and traces that were written with masks. They may have replaced some without."""
        self._rewritten_names: set[str] = set()

    def note_item(self, item: Item) -> None:
        if self._in_place:
            self._rewritten_names.add(file_name(item.id))
        if item.redactions:
            self._masked_ids.update([item.id, *trace_ids_of(item)])

    def note_feedback(self, feedback: Sequence[Feedback]) -> None:
        self._masked_ids.update(late.trace_id for late in feedback if is_redacted(late.score.comment or ""))

    def finish(self, *, has_stored_items: bool) -> None:
        for sender in self._senders:
            is_in_place = sender.name in self._in_place
            if has_stored_items and not is_in_place:
                record_copy("conversion", self._sources, sender.name)
            # Reading a bucket means copying it, which only a conversion in place has done already.
            is_readable = is_in_place or (self._masked_ids and Path(sender.name).exists())
            if is_readable and isinstance(sender.sink, StoresFeedback) and not sender.is_given_up:
                self._mask(sender.name, is_in_place)
                if is_in_place and self._masked_ids:
                    self._name_unmasked(_local(sender.name))

    def _mask(self, target: str, is_in_place: bool) -> None:
        # Most conversions never get here, and these modules are slow to load.
        from otel_runtree.erasure.masking_again import mask_again
        from otel_runtree.erasure.places import open_place

        try:
            place = open_place(target, self._ca_file)
            for count, noun in mask_again(place, self._settings, self._masked_ids, is_whole_folder=is_in_place):
                if count:
                    self._say(f"masked {counted(count, noun)} beside the items in {target}")
        except (OSError, ValueError, sqlite3.Error) as error:
            self._fail(f"cannot mask all that lies beside the items in {target}: {error}")

    def _name_unmasked(self, folder: Path) -> None:
        # These include files of several items, and the items that a sample has left out.
        written = {folder / name for name in self._rewritten_names}
        if others := sorted(set(map(Path, file_versions([str(folder)]))) - written):
            self._say(f"{counted(len(others), 'other file')} in the folder stayed unmasked, such as {others[0]}")
        for target in dict.fromkeys(copy.target for copy in copies_of([folder])):
            self._say(f"an earlier copy is masked only as it was then: {target}")


def _local(name: str) -> Path:
    if not name.startswith(buckets.SCHEME):
        return Path(os.path.realpath(name))
    from otel_runtree.drivers.offline.bucket_copy import path_of_copy

    return Path(os.path.realpath(path_of_copy(name)))
