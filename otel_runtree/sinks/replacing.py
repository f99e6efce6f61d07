"""Decides whether an item may replace the one that a folder or a bucket holds under its id.

A journal knows which traces it has written, but a new one does not: a pod comes back with an empty disk, and a sender
repeats its last batch. The destination is then the only witness that the trace had more.
"""

from __future__ import annotations

import logging
from collections.abc import Callable

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import ItemWarning, MetadataRow, RunNode
from otel_runtree.sinks.base import NoteStore

_log = logging.getLogger("otel_runtree")

_WARNING = (
    "This is only part of the trace. An item with the rest was written before, and this one may repeat some of it."
)
# After a restart there may be a fragment of every trace that was open.
_LOG_EVERY_NTH = 100


class _StoredRun(Struct):
    run_type: str
    span_id: str | None = None


class _Stored(Struct):
    revision: int
    run_tree: list[_StoredRun]


class ReplacementRule:
    """An older revision never wins. With `notes`, which only a driver with a journal has, nor does a fragment.

    A command such as `convert` has no notes: its user may well want to replace an item by one with less in it.
    """

    def __init__(self, name: str, notes: NoteStore | None) -> None:
        self._name = name
        self._notes = notes
        self._fragments = 0

    def to_write(self, item: Item, read: Callable[[str], bytes | None]) -> Item | None:
        """The item, or the item as a part with an id of its own, or None. `read` gives what is stored under an id."""
        known: set[str | None] = {None}
        while stored := _parsed(read(item.id)):
            known.update(run.span_id for run in stored.run_tree)
            new = [run.span_id for run in item.run_tree if run.span_id not in known]
            if self._notes is None or not self._is_fragment(item, stored, self._notes):
                if item.revision >= stored.revision:
                    return item
                # Another journal counted the stored revisions, if this item has all of their runs and more.
                return replace(item, revision=stored.revision + 1) if new and self._notes is not None else None
            self._note_fragment(item, self._notes)
            if not new:
                return None
            known.add(new[0])
            item = _as_part(item, str(new[0]))
        return item

    def _is_fragment(self, item: Item, stored: _Stored, notes: NoteStore) -> bool:
        if {run.span_id for run in stored.run_tree} <= {None, *(run.span_id for run in item.run_tree)}:
            return False
        # A true revision can lack a span too, when a late one merges with its twin. That at most halves the calls.
        has_shrunk = 2 * _calls(item.run_tree) < _calls(stored.run_tree)
        return item.revision <= stored.revision or has_shrunk or notes.get(item.id) is not None

    def _note_fragment(self, item: Item, notes: NoteStore) -> None:
        notes[item.id] = b"fragment"
        if self._fragments % _LOG_EVERY_NTH == 0:
            message = (
                "%s already has more of %s, so that item stays, and anything new is written as a part (%d so far)."
            )
            _log.warning(message, self._name, item.id, self._fragments + 1)
        self._fragments += 1


def _parsed(content: bytes | None) -> _Stored | None:
    try:
        return msgspec.json.decode(content, type=_Stored) if content else None
    except (ValueError, RecursionError):  # What is not an item is not worth keeping.
        return None


def _calls(runs: list[RunNode] | list[_StoredRun]) -> int:
    return sum(run.run_type != "chain" for run in runs)


def _as_part(item: Item, span_id: str) -> Item:
    trace_id = item.trace_id or item.id
    part = replace(item, id=f"{trace_id}-{span_id}", trace_id=trace_id, complete=False)
    if not any(warning.code == "fragment" for warning in item.warnings):
        part.warnings = [*item.warnings, ItemWarning(code="fragment", message=_WARNING)]
        incomplete = [MetadataRow("Complete", "no")] if item.complete else []
        part.metadata_table = [*item.metadata_table, *incomplete, MetadataRow("Warning", _WARNING)]
    return part
