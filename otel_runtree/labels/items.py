"""Finds the items that labels are about in a folder, without building the others or holding more than a few at once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from otel_runtree.drivers.file_changes import file_versions
from otel_runtree.drivers.offline.building import By
from otel_runtree.drivers.offline.convert import convert, finished_traces
from otel_runtree.drivers.offline.inputs import Input, is_input
from otel_runtree.drivers.offline.report import Report
from otel_runtree.labels.joining import Related, joined_to_related, sessions_named
from otel_runtree.labels.rows import LabelSet, by_item
from otel_runtree.labels.subjects import SUBJECTS_KEPT, Subjects
from otel_runtree.model.erasure import trace_id_in
from otel_runtree.model.item import OWN_START, Item
from otel_runtree.model.questions import Question
from otel_runtree.model.settings import resolve
from otel_runtree.pipeline.build import ItemBuilder, ItemSettings
from otel_runtree.sinks.folder import file_name
from otel_runtree.tree.session_versions import possible_sessions


class _RunHeader(Struct, gc=False):
    trace_id: str | None = None


class _Header(Struct, gc=False):
    """The few keys of a stored item that say whether a label concerns it. The decoder skips the rest."""

    id: str
    revision: int
    run_tree: list[_RunHeader]
    session_id: str | None = None


_decode_header = msgspec.json.Decoder(_Header).decode


class _Location(NamedTuple):
    """Where an item is: at an offset in a file or, if it was converted from another format, in `line`."""

    revision: int
    path: str = ""
    offset: int = 0
    line: bytes = b""


class FolderItems:
    """The items that some ids stand for. The folder is searched only for those that have no file of their name."""

    def __init__(self, folder: Path, wanted: Collection[str], on_error: Callable[[object], object]) -> None:
        self._builder = ItemBuilder(resolve(ItemSettings, {"sample_rate": 1, "predicate": lambda item: True}))
        self._locations: dict[str, _Location] = {}
        self._members: defaultdict[str, set[str]] = defaultdict(set)
        self._holders: defaultdict[str, set[str]] = defaultdict(set)
        self._subjects = lru_cache(SUBJECTS_KEPT)(self._load)
        self._look_for(wanted)
        for path in (str(folder / file_name(item_id)) for item_id in wanted):
            self._read_headers(path)
        if missing := [item_id for item_id in wanted if item_id not in self._locations]:
            self._search(folder, missing, on_error)

    def related(self, item_id: str) -> Related:
        if own := self._subjects(item_id):
            return Related(own)
        member_ids = [key for session_id in possible_sessions(item_id) for key in self._members.get(session_id, ())]
        holder_ids = self._holders.get(trace_id_in(item_id) or "", ())
        members = [subjects.item for key in sorted(member_ids) if (subjects := self._subjects(key))]
        return Related(None, members, [subjects for key in sorted(holder_ids) if (subjects := self._subjects(key))])

    def subjects(self, item_id: str) -> Subjects | None:
        """The item with this id, or the session with this id, joined from its traces."""
        own, members, _ = self.related(item_id)
        return own or next((session.subjects for session in sessions_named(item_id, members)), None)

    def _look_for(self, item_ids: Collection[str]) -> None:
        self._wanted = set(item_ids)
        self._sessions = {session_id for item_id in item_ids for session_id in possible_sessions(item_id)}
        self._traces = set(filter(None, map(trace_id_in, item_ids)))

    def _search(self, folder: Path, missing: list[str], on_error: Callable[[object], object]) -> None:
        """The folder may hold other files, so read errors are reported only if an item stays missing."""
        self._look_for(missing)
        paths = [Path(path) for path in sorted(file_versions([str(folder)])) if not self._read_headers(path)]
        inputs = [Input(path, is_named=False) for path in paths if is_input(path)]
        problems: dict[str, object] = {}

        def convert_wanted(by: By, is_wanted: Callable[[Item], bool]) -> None:
            report = Report(lambda problem: problems.setdefault(str(problem), problem), has_items=True)
            for item in (finished.item for finished in finished_traces(inputs, by, self._builder, report)):
                if is_wanted(item):
                    self._keep(item.id, _Location(item.revision, line=item.to_json()))

        if inputs and not self._wanted <= self._locations.keys():
            convert_wanted("trace", self._note)
            # The viewer builds a session from its spans where it has them all, which may differ from joining items.
            if built := {
                name for name, keys in self._members.items() if all(self._locations[key].line for key in keys)
            }:
                convert_wanted("session", lambda item: item.session_id in built and item.id in self._wanted)
        if not all(any(self.related(item_id)) for item_id in missing):
            for problem in problems.values():
                on_error(problem)

    def _read_headers(self, path: str) -> bool:
        """Note the wanted items in a file that has one on each line. Returns False for any other file."""
        with suppress(OSError, ValueError, RecursionError), open(path, "rb") as file:  # noqa: PTH123 (it is faster)
            if not file.peek(len(OWN_START)).startswith(OWN_START):
                return False
            offset = 0
            for line in file:
                if not line.isspace() and self._note(header := _decode_header(line)):
                    self._keep(header.id, _Location(header.revision, path, offset))
                offset += len(line)
            return True
        return False

    def _note(self, item: Item | _Header) -> bool:
        """Record how the item relates to the wanted ids. Returns False if it does not."""
        traces = self._traces.intersection([run.trace_id for run in item.run_tree])
        for trace_id in traces:
            self._holders[trace_id].add(item.id)
        if is_member := item.session_id in self._sessions:
            self._members[item.session_id or ""].add(item.id)
        return is_member or bool(traces) or item.id in self._wanted

    def _keep(self, item_id: str, location: _Location) -> None:
        if location.revision >= self._locations.get(item_id, location).revision:
            self._locations[item_id] = location

    def _load(self, item_id: str) -> Subjects | None:
        if (location := self._locations.get(item_id)) is None:
            return None
        if location.line:
            return Subjects(Item.from_json(location.line))
        with suppress(OSError, ValueError), Path(location.path).open("rb") as file:
            file.seek(location.offset)
            self._builder.adopt(item := Item.from_json(file.readline()))
            return Subjects(item) if item.id == item_id else None
        return None


def joined_label_sets(
    folder: Path, label_sets: Iterable[LabelSet], questions: Sequence[Question], on_error: Callable[[object], object]
) -> Iterator[LabelSet]:
    """The labels with the columns that their items give them now."""
    grouped = by_item(label_sets)
    items = FolderItems(folder, grouped, on_error)
    for item_id, group in grouped.items():
        yield from joined_to_related(group, items.related(item_id), questions)


def stored_items(paths: Iterable[Path | str], by: By, on_error: Callable[[object], object]) -> Iterable[Item]:
    """Every item in the files. They were sampled when they were written, so sampling settings do not apply again."""
    return convert(*paths, by=by, on_error=on_error, sample_rate=1, predicate=lambda item: True)
