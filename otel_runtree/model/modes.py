"""Failure modes, format version 1: `.labels/modes.json` beside the items.

Renaming, merging and deleting a mode rewrite no label. They add a change to the file's history, and labels are read
through that history. So each is one replacement of one file, and also holds for labels that we cannot write to, such as
Potato's, or those of a judge in another folder.

    history   price -> made_up_price     made_up_price, made_up_date -> made_up_fact
    stored    price: no                  made_up_date: yes
    read as   made_up_fact: yes
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

MODES_FILE = Path(".labels", "modes.json")
YES, NO = "yes", "no"

_VERSION = 1


class ModesError(ValueError):
    """The file of modes cannot be used. The message names the file and the cause."""


class NoteId(Struct, frozen=True):
    store: str
    annotator: str
    item_id: str
    question: str
    turn_id: str | None = None
    turn_digest: str | None = None
    """A digest of the turn's words, by which the note is found once a late span has given its turn another id."""


class Grouped(Struct, frozen=True):
    note: NoteId
    by: str
    """The annotator who put the note into the mode."""


class Mode(Struct):
    name: str
    """The name of its question."""
    title: str
    """The name as it was typed."""
    definition: str
    notes: list[Grouped] = []


class Change(Struct, frozen=True):
    """A new mode has no sources, and a deleted one no target. A rename has one source, and a merge several."""

    time: str
    sources: tuple[str, ...]
    target: str | None


class Modes(Struct, kw_only=True):
    version: int = _VERSION
    modes: list[Mode] = []
    history: list[Change] = []

    def former_names(self, name: str) -> set[str]:
        """The other names under which the answers to this mode may be stored."""
        names, found = {name}, set[str]()
        for change in reversed(self.history):
            if change.target in names:
                names = (names - {change.target}).union(change.sources)
                found.update(change.sources)
        return found - {name}

    def ids(self) -> dict[str, str]:
        """An id for each mode, by its name. A rename keeps the id, and a merge gives a new one even to a kept name."""
        ids: dict[str, str] = {}
        for change in self.history:
            former = [ids.pop(name, name) for name in change.sources]
            if change.target:
                ids[change.target] = former[0] if len(former) == 1 else f"{change.target} {change.time}"
        return {mode.name: ids.get(mode.name, mode.name) for mode in self.modes}


class _Versioned(Struct):
    version: int


def read_modes(folder: Path) -> Modes:
    path = folder / MODES_FILE
    try:
        content = path.read_bytes()
        if (version := msgspec.json.decode(content, type=_Versioned).version) > _VERSION:
            raise ValueError(f"it has version {version}, and this release reads {_VERSION}; upgrade otel-runtree")
        return msgspec.json.decode(content, type=Modes)
    except (FileNotFoundError, NotADirectoryError):
        return Modes()
    except OSError as error:
        raise ModesError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise ModesError(f"cannot use {path}: {error}") from None


class Given(NamedTuple):
    """An answer on a whole run, under one of a mode's names. Its value is None if it was taken back."""

    name: str
    value: object
    time: str
    """This is empty for Potato's answers, which have no time."""


def present_answers(history: Sequence[Change], given: Iterable[Given]) -> dict[str, Given]:
    """One annotator's answers on one run as they are now, by their stored names. Some may no longer count."""
    answers = {answer.name: answer for answer in given}
    for position, change in enumerate(history):
        found = {name: answers[name] for name in change.sources if name in answers}
        parts = [answers.pop(name) for name in found if _is_about_source(name, found, history[position:])]
        if change.target and parts and (result := _merged(parts, change)):
            answers[change.target] = max(answers.get(change.target, result), result, key=_time)
    return {answer.name: answer._replace(name=name) for name, answer in answers.items()}


def _is_about_source(name: str, found: dict[str, Given], changes: Sequence[Change]) -> bool:
    """A name can come into use again, as when a merge keeps it. Answers from then on are about the later mode."""
    reuse = next((change for change in changes if change.target == name), None)
    if reuse is None:
        return True
    # Without a time, only an answer to another part of a merge shows that this one is from before it.
    return found[name].time < reuse.time if found[name].time else len(found) > 1


def _merged(parts: Sequence[Given], change: Change) -> Given | None:
    """The answer that stands for all the sources. The oldest no does, since that is the first to become stale."""
    if len(change.sources) == 1:
        return parts[0]
    if yes := [part for part in parts if part.value == YES]:
        return max(yes, key=_time)
    if [part.value for part in parts] != [NO] * len(change.sources):
        return None
    # It gets the merge's time, so that a folder with this history does not take its imported row for a lone part.
    oldest = min(parts, key=_time)
    return oldest._replace(time=oldest.time and max(oldest.time, change.time))


def _time(answer: Given) -> str:
    return answer.time
