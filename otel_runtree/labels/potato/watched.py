"""Keeps the copies of the user's items that Potato is given.

A copy follows its item until somebody answers on it, and the page records with the answers what it showed. Once the
item has a conversation that an answer does not cover, it gets a new copy, because Potato offers each id only once:

    revision 1    inbox has `a`
    revision 2    `a` is rewritten
    Ann answers   `a` is kept in `shown/`
    revision 3    `a` is withdrawn, and `a~copy2` joins the queue
    revision 4    `a~copy2` is rewritten

So a session that grows every few seconds gets one more copy each time that it is labelled, and not for each message.
"""

from __future__ import annotations

import hashlib
import json
import re
import shutil
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from msgspec.structs import replace

from otel_runtree.labels.potato.copies import LABELLED, WITHDRAWN_KEY, Copies, json_records, read_copy
from otel_runtree.labels.potato.items import ItemFolder
from otel_runtree.labels.potato.rewriting import remove_leftovers, remove_logs
from otel_runtree.labels.potato.state import (
    OLD_REMOVED_FOLDER,
    SHOWN_FOLDER,
    SHOWN_KEY,
    UNFINISHED_SHOWN_FOLDER,
    WATCHED_FOLDER,
    copy_id,
    own_item_id,
    parse_id,
    shown_json,
    state_files,
    stored_answers,
)
from otel_runtree.labels.store import file_version
from otel_runtree.model.item import Item
from otel_runtree.model.jsontext import loads
from otel_runtree.model.questions import BindingNames, turn_ids
from otel_runtree.model.seen import Seen, changes_since, seen_in
from otel_runtree.sinks.folder import file_name
from otel_runtree.sinks.potato.safe_copy import original, potato_json
from otel_runtree.storage.files import replace_file

# A later copy lists the earlier ones under this key, and `revisions.js` finds the annotator's answers on those.
EARLIER_KEY = "runtree_earlier"


@dataclass(slots=True)
class _Copy:
    """The latest copy of an item."""

    item_id: str
    number: int
    name: str | None = None
    """Its file in the watched folder, if it has one."""
    digest: bytes = b""
    is_withdrawn: bool = False

    @property
    def potato_id(self) -> str:
        return copy_id(self.item_id, self.number)


