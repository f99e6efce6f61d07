"""Brings the index up to date with the files, by reading only those that changed.

A file of our own items is read alone, and one that has grown is read from where the last reading ended. Files of any
other format are converted together whenever one of them changes, since each may hold part of any trace.

An index by session notes where the stored items are, and then joins the sessions that have changed. But if it also has
traces in another format, those may belong to any session, so all its files are converted together.
"""

from __future__ import annotations

import json
import os
import sqlite3
import threading
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from otel_runtree.analysis import removing, sessions, words
from otel_runtree.analysis.database import ITEM_TABLES, has_stored_items, insert, set_state, state
from otel_runtree.analysis.item_files import ItemLines, NotItemLines, item_of_line
from otel_runtree.analysis.rows import FileRow, ItemLocation, Rows, signal_row
from otel_runtree.drivers.file_changes import FileVersions
from otel_runtree.drivers.offline.building import By
from otel_runtree.drivers.offline.inputs import Input, is_input
from otel_runtree.drivers.offline.report import Report
from otel_runtree.drivers.offline.store import RecordStore
from otel_runtree.model.finished import Feedback, FinishedTrace
from otel_runtree.model.item import Item
from otel_runtree.model.span import Unreadable
from otel_runtree.pipeline.build import ItemBuilder
from otel_runtree.pipeline.signals.usual import unusual
from otel_runtree.storage.late_scores import LateScores

# One transaction holds at most this many items or bytes, because readers wait for it and its rows are kept in memory.
_BATCH_ITEMS, _BATCH_BYTES = 1024, 16 * 2**20
# Forking pays off from about a second's work. A task's rows are kept in memory, so it gets few files and small ones.
_MIN_FILES_TO_FORK, _FILES_PER_TASK, _MAX_BYTES_IN_WORKER = 2000, 512, 2**18


class Source(NamedTuple):
    """What is indexed, and how it is read."""

    paths: Sequence[str]
    builder: ItemBuilder
    by: By
    follow_links: bool = False


class _Version(NamedTuple):
    """A value of `FileVersions`, with its fields named. It has the same hash as the plain tuple."""

    inode: int
    size: int
    written_ns: int
    status_changed_ns: int
    scored_ns: int


def _rows_of_single_items(builder: ItemBuilder, files: list[tuple[int, str, _Version]]) -> Rows:
    """A worker's task. Each of `files` is the number that its item will get, its path and its version."""
    rows = Rows()
    for number, path, version in files:
        name = os.fsencode(path)
        with suppress(OSError, RecursionError), Path(path).open("rb") as file:
            content = file.read(version.size + 1)
            is_one_line = len(content) == version.size and content.find(b"\n", 0, -1) < 0
            if is_one_line and (item := item_of_line(content)):
                if isinstance(builder.adopt(item), FinishedTrace):
                    rows.add(number, item, ItemLocation(name, 0, version.size, version.written_ns))
                rows.files.append(FileRow(name, hash(version), 0, version.size, zlib.crc32(content)))
    # The search index is worked out here, so that the worker does it and the texts need not be sent back.
    rows.word_blocks()
    return rows


def _has_traces(source: Input) -> bool:
    """False for a file that only lies among the runs, such as a table of labels, or that is wholly unreadable."""
    from otel_runtree.drivers.offline.file_loader import FileLoader

    with closing(RecordStore()) as store:
        # The conversion that follows reports the file's problems.
        FileLoader(store, Report(lambda problem: None)).load([source])
        return store.record_count > 0


