"""Edits a folder's failure modes: making, renaming, merging and deleting them, and putting notes into them.

Each edit reads the file and replaces it under a lock, so that two tabs or two viewers never undo each other's work.
"""

from __future__ import annotations

import re
import time
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

import msgspec
from filelock import FileLock
from msgspec.structs import replace

from otel_runtree.labels.current import FolderLabels
from otel_runtree.labels.store import FROM_GROUPING, Answer, LabelStore, Save, new_save, store_time
from otel_runtree.labels.subjects import Subjects
from otel_runtree.model.modes import MODES_FILE, YES, Change, Grouped, Mode, Modes, NoteId, read_modes
from otel_runtree.model.questions import DEFAULT_QUESTIONS, Question, with_note
from otel_runtree.storage.files import make_folder_beside_items, replacing

# A title is the label of a question in the viewer's bar, and a definition is a sentence.
_MAX_TITLE, _MAX_DEFINITION = 60, 500
# A question's name has at most 64 characters, and this leaves room for a number.
_MAX_STEM = 56
_LOCK_SECONDS = 30
# The times of saves and changes are in milliseconds.
_CLOCK_STEP_SECONDS = 0.001


class ModeEditor:
    """Its methods raise ValueError, with a message for the annotator, and OSError if the disk fails."""

    def __init__(
        self, folder: Path, store: LabelStore, questions: Sequence[Question], read_with: Sequence[Path] = ()
    ) -> None:
        """No mode may take the name of a question, or of a label in the folder or in the folders `read_with` it."""
        self._folder, self._store = folder, store
        self._labels = FolderLabels([folder, *read_with])
        self._lock = FileLock((folder / MODES_FILE).with_suffix(".lock"), timeout=_LOCK_SECONDS)
        self._reserved = {question.name for question in (*with_note(questions), *DEFAULT_QUESTIONS)}

    def create(self, title: str, definition: str) -> str:
        """Returns the name of the mode's question, as `edit` and `merge` do."""
        return self._replace([], title, definition)

    def edit(self, name: str, title: str, definition: str, was: tuple[str, str] | None = None) -> str:
        """`was` is the title and the definition that the annotator had before them."""
        return self._replace([name], title, definition, was)

    def merge(self, names: Sequence[str], title: str, definition: str) -> str:
        if len(set(names)) < 2:
            raise ValueError("A merge takes at least two modes.")
        return self._replace(list(dict.fromkeys(names)), title, definition)

    def delete(self, name: str) -> None:
        with self._editing() as file:
            file.modes.remove(_named(file, name))
            _record(file, [name], None)

    def group(self, name: str, annotator: str, notes: Iterable[NoteId], runs: Iterable[Subjects]) -> None:
        """Put the notes into the mode, and answer yes on `runs`, which the annotator must have seen as they are."""
        with self._editing() as file:
            mode = _named(file, name)
            mode.notes = list(dict.fromkeys([*mode.notes, *(Grouped(note, annotator) for note in notes)]))
            answer = Answer(name, YES, comment=FROM_GROUPING)
            lacking = [run for run in runs if not self._says_yes(annotator, run, name)]
            # The labels go first, so that after a kill the notes are still listed as ungrouped, and are grouped again.
            self._store.append([new_save("viewer", annotator, run.item.id, run, [answer]) for run in lacking])

    def ungroup(self, notes: Collection[NoteId], name: str | None = None) -> None:
        """Take the notes out of the mode, or out of all. With a run's last note, its earlier answer comes back."""
        with self._editing() as file:
            for mode in file.modes if name is None else [_named(file, name)]:
                before = {(entry.by, entry.note.item_id) for entry in mode.notes}
                mode.notes = [entry for entry in mode.notes if entry.note not in notes]
                left = sorted(before - {(entry.by, entry.note.item_id) for entry in mode.notes})
                if saves := [save for by, item_id in left if (save := self._restoring(by, item_id, mode.name))]:
                    self._store.append(saves)

    def drop_notes(self, notes: Collection[NoteId]) -> None:
        """Take out of every mode the notes that have been erased, together with all else on their runs."""
        with self._editing() as file:
            for mode in file.modes:
                mode.notes = [entry for entry in mode.notes if entry.note not in notes]

    def rename_items(self, new_id: Callable[[str], str]) -> None:
        """Make the modes' notes follow the runs whose ids have changed."""
        with self._editing() as file:
            for mode in file.modes:
                notes = (
                    replace(entry, note=replace(entry.note, item_id=new_id(entry.note.item_id))) for entry in mode.notes
                )
                mode.notes = list(dict.fromkeys(notes))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep every other thread and process from editing the modes."""
        make_folder_beside_items((self._folder / MODES_FILE).parent)
        with self._lock:
            yield

    def _restoring(self, annotator: str, item_id: str, name: str) -> Save | None:
        """The save that takes back a yes from grouping, or None if the annotator has answered on the run since."""
        stored = self._store.state("viewer", annotator, item_id).by_question.get((name, None))
        if not stored or stored.answer.comment != FROM_GROUPING:
            return None
        earlier = self._store.answer_without_grouping(annotator, item_id, name)
        save = new_save("viewer", annotator, item_id, None, [earlier.answer if earlier else Answer(name, None)])
        # The answer keeps the conversation that it was given on, so that a stale one stays stale.
        save.seen = earlier.seen if earlier else None
        return save

    def _says_yes(self, annotator: str, run: Subjects, name: str) -> bool:
        stored = self._store.state("viewer", annotator, run.item.id).by_question.get((name, None))
        return bool(stored and stored.answer.value == YES and run.changes_since(stored.seen or ()).is_same)

    def _replace(self, names: list[str], title: str, definition: str, was: tuple[str, str] | None = None) -> str:
        """Put one mode in the place of those with these names."""
        title, definition = _checked(title, "name", _MAX_TITLE), _checked(definition, "definition", _MAX_DEFINITION)
        with self._editing() as file:
            parts = [_named(file, name) for name in names]
            if was and was != (parts[0].title, parts[0].definition):
                raise ValueError("This mode has been edited in another tab. Open it again to see how.")
            others = [mode for mode in file.modes if mode not in parts]
            if any(mode.title.casefold() == title.casefold() for mode in others):
                raise ValueError(f"There is already a mode called {title}.")
            taken = self._taken_names(file, names)
            name = next((part.name for part in parts if part.title == title), None) or question_name(title, taken)
            notes = list(dict.fromkeys(entry for part in parts for entry in part.notes))
            others.insert(min(map(file.modes.index, parts), default=len(others)), Mode(name, title, definition, notes))
            file.modes = others
            if names != [name]:
                _record(file, names, name)
        return name

    def _taken_names(self, file: Modes, replaced: Sequence[str]) -> set[str]:
        """The names under which a mode would take over other labels than those of the `replaced` modes."""
        stored = {label.scheme for found in self._labels.label_sets() for label in found.labels}
        # Labels in a folder that we do not read may be under any name that a mode has ever had.
        former = {name for change in file.history for name in change.sources}
        own = set(replaced).union(*map(file.former_names, replaced))
        of_others = ({mode.name, *file.former_names(mode.name)} for mode in file.modes if mode.name not in replaced)
        return self._reserved.union((stored | former) - own, *of_others)

    @contextmanager
    def _editing(self) -> Iterator[Modes]:
        with self.locked():
            yield (file := read_modes(self._folder))
            with replacing(self._folder / MODES_FILE, syncs=True) as written:
                written.write(msgspec.json.format(msgspec.json.encode(file)) + b"\n")


def question_name(title: str, taken: Collection[str] = ()) -> str:
    """`Made-up price` gives `made_up_price`, and a title with no Latin letters gives `mode`, `mode_2` and so on."""
    letters = unicodedata.normalize("NFKD", title.casefold())
    unaccented = "".join(letter for letter in letters if not unicodedata.combining(letter))
    words = re.findall("[a-z0-9]+", unaccented)
    stem = "_".join(words if words and words[0][0].isalpha() else ["mode", *words])[:_MAX_STEM].rstrip("_")
    return next(name for number in count(1) if (name := f"{stem}_{number}" if number > 1 else stem) not in taken)


def _named(file: Modes, name: str) -> Mode:
    for mode in file.modes:
        if mode.name == name:
            return mode
    raise ValueError(f"The mode {name} has been renamed, merged or deleted meanwhile.")


def _checked(text: str, what: str, most: int) -> str:
    text = " ".join(text.split())
    if not 0 < len(text) <= most:
        raise ValueError(f"A mode needs a {what} of at most {most} characters.")
    return text


def _record(file: Modes, sources: Sequence[str], target: str | None) -> None:
    # An answer that was given before the change must have an earlier time, by which it is told from later ones.
    time.sleep(_CLOCK_STEP_SECONDS)
    file.history.append(Change(store_time(datetime.now(UTC)), tuple(sources), target))
