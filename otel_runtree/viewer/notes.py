"""The page of notes and failure modes: what it lists, and the edits that it sends."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from otel_runtree.analysis.index import Index
from otel_runtree.analysis.placing import placed_labels
from otel_runtree.labels.current import current_label_sets
from otel_runtree.labels.grouping import ModeEditor
from otel_runtree.labels.rows import JUDGES_STORE, Label, LabelSet
from otel_runtree.labels.subjects import Subjects
from otel_runtree.model.jsontext import mend_surrogates
from otel_runtree.model.modes import YES, Mode, NoteId, read_modes
from otel_runtree.model.questions import Question, with_note
from otel_runtree.model.seen import Seen

# The page shows one line of a note's task and of its turn.
_PREVIEW_CHARACTERS = 200


class _Edit(Struct, tag_field="action", tag=str.lower, forbid_unknown_fields=True):
    annotator: str


class Create(_Edit):
    title: str
    definition: str
    notes: list[NoteId] = []


class Edit(_Edit):
    name: str
    title: str
    definition: str
    was: tuple[str, str]


class Merge(_Edit):
    names: list[str]
    title: str
    definition: str


class Delete(_Edit):
    name: str


class Group(_Edit):
    name: str
    notes: list[NoteId]


class Ungroup(_Edit):
    name: str
    notes: list[NoteId]


ModeEdit: TypeAlias = Create | Edit | Merge | Delete | Group | Ungroup


class _ListedNote(Struct):
    id: NoteId
    text: str
    is_judge: bool
    stale: bool
    run: str
    """The id of the listed run that the note is on. It may have been given on that run's session or trace."""
    task: str
    turn: int | None
    """The turn's number on the screen."""
    turn_text: str
    modes: list[str]


class _ListedMode(Struct):
    name: str
    title: str
    definition: str
    runs: int
    """How many runs have a yes from a person. `answered` is how many have a yes or a no."""
    answered: int


class NotesPage(Struct):
    notes: list[_ListedNote]
    modes: list[_ListedMode]


class _Note(NamedTuple):
    label: Label
    run: str
    seen: Seen | None
    """The conversation that its writer saw, if its store knows."""


