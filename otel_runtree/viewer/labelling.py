"""Reads and saves one annotator's labels for the page."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from otel_runtree.analysis.index import Index
from otel_runtree.analysis.placing import Placed, covered_ids, placed_labels
from otel_runtree.labels.annotator import Annotator, AnswerKey, ConflictError, Saved
from otel_runtree.labels.current import current_label_sets, labels_version
from otel_runtree.labels.grouping import ModeEditor
from otel_runtree.labels.rows import LabelSet
from otel_runtree.labels.store import Answer, LabelStore
from otel_runtree.model.item import Item
from otel_runtree.model.modes import Modes, ModesError, NoteId, read_modes
from otel_runtree.model.questions import BindingNames, ModeQuestion, Question, Value, note_question, turn_questions
from otel_runtree.model.seen import Seen, changes_since, seen_in
from otel_runtree.viewer.notes import ModeEdit, Notes, NoYes
from otel_runtree.viewer.shown_labels import GivenOn, ShownLabel, given_on_kind, labels_on, shown_labels


class GivenAnswer(Struct, forbid_unknown_fields=True):
    question: str
    value: Value
    turn_id: str | None = None
    was: Value | UnsetType = UNSET
    """In a submission, the stored value that the annotator changed. Without it, the answer overwrites any other."""
    mode_id: str | None = None
    """In a submission, the id of the failure mode that was answered, from `RunLabels.mode_ids`."""


class Submission(Struct, forbid_unknown_fields=True):
    """What the page sends when the annotator is done with a run: the answers that they changed."""

    id: str
    annotator: str
    answers: list[GivenAnswer]
    seen: Seen | None = None
    """The `RunLabels.seen` of the revision that the annotator read. Without it, they read the present one."""


class Undoing(Struct, forbid_unknown_fields=True):
    id: str
    annotator: str
    time: str
    """The `Saved.time` of the save to undo."""


class _Revision(Struct):
    """How the conversation differs from the one that the page had. The fields are those of `Changes`."""

    ids: dict[str, str]
    unread: list[str]
    is_same: bool


class RunLabels(Struct):
    asked: dict[str, list[str]]
    """The names of the questions on each turn, by turn id."""
    note: Question
    modes: list[ModeQuestion]
    """The failure modes, which can change while the page is open."""
    mode_ids: dict[str, str]
    """By each mode's name, the id by which an unsaved answer finds that mode again, or is known to have lost it."""
    mine: list[GivenAnswer]
    outdated: list[GivenAnswer]
    """The annotator's answers that are stale, or that no longer fit their question."""
    from_grouping: list[str]
    """The modes whose yes came from grouping a note. Choosing that yes on the run makes it the annotator's own."""
    finished: bool
    finished_on: GivenOn | None
    """What the annotator finished, if the run counts as finished only through its session or its traces."""
    mine_elsewhere: list[ShownLabel]
    """The annotator's labels on its session or its traces."""
    has_changed: bool
    """True if the conversation has changed since the annotator finished it."""
    unread: list[str]
    """The ids of the turns that are new since then, or that say something else."""
    seen: Seen
    revision: _Revision | None
    """None if the page did not say which conversation it had, or if that is the present one."""
    others: list[ShownLabel] | None
    """None until the annotator asks to see them."""
    is_closed: bool = False
    """True if the run has gone to as many other people as were asked for."""


class _Progress(NamedTuple):
    finished: frozenset[str]
    elsewhere: dict[str, list[Placed]]
    """By item, the annotator's labels on its session or its traces."""


