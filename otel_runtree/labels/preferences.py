"""People's choices between two runs of one case, format version 1: `.labels/preferences.log`, a line for each choice.

A line names neither the case nor the sides, only the two runs, each by its ids and the digests of its turns. So it is
found whichever run is on which side, and also when both have the same id. It holds no text of either conversation.
An annotator's last line on two runs counts.
"""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, TypeAlias

from msgspec import Meta, Struct

from otel_runtree.labels.log import Log
from otel_runtree.labels.store import STORE_FOLDER
from otel_runtree.model.item import Item
from otel_runtree.model.seen import Seen, changes_since, seen_in
from otel_runtree.model.span import Unreadable

Better: TypeAlias = Literal["first", "second", "equal"]
Run: TypeAlias = Sequence[Item]
"""One playing of a case. It has several items if it is a chat whose messages are traces."""

_VERSION = 1
_SWAPPED: dict[Better | None, Better | None] = {"first": "second", "second": "first", "equal": "equal", None: None}
_Ids: TypeAlias = tuple[str, ...]


class SeenItem(Struct, frozen=True):
    id: str
    seen: Seen


class Choice(Struct, kw_only=True):
    """One line of the store."""

    version: int
    time: Annotated[datetime, Meta(tz=True)]
    annotator: str
    first: tuple[SeenItem, ...]
    second: tuple[SeenItem, ...]
    better: Better | None
    """None takes the annotator's choice back."""


class Choices(NamedTuple):
    """What people now say of two runs."""

    by_annotator: dict[str, Better]
    stale: int
    """How many more annotators chose between runs with these ids, but not with these words."""

    def majority(self) -> Better | None:
        """The answer that most gave. A tie is `equal`. None if nobody has chosen."""
        match Counter(self.by_annotator.values()).most_common(2):
            case []:
                return None
            case [(_, most), (_, next_most)] if most == next_most:
                return "equal"
            case ranked:
                return ranked[0][0]


def preference_log(folder: Path, on_error: Callable[[Unreadable], object] = lambda problem: None) -> Log[Choice]:
    path = folder / STORE_FOLDER / "preferences.log"
    return Log(path, Choice, _VERSION, "choices", on_error, lambda choice: _ids(choice.first + choice.second))


class PreferenceStore:
    """The choices in some folders. New ones go to the last folder. Safe for threads and processes."""

    def __init__(self, folders: Iterable[Path], on_error: Callable[[Unreadable], object]) -> None:
        logs = [preference_log(folder.resolve(), on_error) for folder in folders]
        self._logs = {log.path: log for log in logs}
        self._written = logs[-1] if logs else None
        self._lines: dict[Path, dict[_Ids, dict[_Ids, list[Choice]]]] = {path: {} for path in self._logs}
        """In each file, by the ids of either run and then by those of the other."""
        self._lock = threading.Lock()
        self.refresh()

    def refresh(self) -> None:
        """Take in what others have stored since."""
        with self._lock:
            for path, log in self._logs.items():
                lines = self._lines[path]
                for choice in log.new_lines(on_restart=lines.clear):
                    first, second = _ids(choice.first), _ids(choice.second)
                    for ids, other_ids in {(first, second), (second, first)}:
                        lines.setdefault(ids, {}).setdefault(other_ids, []).append(choice)

    @property
    def is_empty(self) -> bool:
        return not any(self._lines.values())

    def compared_with(self, ids: Sequence[str]) -> list[_Ids]:
        """The ids of the runs that a run has been set against. Only on those can `choices` find anything."""
        with self._lock:
            return sorted({other for lines in self._lines.values() for other in lines.get(tuple(ids), ())})

    def choices(self, first: Run, second: Run) -> Choices:
        lines = self._lines_on(first, second)
        present: dict[str, Better | None] = {}
        on_other_words: dict[str, Better | None] = {}
        now = (_seen(first), _seen(second)) if lines else ((), ())
        for line in lines:
            as_stored = _likeness(line.first + line.second, [*first, *second], now[0] + now[1])
            swapped = _likeness(line.second + line.first, [*first, *second], now[0] + now[1])
            if as_stored == swapped:
                on_other_words[line.annotator] = line.better
            else:
                present[line.annotator] = line.better if as_stored > swapped else _SWAPPED[line.better]
        stale = sum(bool(better) and annotator not in present for annotator, better in on_other_words.items())
        return Choices({annotator: better for annotator, better in present.items() if better}, stale)

    def choose(self, annotator: str, first: Run, second: Run, better: Better | None) -> None:
        if not self._written:
            raise ValueError("Choices are stored beside the runs, and these are in no folder.")
        seen = {"first": _seen(first), "second": _seen(second)}
        if _words(seen["first"]) == _words(seen["second"]):
            raise ValueError("These runs have the same ids and the same words, so a choice could not tell them apart.")
        self.refresh()
        # Lines in two folders are ordered by their times, so a new one must be the latest even if a clock was ahead.
        earlier = [line.time for line in self._lines_on(first, second) if line.annotator == annotator]
        time = max([datetime.now(UTC), *(time + timedelta.resolution for time in earlier)])
        self._written.append([Choice(version=_VERSION, time=time, annotator=annotator, better=better, **seen)])
        self.refresh()

    def _lines_on(self, first: Run, second: Run) -> list[Choice]:
        with self._lock:
            in_files = [lines.get(_ids(first), {}).get(_ids(second), ()) for lines in self._lines.values()]
            lines = [line for in_file in in_files for line in in_file]
        return sorted(lines, key=lambda line: line.time)


def _ids(run: Sequence[Item | SeenItem]) -> _Ids:
    return tuple(item.id for item in run)


def _seen(run: Run) -> tuple[SeenItem, ...]:
    return tuple(SeenItem(item.id, seen_in(item)) for item in run)


def _words(run: Sequence[SeenItem]) -> list[tuple[str, list[str]]]:
    return [(item.id, [turn.digest for turn in item.seen]) for item in run]


def _likeness(then: Sequence[SeenItem], items: Sequence[Item], now: Sequence[SeenItem]) -> int:
    """2 if the items say what was seen, 1 if they do but for other masks, and otherwise 0.

    Two runs with one id may differ only in a masked text. The exact match then tells which was which.
    """
    if _ids(then) != _ids(now):
        return 0
    if _words(then) == _words(now):
        return 2
    return all(changes_since(old.seen, item, new.seen).is_same for old, item, new in zip(then, items, now, strict=True))