class Notes:
    def __init__(self, index: Index, folder: Path, editor: ModeEditor, questions: Sequence[Question]) -> None:
        self._index, self._folder, self._editor = index, folder, editor
        self._names = {question.name for question in with_note(questions) if question.type == "text"}

    def page(self) -> NotesPage:
        modes, label_sets = read_modes(self._folder).modes, current_label_sets(self._folder)
        notes = self._notes(label_sets)
        in_modes: defaultdict[NoteId | None, list[str]] = defaultdict(list)
        for mode in modes:
            for note_id in {_present_id(entry.note, notes) for entry in mode.notes}:
                in_modes[note_id].append(mode.name)
        listed = [_listed(note_id, note, in_modes[note_id]) for note_id, note in notes.items()]
        return NotesPage(listed, list(self._counted(modes, label_sets)))

    def apply(self, edit: ModeEdit) -> int:
        """Returns how many runs got no yes from their grouped notes, because they have changed since."""
        match edit:
            case Create():
                return self._group(self._editor.create(edit.title, edit.definition), edit.annotator, edit.notes)
            case Group():
                return self._group(edit.name, edit.annotator, edit.notes)
            case Ungroup():
                notes, modes = self._notes(current_label_sets(self._folder)), read_modes(self._folder).modes
                stored = {entry.note for mode in modes for entry in mode.notes}
                wanted = {_present_id(note_id, notes) for note_id in edit.notes} - {None}
                self._editor.ungroup(edit.name, {key for key in stored if _present_id(key, notes) in wanted})
            case Edit():
                self._editor.edit(edit.name, edit.title, edit.definition, edit.was)
            case Merge():
                self._editor.merge(edit.names, edit.title, edit.definition)
            case Delete():
                self._editor.delete(edit.name)
        return 0

    def _group(self, name: str, annotator: str, note_ids: Sequence[NoteId]) -> int:
        notes = self._notes(current_label_sets(self._folder))
        chosen = {key: notes[key] for note_id in note_ids if (key := _present_id(note_id, notes))}
        if len(chosen) < len(set(note_ids)):
            raise ValueError("One of these notes has been taken back meanwhile.")
        unchanged = {}
        for note in chosen.values():
            item = None if note.label.stale else self._index.current_item(note.run)
            # A note on a turn holds when the run goes on, but a yes is about the whole run, which it has not seen.
            if item and (run := Subjects(item)) and (note.seen is None or run.changes_since(note.seen).is_same):
                unchanged[note.run] = run
        self._editor.group(name, annotator, chosen, unchanged.values())
        return len({note.run for note in chosen.values()} - unchanged.keys())

    def _notes(self, label_sets: Iterable[LabelSet]) -> dict[NoteId, _Note]:
        """The notes on the index's runs, oldest first."""
        with_notes = _only(label_sets, self._names)
        found: dict[NoteId, _Note] = {}
        # Placing a label replaces its `seen` with the present conversation, unless it is stale.
        seen = {
            (label_set.store, label_set.annotator, label_set.item_id, label.time): label_set.seen.get(label.seen or "")
            for label_set in with_notes
            for label in label_set.labels
        }
        for placed in placed_labels(self._index, with_notes):
            writer = placed.labels.store, placed.labels.annotator, placed.labels.item_id
            for label in placed.labels.labels:
                note_id = NoteId(*writer, label.scheme, label.turn_id, _digest(label.text) if label.turn_id else None)
                found.setdefault(note_id, _Note(label, placed.item_id, seen.get((*writer, label.time))))
        return dict(sorted(found.items(), key=lambda entry: entry[1].label.time or ""))

    def _counted(self, modes: Sequence[Mode], label_sets: Iterable[LabelSet]) -> Iterator[_ListedMode]:
        by_people = (found for found in label_sets if found.store != JUDGES_STORE)
        answers: defaultdict[str, defaultdict[str, set[object]]] = defaultdict(lambda: defaultdict(set))
        for placed in placed_labels(self._index, _only(by_people, {mode.name for mode in modes})):
            for label in (label for label in placed.labels.labels if not label.stale):
                answers[label.scheme][placed.item_id].add(label.value)
        for mode in modes:
            runs = answers[mode.name].values()
            yield _ListedMode(mode.name, mode.title, mode.definition, sum(YES in given for given in runs), len(runs))


def _only(label_sets: Iterable[LabelSet], names: set[str]) -> list[LabelSet]:
    """The labels on these questions. Placing a label may read its run, so the others are left out first."""
    return [
        replace(found, labels=labels)
        for found in label_sets
        if (labels := [label for label in found.labels if label.scheme in names])
    ]


def _present_id(note_id: NoteId, notes: dict[NoteId, _Note]) -> NoteId | None:
    """The id that a note has now. Its turn may have got other words, or another id."""
    if note_id in notes:
        return note_id
    for ignored in ("turn_digest", "turn_id"):
        alike = [key for key in notes if key.item_id == note_id.item_id and key.turn_id]
        alike = [key for key in alike if replace(key, **{ignored: getattr(note_id, ignored)}) == note_id]
        if len(alike) == 1:
            return alike[0]
    return None


def _listed(note_id: NoteId, note: _Note, modes: list[str]) -> _ListedNote:
    label = note.label
    return _ListedNote(
        id=note_id,
        text=mend_surrogates(str(label.value)),
        is_judge=note_id.store == JUDGES_STORE,
        stale=label.stale,
        run=note.run,
        task=mend_surrogates((label.task or "")[:_PREVIEW_CHARACTERS]),
        turn=label.turn_number,
        turn_text=mend_surrogates((label.text or "")[:_PREVIEW_CHARACTERS]),
        modes=modes,
    )


def _digest(text: str | None) -> str:
    return hashlib.blake2b((text or "").encode(errors="surrogatepass"), digest_size=6).hexdigest()
