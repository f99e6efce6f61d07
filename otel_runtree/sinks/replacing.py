"""Decides whether an item may replace the one that a folder or a bucket holds under its id.

A journal knows which traces it has written, but a new one does not: a pod comes back with an empty disk, and a sender
repeats its last batch. The item that is built from that batch alone is a fragment. Only the stored item then shows that
the trace had more spans.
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
_LOG_EVERY_NTH_FRAGMENT = 100


class _StoredRun(Struct):
    run_type: str
    span_id: str | None = None


class _StoredItem(Struct):
    revision: int
    run_tree: list[_StoredRun]


class ReplacementRule:
    """An older revision never replaces a newer one, and a fragment never replaces a fuller item.

    The second rule applies only with `notes`, which a driver with a journal gives. A command such as `convert` gives
    none, since its user may well want to replace an item by one with less in it.
    """

    def __init__(self, name: str, notes: NoteStore | None) -> None:
        self._name = name
        self._notes = notes
        self._fragments = 0

    def to_write(self, item: Item, read: Callable[[str], bytes | None]) -> Item | None:
        """What to write: the item itself, a copy with an id of its own if it is a fragment, or None for nothing.

        `read` returns what is stored under an id.
        """
        known: set[str | None] = {None}
        while stored := _parsed(read(item.id)):
            known.update(run.span_id for run in stored.run_tree)
            new = [run.span_id for run in item.run_tree if run.span_id not in known]
            if self._notes is None or not self._is_fragment(item, stored, self._notes):
                if item.revision >= stored.revision:
                    return item
                # An item with all of the stored runs and more is newer, even if its revision number is lower. That
                # happens when a new journal has begun to count from 1 again.
                return replace(item, revision=stored.revision + 1) if new and self._notes is not None else None
            self._note_fragment(item, self._notes)
            if not new:
                return None
            known.add(new[0])
            item = _as_part(item, str(new[0]))
        return item

    def _is_fragment(self, item: Item, stored: _StoredItem, notes: NoteStore) -> bool:
        if {run.span_id for run in stored.run_tree} <= {None, *(run.span_id for run in item.run_tree)}:
            return False
        # A true revision can lack a stored span too: when two instrumentations record the same call, the late span is
        # merged with the earlier one. Merging pairs leaves at least half of the calls, so fewer means a fragment.
        has_shrunk = 2 * _count_calls(item.run_tree) < _count_calls(stored.run_tree)
        return item.revision <= stored.revision or has_shrunk or notes.get(item.id) is not None

    def _note_fragment(self, item: Item, notes: NoteStore) -> None:
        notes[item.id] = b"fragment"
        if self._fragments % _LOG_EVERY_NTH_FRAGMENT == 0:
            message = (
                "%s already has more of %s, so that item stays, and anything new is written as a part (%d so far)."
            )
            _log.warning(message, self._name, item.id, self._fragments + 1)
        self._fragments += 1


def _parsed(content: bytes | None) -> _StoredItem | None:
    try:
        return msgspec.json.decode(content, type=_StoredItem) if content else None
    except (ValueError, RecursionError):  # A file that is not an item may be replaced.
        return None


def _count_calls(runs: list[RunNode] | list[_StoredRun]) -> int:
    return sum(run.run_type != "chain" for run in runs)


def _as_part(item: Item, span_id: str) -> Item:
    trace_id = item.trace_id or item.id
    part = replace(item, id=f"{trace_id}-{span_id}", trace_id=trace_id, complete=False)
    if not any(warning.code == "fragment" for warning in item.warnings):
        part.warnings = [*item.warnings, ItemWarning(code="fragment", message=_WARNING)]
        incomplete = [MetadataRow("Complete", "no")] if item.complete else []
        part.metadata_table = [*item.metadata_table, *incomplete, MetadataRow("Warning", _WARNING)]
    return part