class WatchedFolder:
    """The folder of item copies that Potato watches. The constructor empties it, so Potato must not be running.

    Potato loads a watched folder after its annotators, and so forgets who labelled those items: they leave people's
    histories and are handed out again. Data files load first, so the copies that have answers go into a data file
    instead. Potato cannot update those.
    """

    def __init__(self, project: Path, items: ItemFolder, open_ids: Collection[str] = ()) -> None:
        """`open_ids` are copies that people have open. They load first too, or Potato would refuse answers on them."""
        self.names = BindingNames()
        """The agents and tools in the items, against which `annotate` checks the config's bindings."""
        self._project, self._items, self._serial = project, items, count()
        self._copies: dict[str, _Copy] = {}
        self._state_versions: dict[Path, tuple[int, int, int]] = {}
        self._seen: defaultdict[str, set[Seen | None]] = defaultdict(set)
        """For each copy that has answers, what those saw. None stands for the copy that is kept in `shown/`."""
        self._withdrawn: list[_Copy] = []
        self._has_lost_runs = False
        self._read_answers()
        self._keep_labelled_copies()
        remove_leftovers(project)
        remove_logs(project)
        self._seen.update({potato_id: {None} for potato_id in open_ids if potato_id not in self._seen})
        shutil.rmtree(project / WATCHED_FOLDER, ignore_errors=True)
        (project / WATCHED_FOLDER).mkdir()
        last_answered = {found.row_id: found.number for found in sorted(map(parse_id, self._seen))}
        preloaded: dict[str, bytes] = {}
        for item in items.changed_items():
            self.names.add(item)
            copy = self._copies.setdefault(item.id, _Copy(item.id, last_answered.get(item.id, 1)))
            preloaded.pop(item.id, None)
            if copy.potato_id in self._seen and (shown := self._to_show(copy, item)):
                preloaded[item.id] = self._line(copy, shown)
                kept = self._kept_path(copy.potato_id)
                if not kept.exists() or kept.read_bytes() != preloaded[item.id]:
                    replace_file(kept, preloaded[item.id])
            else:
                self._offer(item)
        replace_file(project / LABELLED, b"".join(preloaded.values()))

    def __len__(self) -> int:
        return len(self._copies)

    def update(self) -> None:
        for copy in self._read_answers():
            # The answer may be from a page that was loaded before the copy was last rewritten.
            if copy.name and not copy.is_withdrawn:
                self._offer(read_copy(self._keep(copy)))
        for item in self._items.changed_items():
            self._offer(item)
            self.names.add(item)
        self._has_lost_runs |= bool(self._items.removed_ids)
        for item_id in self._items.removed_ids & self._copies.keys():
            self._withdraw(self._copies[item_id])

    def close(self) -> None:
        """Call this once Potato has ended. It leaves no text of a deleted run that has no labels."""
        self.update()
        labelled = self._keep_labelled_copies()
        for copy in self._withdrawn:
            if copy.is_withdrawn:
                (self._project / WATCHED_FOLDER / str(copy.name)).unlink(missing_ok=True)
        preloaded = json_records(self._project / LABELLED)
        lines = [line for line, row in preloaded if row and original(row["id"]) in labelled]
        replace_file(self._project / LABELLED, b"".join(lines))
        remove_leftovers(self._project)
        if self._has_lost_runs:
            remove_logs(self._project)

    def _offer(self, item: Item) -> None:
        copy = self._copies.setdefault(item.id, _Copy(item.id, 1))
        if copy.potato_id not in self._seen:
            self._write(copy, item)
        elif not (shown := self._to_show(copy, item)):
            self._withdraw(copy)
            self._copies[item.id] = _Copy(item.id, copy.number + 1)
            self._offer(item)
        elif copy.name:
            self._write(copy, shown)

    def _to_show(self, copy: _Copy, item: Item) -> Item | None:
        """What a copy that has answers is to hold now, or None if the item has a conversation that one did not see."""
        kept, present = self._kept(copy.potato_id) or item, seen_in(item)
        for seen in self._seen[copy.potato_id]:
            if not changes_since(seen_in(kept) if seen is None else seen, item, present).is_same:
                return None
        # Potato finds an answer's turn by its id, and refuses to update a labelled item whose task has changed.
        return item if (turn_ids(item), item.task_description) == (turn_ids(kept), kept.task_description) else kept

    def _line(self, copy: _Copy, item: Item) -> bytes:
        seen, earlier = seen_in(item), []
        for potato_id in (copy_id(item.id, number) for number in range(1, copy.number)):
            # The answers of an earlier release do not say what they saw, so the page is told.
            kept = self._kept(potato_id) if None in self._seen.get(potato_id, ()) else None
            earlier.append({"id": potato_id, "turns": seen_in(kept) if kept else ()})
        extra = (item.extra or {}) | {SHOWN_KEY: shown_json(seen), EARLIER_KEY: earlier}
        return potato_json(replace(item, id=copy.potato_id, extra=extra)) + b"\n"

    def _write(self, copy: _Copy, item: Item) -> None:
        line = self._line(copy, item)
        digest = hashlib.blake2b(line, digest_size=16).digest()
        if digest == copy.digest:
            return
        # Potato queues files in the order of their names, and updates an item only from the file that brought it.
        # The first 17 digits of the start time go down to the millisecond.
        started = re.sub(r"[^0-9]", "", item.started_at or "")[:17]
        copy.name = copy.name or f"{started}-{next(self._serial):08}.json"
        replace_file(self._project / WATCHED_FOLDER / copy.name, line)
        copy.digest, copy.is_withdrawn = digest, False
        if copy.potato_id in self._seen:
            self._keep(copy)

    def _withdraw(self, copy: _Copy) -> None:
        """Potato cannot drop an item while it runs, so the copy is emptied, and `page.js` steps over it."""
        if copy.name is None or copy.is_withdrawn:
            return
        # It is kept even without answers, since someone may have it open. Its task stays, or Potato would refuse.
        empty = {key: value for key, value in loads(self._keep(copy)).items() if key in ("id", "task_description")}
        empty |= {"conversation": [], "metadata_table": [], WITHDRAWN_KEY: True}
        replace_file(self._project / WATCHED_FOLDER / copy.name, json.dumps(empty).encode())
        copy.digest, copy.is_withdrawn = b"", True
        self._withdrawn.append(copy)

    def _read_answers(self) -> list[_Copy]:
        """Read the states that have changed. Returns the copies with answers that saw something other than before."""
        changed = set()
        for path in state_files(self._project):
            if (version := file_version(path)) and version != self._state_versions.get(path):
                self._state_versions[path] = version
                # A state that cannot be read is reported by `labels`.
                for answers in stored_answers(path, lambda problem: None):
                    if answers.seen not in self._seen[answers.potato_id]:
                        self._seen[answers.potato_id].add(answers.seen)
                        changed.add(answers.potato_id)
        copies = (self._copies.get(parse_id(potato_id).row_id) for potato_id in sorted(changed))
        return [copy for copy in copies if copy and copy.potato_id in changed]

    def _keep_labelled_copies(self) -> set[str]:
        """Leave in `shown/` only the copies that have labels, and return their ids. Potato must not be running."""
        stored = (found for path in state_files(self._project) for found in stored_answers(path, lambda problem: None))
        labelled = {answers.potato_id for answers in stored if answers.labels}
        folder = self._project / SHOWN_FOLDER
        lacking = {potato_id for potato_id in labelled if not self._kept_path(potato_id).exists()}
        copies = Copies(self._project, set(map(own_item_id, lacking)), lambda problem: None)
        # The folder appears only when it is whole, since an earlier release's copies are not looked for after that.
        target = folder if folder.exists() else self._project / UNFINISHED_SHOWN_FOLDER
        target.mkdir(exist_ok=True)
        for potato_id in lacking:
            if not copies.is_ingested(potato_id) and (item := copies.search(potato_id)):
                replace_file(target / file_name(potato_id), potato_json(replace(item, id=potato_id)) + b"\n")
        target.rename(folder)
        shutil.rmtree(self._project / OLD_REMOVED_FOLDER, ignore_errors=True)
        needed = set(map(file_name, labelled))
        for path in folder.iterdir():
            if path.name not in needed:
                path.unlink()
        return labelled

    def _keep(self, copy: _Copy) -> bytes:
        line = (self._project / WATCHED_FOLDER / str(copy.name)).read_bytes()
        replace_file(self._kept_path(copy.potato_id), line)
        return line

    def _kept(self, potato_id: str) -> Item | None:
        with suppress(OSError, ValueError):
            return read_copy(self._kept_path(potato_id).read_bytes())
        return None

    def _kept_path(self, potato_id: str) -> Path:
        return self._project / SHOWN_FOLDER / file_name(potato_id)
