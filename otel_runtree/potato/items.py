"""The items that Potato has: those that we copy for it from a folder, and those that it received over HTTP.

Potato does not read the user's folder itself, because it rejects some files that people save and shows a blank page
for others. Our own reader repairs each item before it is copied.
"""

from __future__ import annotations

import hashlib
import re
import shutil
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from otel_runtree.file_changes import FileVersions, changed, file_versions
from otel_runtree.item import Item
from otel_runtree.jsontext import loads
from otel_runtree.offline.building import By
from otel_runtree.offline.convert import convert
from otel_runtree.potato.project import LABELLED, WATCHED_FOLDER, replace_file
from otel_runtree.sources.items import read_item
from otel_runtree.span import Unreadable
from otel_runtree.tree.sessions import join_session, session_id_of


class ItemFolder:
    """The item files at and beneath a folder, without hidden ones."""

    def __init__(self, folder: Path, on_error: Callable[[object], None], by: By = "trace") -> None:
        self._folder, self._on_error, self._by = folder, on_error, by
        self._sessions: dict[str, dict[str, Item]] = {}
        self._seen: FileVersions = {}

    def changed_items(self) -> Iterator[Item]:
        """The items of each file that is new or has changed since the last call, or their whole sessions."""
        grown: dict[str, dict[str, Item]] = {}
        for item in self._changed_traces():
            if self._by == "session" and (session_id := session_id_of(item)):
                members = grown[session_id] = self._sessions.setdefault(session_id, {})
                members[item.id] = max(item, members.get(item.id, item), key=lambda one: one.revision)
            else:
                yield item
        for session_id, members in grown.items():
            yield join_session(session_id, list(members.values()))

    def _changed_traces(self) -> Iterator[Item]:
        before, self._seen = self._seen, file_versions([str(self._folder)])
        if paths := changed(before, self._seen):
            # The items in the folder were sampled when they were written, so sampling settings do not apply again.
            yield from convert(*paths, by="trace", on_error=self._on_error, sample_rate=1, predicate=lambda item: True)


class _Copy(NamedTuple):
    name: str
    revision: int
    digest: bytes


class WatchedFolder:
    """The folder of item copies that Potato watches. Making one empties that folder, so Potato must be stopped.

    Potato loads a watched folder after its annotators, and so forgets who labelled those items: they leave people's
    histories and are handed out again. Data files load first, so the items in `labelled` go into a data file instead.
    """

    def __init__(self, project: Path, items: ItemFolder, labelled: Collection[str]) -> None:
        self.sub_agents: set[str] = set()
        self._path, self._items = project / WATCHED_FOLDER, items
        self._copies: dict[str, _Copy] = {}
        preloaded: dict[str, Item] = {}
        shutil.rmtree(self._path, ignore_errors=True)
        self._path.mkdir()
        for item in items.changed_items():
            if item.id not in labelled:
                self._copy(item)
            elif item.revision >= preloaded.get(item.id, item).revision:
                preloaded[item.id] = item
            self.sub_agents |= sub_agents(item)
        replace_file(project / LABELLED, b"".join(item.to_json() + b"\n" for item in preloaded.values()))
        self._preloaded = set(preloaded)

    def __len__(self) -> int:
        return len(self._copies) + len(self._preloaded)

    def update(self) -> set[str]:
        """Copy what has changed, and return the sub-agents not seen before."""
        new: set[str] = set()
        for item in self._items.changed_items():
            if item.id not in self._preloaded:
                self._copy(item)
            new |= sub_agents(item) - self.sub_agents
        self.sub_agents |= new
        return new

    def _copy(self, item: Item) -> None:
        line = item.to_json() + b"\n"
        digest = hashlib.blake2b(line, digest_size=16).digest()
        last = self._copies.get(item.id)
        if last and (last.digest == digest or last.revision > item.revision):
            return
        # Potato queues files in the order of their names, and updates an item only from the file that brought it.
        # The first 17 digits of the start time go down to the millisecond.
        started = re.sub(r"[^0-9]", "", item.started_at or "")[:17]
        name = last.name if last else f"{started}-{len(self._copies):08}.json"
        replace_file(self._path / name, line)
        self._copies[item.id] = _Copy(name, item.revision, digest)


def sub_agents(item: Item) -> set[str]:
    """Every agent that speaks in the item, except the one that the user called."""
    speakers = [turn.agent_id for turn in item.conversation if turn.agent_id]
    main = [item.agent_name] if item.agent_name in speakers else speakers[:1]
    return set(speakers).difference(main)


def ingested_items(project: Path, on_error: Callable[[Unreadable], None]) -> Iterator[tuple[str, Item]]:
    """The items that reached Potato by its webhook or its OTLP route, each with Potato's id for it.

    The webhook prefixes the id, so Potato's is not always the item's own.
    """
    for path in sorted(project.rglob("runtime_items.jsonl")):
        try:
            yield from _items_in(path, on_error)
        except OSError as error:
            on_error(Unreadable(str(path), error.strerror or str(error)))


def _items_in(path: Path, on_error: Callable[[Unreadable], None]) -> Iterator[tuple[str, Item]]:
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                record = loads(line)
                potato_id, data = record["id"], record["data"]
                item = read_item(data | {"id": potato_id.removeprefix("webhook_")})
            except (ValueError, KeyError, TypeError) as error:
                on_error(Unreadable(f"{path}:{number}", f"not an item as Potato keeps it: {error}"))
            else:
                yield potato_id, item
