"""The page of notes and failure modes: what it lists, and the edits that it sends."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from otel_runtree.analysis.index import Index
from otel_runtree.analysis.placing import placed_labels
from otel_runtree.labels.annotator import AnswerKey
from otel_runtree.labels.current import current_label_sets
from otel_runtree.labels.grouping import ModeEditor
from otel_runtree.labels.rows import JUDGES_STORE, Label, LabelSet
from otel_runtree.labels.store import LabelStore
from otel_runtree.labels.subjects import Subjects
from otel_runtree.model.jsontext import mend_surrogates
from otel_runtree.model.modes import YES, Mode, NoteId, read_modes
from otel_runtree.model.questions import Question, with_note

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
NoYes: TypeAlias = Literal["changed", "unread"]
"""Why a grouped note gave no yes: its run has changed since, or the grouper has not labelled the run as it is now."""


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
    is_on_part: bool
    """True if the listed run is a session, and the note was written on one of its traces."""


class Notes:
    def __init__(
        self, index: Index, folder: Path, store: LabelStore, editor: ModeEditor, questions: Sequence[Question]
    ) -> None:
        self._index, self._folder, self._store, self._editor = index, folder, store, editor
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

    def grouped(self, modes: Sequence[Mode], annotator: str, item_id: str) -> dict[NoteId, AnswerKey]:
        """An annotator's grouped notes on an item: by each id in the modes, the question and turn that it has now."""
        stored = {entry.note for mode in modes for entry in mode.notes if entry.note.item_id == item_id}
        if not stored:
            return {}
        notes = self._notes(self._store.label_sets(of=("viewer", annotator), on=lambda other: other == item_id))
        return {key: (now.question, now.turn_id) for key in stored if (now := _present_id(key, notes))}

    def apply(self, edit: ModeEdit) -> list[NoYes]:
        match edit:
            case Create():
                return self._group(self._editor.create(edit.title, edit.definition), edit.annotator, edit.notes)
            case Group():
                return self._group(edit.name, edit.annotator, edit.notes)
            case Ungroup():
                notes, modes = self._notes(current_label_sets(self._folder)), read_modes(self._folder).modes
                stored = {entry.note for mode in modes for entry in mode.notes}
                wanted = {_present_id(note_id, notes) for note_id in edit.notes} - {None}
                self._editor.ungroup({key for key in stored if _present_id(key, notes) in wanted}, edit.name)
            case Edit():
                self._editor.edit(edit.name, edit.title, edit.definition, edit.was)
            case Merge():
                self._editor.merge(edit.names, edit.title, edit.definition)
            case Delete():
                self._editor.delete(edit.name)
        return []

    def _group(self, name: str, annotator: str, note_ids: Sequence[NoteId]) -> list[NoYes]:
        notes = self._notes(label_sets := current_label_sets(self._folder))
        chosen = {key: notes[key] for note_id in note_ids if (key := _present_id(note_id, notes))}
        if len(chosen) < len(set(note_ids)):
            raise ValueError("One of these notes has been taken back meanwhile.")
        own = [found for found in label_sets if found.annotator == annotator and found.store != JUDGES_STORE]
        runs: dict[str, Subjects] = {}
        no_yes: list[NoYes] = []
        for note_id, note in chosen.items():
            # The yes goes on the item that the note was written on, which may be the listed run's session or trace.
            run = None if note.label.stale else self._subjects(note_id.item_id)
            session = self._subjects(note.run) if note.is_on_part else None
            if run is None:
                no_yes.append("changed")
            elif _has_seen(own, run) or (session and _has_seen(own, session)):
                runs[run.item.id] = run
            else:
                no_yes.append("unread")
        self._editor.group(name, annotator, chosen, runs.values())
        return no_yes

    def _subjects(self, item_id: str) -> Subjects | None:
        item = self._index.current_item(item_id) or self._index.in_other_shape().item(item_id)
        return Subjects(item) if item else None

    def _notes(self, label_sets: Iterable[LabelSet]) -> dict[NoteId, _Note]:
        """The notes on the index's runs, oldest first."""
        found: dict[NoteId, _Note] = {}
        for placed in placed_labels(self._index, _only(label_sets, self._names)):
            writer = placed.labels.store, placed.labels.annotator, placed.labels.item_id
            for label in placed.labels.labels:
                note_id = NoteId(*writer, label.scheme, label.turn_id, _digest(label.text) if label.turn_id else None)
                found.setdefault(note_id, _Note(label, placed.item_id, placed.part is not None))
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


def _has_seen(label_sets: Iterable[LabelSet], run: Subjects) -> bool:
    """Whether any of these labels, or the finishing of the run, was saved with the conversation as it is now."""
    on_run = (found for found in label_sets if found.item_id == run.item.id)
    seen_lists = {seen for found in on_run for seen in (*found.seen.values(), *found.finished.values())}
    return any(run.changes_since(seen).is_same for seen in seen_lists)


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
