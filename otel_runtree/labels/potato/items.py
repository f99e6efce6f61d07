"""The items that Potato has: those that we copy for it from a folder, and those that it received over HTTP.

Potato does not read the user's folder itself, because it rejects some files that people save and shows a blank page
for others. Our own reader repairs each item before it is copied.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from otel_runtree.drivers.file_changes import FileVersions, changed, file_versions
from otel_runtree.drivers.offline.building import By
from otel_runtree.labels.items import stored_items
from otel_runtree.labels.potato.project import LABELLED, REMOVED_FOLDER, WATCHED_FOLDER
from otel_runtree.labels.potato_store import project_files
from otel_runtree.labels.rows import WEBHOOK_PREFIX
from otel_runtree.model.item import Item, read_item
from otel_runtree.model.jsontext import loads
from otel_runtree.model.questions import BindingNames
from otel_runtree.model.span import Unreadable
from otel_runtree.sinks.folder import file_name
from otel_runtree.sinks.potato.safe_copy import original, original_item, potato_json
from otel_runtree.storage.files import replace_file
from otel_runtree.tree.session_versions import by_version
from otel_runtree.tree.sessions import join_session, session_id_of

# The copy of an item that has left the folder has this key, by which `page.js` steps over it.
_REMOVED = "removed_from_folder"


class ItemFolder:
    """The item files at and beneath a folder, without hidden ones."""

    def __init__(self, folder: Path, on_error: Callable[[object], None], by: By = "trace") -> None:
        self._folder, self._on_error, self._by = folder, on_error, by
        self._sessions: dict[str, dict[str, Item]] = {}
        self._joined_ids: dict[str, set[str]] = {}
        """The ids of the items that each session gave, which are several if it has several versions."""
        self._seen: FileVersions = {}
        self._files_of: dict[str, frozenset[str]] = {}
        """For each item's id, the files that were read together with it. At least one of them holds the item."""
        self.removed_ids: set[str] = set()
        """The items that the last call of `changed_items` found to be gone."""

    def changed_items(self) -> Iterator[Item]:
        """The items of each file that is new or has changed since the last call, or their whole sessions."""
        changed_sessions: dict[str, dict[str, Item]] = {}
        for item in self._changed_traces():
            if self._by == "session" and (session_id := session_id_of(item)):
                members = changed_sessions[session_id] = self._sessions.setdefault(session_id, {})
                members[item.id] = max(item, members.get(item.id, item), key=lambda copy: copy.revision)
            else:
                yield item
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


class _Copy(NamedTuple):
    name: str
    revision: int
    digest: bytes


class WatchedFolder:
    """The folder of item copies that Potato watches. The constructor empties it, so Potato must not be running.

    Potato loads a watched folder after its annotators, and so forgets who labelled those items: they leave people's
    histories and are handed out again. Data files load first, so the items in `labelled` go into a data file instead.

    The copy of a labelled item that has left the user's folder goes in `removed/`, so its labels keep their text.
    """

    def __init__(self, project: Path, items: ItemFolder, labelled: Collection[str]) -> None:
        self.names = BindingNames()
        self._project, self._items = project, items
        self._copies: dict[str, _Copy] = {}
        # The labelled items are saved first, so that a crash in what follows cannot lose the only copy of one.
        for item in copied_items(project, labelled).values():
            self._keep_removed(item.id, potato_json(item))
        preloaded: dict[str, Item] = {}
        shutil.rmtree(project / WATCHED_FOLDER, ignore_errors=True)
        (project / WATCHED_FOLDER).mkdir()
        for item in items.changed_items():
            if item.id not in labelled:
                self._copy(item)
            elif item.revision >= preloaded.get(item.id, item).revision:
                preloaded[item.id] = item
            self.note(item)
        replace_file(project / LABELLED, b"".join(potato_json(item) + b"\n" for item in preloaded.values()))
        self._preloaded = set(preloaded)
        needed = {file_name(item_id) for item_id in labelled if item_id not in preloaded}
        for path in (project / REMOVED_FOLDER).glob("*"):
            if path.name not in needed:
                path.unlink()

    def __len__(self) -> int:
        return len(self._copies) + len(self._preloaded)

    def note(self, item: Item) -> None:
        """Record the names in the item, against which `annotate` checks the config's bindings."""
        self.names.add(item)

    def update(self) -> None:
        for item in self._items.changed_items():
            if item.id not in self._preloaded:
                self._copy(item)
            self.note(item)
        for item_id in self._items.removed_ids & self._copies.keys():
            self._withdraw(item_id)

    def _copy(self, item: Item) -> None:
        line = potato_json(item) + b"\n"
        digest = hashlib.blake2b(line, digest_size=16).digest()
        last = self._copies.get(item.id)
        if last and (last.digest == digest or last.revision > item.revision):
            return
        # Potato queues files in the order of their names, and updates an item only from the file that brought it.
        # The first 17 digits of the start time go down to the millisecond.
        started = re.sub(r"[^0-9]", "", item.started_at or "")[:17]
        name = last.name if last else f"{started}-{len(self._copies):08}.json"
        replace_file(self._project / WATCHED_FOLDER / name, line)
        self._copies[item.id] = _Copy(name, item.revision, digest)

    def _withdraw(self, item_id: str) -> None:
        """Potato cannot drop an item while it runs, so the copy is emptied, and `page.js` steps over it."""
        path = self._project / WATCHED_FOLDER / self._copies[item_id].name
        self._keep_removed(item_id, line := path.read_bytes())
        # Potato refuses to update a labelled item whose task has changed.
        empty = {key: value for key, value in loads(line).items() if key in ("id", "task_description")}
        empty |= {"conversation": [], "metadata_table": [], _REMOVED: True}
        replace_file(path, json.dumps(empty).encode())
        self._copies[item_id] = _Copy(path.name, 0, b"")

    def _keep_removed(self, item_id: str, line: bytes) -> None:
        (self._project / REMOVED_FOLDER).mkdir(exist_ok=True)
        replace_file(self._project / REMOVED_FOLDER / file_name(item_id), line)


def copied_items(project: Path, wanted: Collection[str]) -> dict[str, Item]:
    """The wanted items among the copies that were made for Potato, which outlive the files in the user's folder."""
    items = {}
    paths = [*project.glob(f"{REMOVED_FOLDER}/*.json"), project / LABELLED, *project.glob(f"{WATCHED_FOLDER}/*.json")]
    for path in paths if wanted else ():
        with suppress(OSError, ValueError), path.open("rb") as lines:
            for row in map(loads, lines):
                if isinstance(row, dict) and original(str(row.get("id"))) in wanted and _REMOVED not in row:
                    item = read_item(original_item(row))
                    items[item.id] = item
    return items


def ingested_items(project: Path, on_error: Callable[[Unreadable], None]) -> Iterator[tuple[str, Item]]:
    """The items that reached Potato by its webhook or its OTLP route, each with Potato's id for it.

    The webhook prefixes the id, so Potato's is not always the item's own.
    """
    for path in project_files(project, "runtime_items.jsonl"):
        try:
            yield from _items_in(path, on_error)
        except OSError as error:
            on_error(Unreadable(str(path), error.strerror or str(error)))


def _items_in(path: Path, on_error: Callable[[Unreadable], None]) -> Iterator[tuple[str, Item]]:
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                record = loads(line)
                potato_id, data = original(record["id"]), original_item(record["data"])
                item = read_item(data | {"id": potato_id.removeprefix(WEBHOOK_PREFIX)})
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                on_error(Unreadable(f"{path}:{number}", f"not an item as Potato keeps it: {error}"))
            else:
                yield potato_id, item