class Labelling:
    def __init__(
        self, index: Index, folder: Path, store: LabelStore, annotator: str, questions: Sequence[Question]
    ) -> None:
        self.annotator, self._index, self._folder = annotator, index, folder
        self.questions = [question for question in questions if not isinstance(question, ModeQuestion)]
        """The questions that stay the same while the viewer runs."""
        self._answers = Annotator(store, annotator, self.questions)
        self._editor = ModeEditor(folder, store, self.questions, index.folders)
        self.notes = Notes(index, folder, store, self._editor, self.questions)
        self._modes = Modes()
        self._cached_progress = lru_cache(1)(self._find_progress)

    @property
    def version(self) -> str:
        return labels_version(self._folder)

    def questions_with_modes(self) -> list[Question]:
        return [*self.questions, *_questions_of(self._follow_modes())]

    def finished(self) -> frozenset[str]:
        """The runs that the annotator has finished as they are now, by themselves or as a session or its traces."""
        return self._progress().finished

    def of_run(self, item: Item, *, reveal: bool, since: Seen | None = None) -> RunLabels:
        """`since` is the conversation that the page shows, or that its unsaved answers were given on."""
        modes = self._follow_modes()
        standing, progress, seen = self._answers.standing(item), self._progress(), seen_in(item)
        is_finished, elsewhere = item.id in progress.finished, progress.elsewhere.get(item.id, [])
        changes = None if since is None or since == seen else changes_since(since, item, seen)
        asked = turn_questions(self.questions, item, standing.stored_ids)
        return RunLabels(
            asked={turn_id: [question.name for question in questions] for turn_id, questions in asked.items()},
            note=note_question(self.questions),
            modes=_questions_of(modes),
            mode_ids=modes.ids(),
            mine=[GivenAnswer(answer.question, answer.value, answer.turn_id) for answer in standing.answers],
            outdated=[GivenAnswer(answer.question, answer.value, answer.turn_id) for answer in standing.outdated],
            from_grouping=standing.from_grouping,
            finished=is_finished,
            finished_on=given_on_kind(elsewhere[0]) if is_finished and elsewhere and not standing.is_finished else None,
            mine_elsewhere=list(shown_labels(item, elsewhere)),
            has_changed=standing.has_changed,
            unread=standing.unread,
            seen=seen,
            revision=changes and _Revision(changes.ids, changes.unread, changes.is_same),
            others=self._others(item) if reveal else None,
        )

    def save(self, item: Item, submission: Submission) -> Saved:
        """The answers are on disk when this returns. It raises what `Annotator.save` does."""
        self._check_annotator(submission.annotator)
        # A merge between the check of the modes and the writing would make the answers count for the merged mode.
        with self._editor.locked():
            mode_ids = self._follow_modes().ids()
            given = [_under_present_name(answer, mode_ids) for answer in submission.answers]
            answers = [Answer(answer.question, answer.value, answer.turn_id) for answer in given]
            based_on = {(answer.question, answer.turn_id): answer.was for answer in given if answer.was is not UNSET}
            # The notes leave their modes first, so that this save is the last on the run and can be undone.
            ungroup = partial(self._ungroup_withdrawn, item.id)
            return self._answers.save(item, answers, submission.seen, based_on=based_on, on_withdrawal=ungroup)

    def undo(self, undoing: Undoing) -> bool:
        self._check_annotator(undoing.annotator)
        with self._editor.locked():
            before = self._grouped_notes(undoing.id)
            is_undone = self._answers.undo(undoing.id, undoing.time)
            if gone := before.keys() - self._grouped_notes(undoing.id).keys():
                self._editor.ungroup(gone)
        return is_undone

    def edit_modes(self, edit: ModeEdit) -> list[NoYes]:
        self._check_annotator(edit.annotator)
        return self.notes.apply(edit)

    def _grouped_notes(self, item_id: str) -> dict[NoteId, AnswerKey]:
        return self.notes.grouped(self._follow_modes().modes, self.annotator, item_id)

    def _ungroup_withdrawn(self, item_id: str, withdrawn: list[AnswerKey]) -> None:
        if gone := {note_id for note_id, key in self._grouped_notes(item_id).items() if key in withdrawn}:
            self._editor.ungroup(gone)

    def _follow_modes(self) -> Modes:
        """Ask the modes as they are now."""
        # The page of modes reports a file that cannot be read, and labelling goes on with the modes that it last had.
        with suppress(ModesError):
            self._modes = read_modes(self._folder)
        modes = self._modes
        self._answers.questions = [*self.questions, *_questions_of(modes)]
        return modes

    def _check_annotator(self, name: str) -> None:
        # A tab can outlive its server, and the next one on that port may be another person's.
        if name != self.annotator:
            raise ValueError(f"this viewer now labels as {self.annotator}; reload the page")

    def _progress(self) -> _Progress:
        # The versions are arguments only so that a change of either misses the cache.
        return self._cached_progress(self._index.version, self.version)

    def _find_progress(self, index_version: int, labels_version: str) -> _Progress:
        self._follow_modes()
        own = self._answers.store.label_sets(of=("viewer", self.annotator))
        all_placed, elsewhere = list(placed_labels(self._index, own)), defaultdict(list)
        for placed in all_placed:
            if placed.labels.item_id != placed.item_id:
                elsewhere[placed.item_id].append(placed)
        return _Progress(frozenset(covered_ids(all_placed, self._answers.has_finished)), dict(elsewhere))

    def _is_own(self, label_set: LabelSet) -> bool:
        return (label_set.annotator, label_set.store) == (self.annotator, "viewer")

    def _others(self, item: Item) -> list[ShownLabel]:
        """The labels on the item, its session or its traces, but for those that the annotator gave in the viewer."""
        others = (found for found in current_label_sets(self._folder) if not self._is_own(found))
        return labels_on(self._index, item, others)


def binding_warnings(questions: Sequence[Question], items: Iterable[Item]) -> list[str]:
    """The names in the questions' bindings that no item has. It reads only until it has seen them all."""
    names, warnings = BindingNames(), []
    for item in items:
        names.add(item)
        if not (warnings := list(names.warnings(questions))):
            break
    return warnings


def _questions_of(modes: Modes) -> list[ModeQuestion]:
    """They are required, since a rate needs each no as much as each yes."""
    return [replace(ModeQuestion.of(mode), required=True) for mode in modes.modes]


def _under_present_name(answer: GivenAnswer, mode_ids: dict[str, str]) -> GivenAnswer:
    """Follow a rename of the answer's mode. Raises ConflictError if that mode is no longer there."""
    if answer.mode_id is None and answer.question not in mode_ids:
        return answer
    for name, mode_id in mode_ids.items():
        if mode_id == answer.mode_id:
            return replace(answer, question=name)
    raise ConflictError(f"{answer.question} has been merged or deleted since it was answered")