class Update:
    """One update. After each transaction the index is right about every file that it lists, so it may be cut short."""

    def __init__(
        self,
        connection: sqlite3.Connection,
        lock: AbstractContextManager[object],
        source: Source,
        progress: Callable[[str, int, int | None], object],
    ) -> None:
        self._connection, self._lock, self._source, self._progress = connection, lock, source, progress
        self._rows, self._bytes = Rows(), 0
        self._outdated: list[int] = []
        self.gone_ids: set[str] = set()
        """The items and traces that no file has any more."""
        with lock:
            self._number: int = state(connection, "last_number", 0)

    def run(self, versions: FileVersions, digest: str, streams: Sequence[str]) -> None:
        """`digest` is that of `versions`. `streams` are the paths that can be read only once, or not at all."""
        with self._transaction():
            set_state(self._connection, scan=None)
            changed, known = self._changed_files(versions)
            numbers = self._numbers_by_path(known)
            must_convert = bool(streams) or any(row.read_to is None for row in known.values())
            must_convert |= any(state(self._connection, name) for name in ("must_convert", "converts_items"))
            set_state(self._connection, must_convert=must_convert)
        gone, total = [path for path in known if path not in versions], len(changed)
        for path in self._read_in_workers({path: version for path, version in changed.items() if path not in known}):
            del changed[path]
            self._progress("indexing", total - len(changed), total)
        for done, (path, version) in enumerate(changed.items(), total - len(changed)):
            self._progress("indexing", done, total)
            if not self._read_file(path, version, known.get(path), numbers.get(path, [])):
                must_convert = True
        # These go last, so that a reader does not miss an item whose file was only renamed.
        self._outdated += [number for path in gone for number in numbers.get(path, ())]
        with self._transaction():
            self._write()
            self._connection.executemany("DELETE FROM files WHERE path = ?", [[os.fsencode(path)] for path in gone])
            if gone:
                set_state(self._connection, must_compact=True)
        if self._source.by == "session":
            self._build_sessions(streams, must_convert)
        elif must_convert:
            self._convert(streams)
        with self._transaction():
            self._update_outlier_signals()
        with self._lock:
            removing.compact(self._connection)
        with self._transaction():
            set_state(self._connection, scan=digest, must_convert=False)

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._lock, self._connection:
            yield

    def _changed_files(self, versions: FileVersions) -> tuple[dict[str, _Version], dict[str, FileRow]]:
        """The files that are new or changed, in order, and the rows of those that are changed or gone."""
        query, unread, known = self._connection.execute, dict(versions), {}
        for name, version in query("SELECT path, version FROM files"):
            path = os.fsdecode(name)
            if path in unread and hash(unread[path]) == version:
                del unread[path]
            else:
                known[path] = FileRow(*query("SELECT * FROM files WHERE path = ?", [name]).fetchone())
        return {path: _Version(*unread[path]) for path in sorted(unread)}, known

    def _numbers_by_path(self, files: dict[str, FileRow]) -> dict[str, list[int]]:
        numbers = defaultdict(list)
        wanted = {row.path: path for path, row in files.items()}
        query = "SELECT path, number FROM copies UNION ALL SELECT path, number FROM members"
        for name, number in self._connection.execute(query) if wanted else ():
            if name in wanted:
                numbers[wanted[name]].append(number)
        return numbers

    def _read_in_workers(self, new: dict[str, _Version]) -> Iterator[str]:
        """Index the new files that hold a single item each, on several cores. Yields the paths that it has indexed."""
        # A process with threads, such as the viewer's, must not fork.
        if len(new) < _MIN_FILES_TO_FORK or threading.active_count() > 1 or self._source.by == "session":
            return
        from otel_runtree.drivers.offline.workers import map_in_workers

        small = [
            path for path, version in new.items() if version.size <= _MAX_BYTES_IN_WORKER and not version.scored_ns
        ]
        numbered = [(number, path, new[path]) for number, path in enumerate(small, self._number + 1)]
        tasks = (list(task) for _, task in groupby(numbered, lambda file: file[0] // _FILES_PER_TASK))
        for task, rows in map_in_workers(partial(_rows_of_single_items, self._source.builder), tasks):
            self._rows, self._number = rows, task[-1][0]
            self._commit()
            yield from (os.fsdecode(file.path) for file in rows.files)

    def _read_file(self, path: str, version: _Version, known: FileRow | None, old_numbers: list[int]) -> bool:
        """Index a file of items. For a file of another format, record that it needs converting and return False."""
        name, first = os.fsencode(path), self._number + 1
        try:
            with Path(path).open("rb") as file:
                lines = ItemLines(file)
                # A late score may belong to any of the file's items, so after one the known part is read again.
                if known and known.read_to and known.scored_ns == version.scored_ns:
                    lines = ItemLines(file, known.read_to, known.checksum)
                if not (lines.read_to and lines.skip_known_part()):
                    self._outdated += old_numbers
                for item, offset, size in lines:
                    if self._is_full():
                        # The file is listed as unread, so that its rows are replaced if this update is cut short.
                        self._rows.files.append(FileRow(name, version=None))
                        self._commit()
                    if self._source.by == "session":
                        self._number += 1
                        self._rows.members.append(sessions.Member.of(item, self._number, name, offset))
                        continue
                    if version.scored_ns:
                        LateScores([Path(path).parent]).join(item)
                    if isinstance(self._source.builder.adopt(item), FinishedTrace):
                        # A late score makes this copy newer than one that `select` wrote elsewhere before it.
                        self._add(item, ItemLocation(name, offset, size, max(version.written_ns, version.scored_ns)))
        except (NotItemLines, OSError, RecursionError):
            self._outdated += [*old_numbers, *range(first, self._number + 1)]
            self._rows.files.append(FileRow(name, hash(version), read_to=None))
            return False
        problem = "its last line is not a whole item" if lines.has_partial_line else None
        self._rows.files.append(FileRow(name, hash(version), version.scored_ns, lines.read_to, lines.checksum, problem))
        return True

    def _build_sessions(self, streams: Sequence[str], must_convert: bool) -> None:
        with self._lock:
            has_items = has_stored_items(self._connection)
        converts_items = must_convert and bool(not has_items or streams or any(map(_has_traces, self._inputs())))
        if converts_items:
            with self._transaction():
                set_state(self._connection, converts_items=True)
            self._convert(streams, with_items=True)
            return
        self._join_stale_sessions()
        if must_convert:
            self._convert(streams)
        with self._transaction():
            set_state(self._connection, converts_items=False)

    def _join_stale_sessions(self) -> None:
        with self._lock:
            query = self._connection.execute
            stale = [session for [session] in query("SELECT session FROM stale_sessions")]
            outdated = [number for [number] in query(sessions.STALE_NUMBERS)]
        for done, session in enumerate(stale):
            self._progress("indexing", done, len(stale))
            if self._is_full():
                self._commit()
            with self._lock:
                members = sessions.members_of(self._connection, session)
            for outcome in sessions.joined_items(members, self._source.builder):
                if isinstance(outcome, Unreadable):
                    self._number += 1
                    self._rows.joined.append((self._number, session, str(outcome)))
                else:
                    # The first member's offset keeps sessions that began at the same time in the order of their file.
                    self._add(outcome, ItemLocation(None, members[0][0].offset, 0, 0))
                    self._bytes += sum(len(turn.text) for turn in outcome.conversation)
                    self._rows.joined.append((self._number, session, None))
        self._outdated += outdated
        with self._transaction():
            self._write()
            query("DELETE FROM stale_sessions")

    def _inputs(self, *, with_items: bool = False) -> list[Input]:
        """The files that need converting."""
        with self._lock:
            names = self._connection.execute("SELECT path FROM files WHERE read_to IS NULL OR ?", [with_items])
            files = [os.fsdecode(name) for [name] in names]
        named = set(self._source.paths)
        return [Input(Path(path), path in named) for path in files if path in named or is_input(Path(path))]

    def _convert(self, streams: Sequence[str], *, with_items: bool = False) -> None:
        # Imported here because a folder of items needs none of the file readers, which are slow to load.
        from otel_runtree.drivers.offline.convert import finished_traces

        with self._lock:
            query = self._connection.execute
            replaced = query("SELECT number FROM converted UNION ALL SELECT number FROM joined WHERE ?", [with_items])
            outdated = [number for [number] in replaced]
            has_items = has_stored_items(self._connection)
        inputs = self._inputs(with_items=with_items)
        problems: list[str] = []
        report = Report(lambda problem: problems.append(str(problem)), progress=self._progress, has_items=has_items)
        unmatched_scores: list[Feedback] = []
        report.feedback = unmatched_scores.extend
        _, builder, by, follow_links = self._source
        for finished in finished_traces([*inputs, *streams], by, builder, report, follow_links=follow_links):
            if self._is_full():
                self._commit()
            self._add(finished.item, ItemLocation(None, self._number, 0, 0))
            self._rows.converted.append((self._number, text := finished.item.to_json()))
            self._bytes += len(text)
        self._outdated += outdated
        with self._transaction():
            self._write()
            scored_traces = json.dumps([score.trace_id for score in unmatched_scores])
            set_state(self._connection, problems=json.dumps(problems), traces_of_unmatched_scores=scored_traces)

    def _add(self, item: Item, location: ItemLocation) -> None:
        self._number += 1
        self._bytes += location.size
        self._rows.add(self._number, item, location)

    def _is_full(self) -> bool:
        return len(self._rows.copies) + len(self._rows.members) >= _BATCH_ITEMS or self._bytes >= _BATCH_BYTES

    def _commit(self) -> None:
        with self._transaction():
            self._write()

    def _write(self) -> None:
        rows, query = self._rows, self._connection.execute
        for table in (*ITEM_TABLES, "files"):
            insert(self._connection, table, getattr(rows, table))
        words.add(self._connection, rows.word_blocks())
        if any(file.read_to is None for file in rows.files):
            set_state(self._connection, must_convert=True)
        if self._outdated:
            self.gone_ids |= removing.remove_copies(self._connection, self._outdated)
        doubled_ids = query(
            "SELECT id FROM copies AS new WHERE number > ? "
            "AND EXISTS (SELECT 1 FROM copies WHERE id = new.id AND number != new.number)",
            [rows.copies[0][0] - 1 if rows.copies else self._number],
        )
        removing.mark_superseded(self._connection, (item_id for [item_id] in doubled_ids))
        set_state(self._connection, last_number=self._number, version=state(self._connection, "version", 0) + 1)
        self._rows, self._bytes, self._outdated = Rows(), 0, []

    def _update_outlier_signals(self) -> None:
        """Work out `long_run` and `high_cost` afresh, since every new run changes what is usual for its agent."""
        query = self._connection.execute
        query("DELETE FROM signals WHERE name IN ('long_run', 'high_cost')")
        lengths, costs = defaultdict(list), defaultdict(list)
        for number, agent, turns, cost in query("SELECT number, agent, turns, cost FROM items"):
            lengths[agent].append((turns, number))
            if cost is not None:
                costs[agent].append((cost, number))
        found = [pair for agent, runs in lengths.items() for pair in unusual("long_run", agent, runs)]
        found += [pair for agent, runs in costs.items() for pair in unusual("high_cost", agent, runs)]
        insert(self._connection, "signals", [signal_row(number, signal) for number, signal in found])
        set_state(self._connection, version=state(self._connection, "version", 0) + 1)
