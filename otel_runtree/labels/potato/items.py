"""Follows the items in the user's folder, from which the copies for Potato are made.

Potato does not read that folder itself, because it rejects some files that people save and shows a blank page for
others. Our own reader repairs each item before it is copied.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from otel_runtree.drivers.file_changes import FileVersions, changed, file_versions
from otel_runtree.drivers.offline.building import By
from otel_runtree.labels.items import stored_items
from otel_runtree.model.item import Item
from otel_runtree.sinks.folder import file_name
from otel_runtree.tree.session_versions import by_version
from otel_runtree.tree.sessions import join_session, session_id_of


class ItemFolder:
    """The item files at and beneath a folder, without hidden ones."""

    def __init__(self, folder: Path, on_error: Callable[[object], None], by: By = "trace") -> None:
        self._folder, self._on_error, self._by = folder, on_error, by
        self._sessions: dict[str, dict[str, Item]] = {}
        self._joined_ids: dict[str, set[str]] = {}
        """The ids of the items that each session gave, which are several if it has several versions."""
        self._seen: FileVersions = {}
        self._revisions: dict[str, int] = {}
        self._files_of: dict[str, frozenset[str]] = {}
        """For each item's id, the files that were read together with it. At least one of them holds the item."""
        self.removed_ids: set[str] = set()
        """The items that the last call of `changed_items` found to be gone."""

    def changed_items(self) -> Iterator[Item]:
        """The items of each file that is new or has changed since the last call, or their whole sessions.

        A revision that is older than one before it is left out.
        """
        changed_sessions: dict[str, dict[str, Item]] = {}
        for item in self._changed_traces():
            if item.revision < self._revisions.get(item.id, item.revision):
                continue
            self._revisions[item.id] = item.revision
            if self._by == "session" and (session_id := session_id_of(item)):
                members = changed_sessions[session_id] = self._sessions.setdefault(session_id, {})
                members[item.id] = item
            else:
                yield item
        for item_id in self.removed_ids:
            self._revisions.pop(item_id, None)
        for session_id, members in self._sessions.items() if self.removed_ids else ():
            for item_id in self.removed_ids & members.keys():
                del members[item_id]
                changed_sessions[session_id] = members
        for session_id, members in changed_sessions.items():
            groups = by_version(session_id, members.values())
            self.removed_ids |= self._joined_ids.get(session_id, set()) - groups.keys()
            self._joined_ids[session_id] = set(groups)
            for name, items in groups.items():
                yield join_session(name, items)

    def _changed_traces(self) -> Iterator[Item]:
        before, self._seen = self._seen, file_versions([str(self._folder)])
        paths = set(changed(before, self._seen))
        touched = (paths & before.keys()) | (before.keys() - self._seen.keys())
        maybe_removed = (
            {key for key, files in self._files_of.items() if not touched.isdisjoint(files)} if touched else set()
        )
        for item in self._read(paths):
            maybe_removed.discard(item.id)
            yield item
        # A trace may be spread over several files, so an item is gone only if the files that remain lack it.
        remaining = frozenset().union(*{self._files_of.pop(item_id) for item_id in maybe_removed}) & self._seen.keys()
        self.removed_ids = maybe_removed.difference(item.id for item in self._read(remaining, report=False))

    def _read(self, paths: Collection[str], report: bool = True) -> Iterator[Item]:
        if not paths:
            return
        files, by_name = frozenset(paths), {os.path.basename(path): path for path in paths}  # noqa: PTH119
        on_error = self._on_error if report else lambda problem: None
        for item in stored_items(sorted(paths), "trace", on_error):
            # A folder target names each file after its item, so a change to such a file can remove no other item.
            own_file = by_name.get(file_name(item.id))
            self._files_of[item.id] = frozenset([own_file]) if own_file else files
            yield item
