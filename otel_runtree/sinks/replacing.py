"""Decides whether an item may replace the one that a folder, a file or a bucket holds under its id.

A journal knows which traces it has written, but not what others have. An attached agent and a sidecar may each have
half of a trace. Or a pod comes back with an empty disk, a sender repeats its last batch, and the item that is built
from that batch alone is a fragment. Only the stored item then shows that the trace has other spans.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import suppress

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from otel_runtree.model.finished import FinishedTrace
from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import ItemWarning, MetadataRow
from otel_runtree.sinks.base import NoteStore

_log = logging.getLogger("otel_runtree")

_WARNING = (
    "This is only part of the trace. An item with the rest was written before, and this one may repeat some of it."
)
# After a restart there may be a fragment of every trace that was open.
_LOG_EVERY_NTH_FRAGMENT = 100


class _StoredRun(Struct):
    span_id: str | None = None


class _StoredItem(Struct):
    revision: int
    run_tree: list[_StoredRun]
    complete: bool = False


class _Note(Struct, omit_defaults=True):
    """What the next revision of an item must know of the earlier ones."""

    part: str | None = None
    """The span that the item was named after, since another item had its id."""
    implied: frozenset[str] = frozenset()
    """The ids of runs that a dialect inferred. They are of no span, and a later revision may be without them."""


_decode_note, _decode_item = msgspec.msgpack.Decoder(_Note).decode, msgspec.json.Decoder(_StoredItem).decode


class ReplacementRule:
    """An older revision never replaces a newer one, and an item never replaces one with spans that it lacks.

    The second rule applies only with `notes`, which a live driver gives. A command such as `convert` gives none, since
    its user may well want to replace an item by one with less in it.
    """

    def __init__(self, name: str, notes: NoteStore | None) -> None:
        self._name = name
        self._notes = notes
        self._fragments = 0

    def to_write(self, trace: FinishedTrace, read: Callable[[str], bytes | None]) -> Item | None:
        """What to write: the item itself, a copy with an id of its own, or None for nothing.

        `read` returns what is stored under an id.
        """
        item, stored = trace.item, _parsed(read(trace.item.id))
        if self._notes is None:
            return None if stored and stored.revision > item.revision else item
        run_ids = [run.span_id for run in item.run_tree if run.span_id]
        earlier = _read_note(self._notes, item.id) if stored else _Note()
        # A trace of log records alone has no spans, so that all of its runs are implied.
        span_ids = run_ids if trace.span_ids is None else trace.span_ids
        note = replace(earlier, implied=earlier.implied.union(run_ids).difference(span_ids))
        own, elsewhere = {*span_ids, *run_ids, *note.implied}, set[str]()
        while stored:
            stored_ids = {run.span_id for run in stored.run_tree if run.span_id}
            elsewhere |= stored_ids
            new = [span_id for span_id in run_ids if span_id not in elsewhere]
            if stored_ids <= own:
                # An item with all of the stored runs and more is newer, even if its revision number is not higher.
                # That happens when it is from another journal, which counts from 1 again.
                if new and item.revision <= stored.revision:
                    item = replace(item, revision=stored.revision + 1)
                if item.revision < stored.revision:
                    return None
                break
            is_other_half = stored.complete and item.complete and stored_ids.isdisjoint(own)
            if not is_other_half:
                self._log_fragment(item)
            if not new:
                return None
            note.part = note.part if note.part and note.part not in elsewhere else new[0]
            elsewhere.add(note.part)
            item = _as_part(item, note.part, is_fragment=not is_other_half)
            stored = _parsed(read(item.id))
        if note != earlier:
            self._notes[trace.item.id] = msgspec.msgpack.encode(note)
        return item

    def _log_fragment(self, item: Item) -> None:
        if self._fragments % _LOG_EVERY_NTH_FRAGMENT == 0:
            message = (
                "%s already has more of %s, so that item stays, and anything new is written as a part (%d so far)."
            )
            _log.warning(message, self._name, item.id, self._fragments + 1)
        self._fragments += 1


def _read_note(notes: NoteStore, item_id: str) -> _Note:
    with suppress(msgspec.MsgspecError):  # A note from a journal of format 1 or 2 says nothing that is still needed.
        return _decode_note(notes.get(item_id) or b"")
    return _Note()


def _parsed(content: bytes | None) -> _StoredItem | None:
    try:
        return _decode_item(content) if content else None
    except (ValueError, RecursionError):  # A file that is not an item may be replaced.
        return None


def _as_part(item: Item, span_id: str, *, is_fragment: bool) -> Item:
    trace_id = item.trace_id or item.id
    part = replace(item, id=f"{trace_id}-{span_id}", trace_id=trace_id, complete=item.complete and not is_fragment)
    if is_fragment and not any(warning.code == "fragment" for warning in item.warnings):
        part.warnings = [*item.warnings, ItemWarning(code="fragment", message=_WARNING)]
        incomplete = [MetadataRow("Complete", "no")] if item.complete else []
        part.metadata_table = [*item.metadata_table, *incomplete, MetadataRow("Warning", _WARNING)]
    return part
