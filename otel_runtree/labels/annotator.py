"""One person's answers in the viewer: which of them still stand, and saving new ones."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from otel_runtree.labels.joining import follow
from otel_runtree.labels.rows import LabelSet
from otel_runtree.labels.store import FROM_GROUPING, Answer, Finished, LabelStore, is_blank, new_save
from otel_runtree.labels.subjects import Subjects
from otel_runtree.model.item import Item
from otel_runtree.model.questions import Question, Value, note_question, turn_ids, turn_questions, with_note
from otel_runtree.model.seen import Seen, with_present_ids

AnswerKey: TypeAlias = tuple[str, str | None]
"""A question's name, and the id of its turn or None for the whole run."""


class ConflictError(ValueError):
    """A save rests on what has meanwhile changed elsewhere, as in another tab: an answer, or a failure mode."""


class Saved(NamedTuple):
    time: str
    """This names the save for `Annotator.undo`."""
    is_stale: bool
    """True if the conversation had already changed from the one that the annotator saw."""


class Standing(NamedTuple):
    """An annotator's earlier work on an item, with the ids that its turns have now."""

    answers: list[Answer]
    outdated: list[Answer]
    """The answers that are stale, or that no longer fit their question. Those on turns that are gone are left out."""
    unread: list[str]
    """The turns that are new or changed since the annotator finished the item."""
    has_changed: bool
    """True if they finished the item, and its conversation has changed since."""
    is_finished: bool
    """True if they finished this very item as it is now, even if a required question has been added since."""
    stored_ids: dict[AnswerKey, str | None]
    """For the question and the turn of each of those answers, the turn id that it is stored under."""
    from_grouping: list[str]
    """The failure modes whose yes came from grouping a note, and was not given on the run."""


class Annotator:
    def __init__(self, store: LabelStore, name: str, questions: Sequence[Question]) -> None:
        self.store, self.name, self.questions = store, name, questions
        # A save is worked out from what is stored, so another must not come between the reading and the writing.
        self._write_lock = threading.Lock()

    @property
    def _by_name(self) -> dict[str, Question]:
        return {question.name: question for question in with_note(self.questions)}

    def standing(self, item: Item) -> Standing:
        return self._standing(Subjects(item))

    def has_finished(self, label_set: LabelSet) -> bool:
        """Whether a joined set is this annotator's, and its item needs nothing more from them."""
        if (label_set.store, label_set.annotator) != ("viewer", self.name):
            return False
        on_run = [label for label in label_set.labels if label.level == "run" and not label.stale]
        for question in (question for question in self.questions if question.required):
            values = [label.value for label in on_run if label.scheme == question.name]
            if not (values and question.fits(values if question.type == "multiple" else values[0])):
                return False
        return bool(label_set.finished) and label_set.is_current

    def save(
        self,
        item: Item,
        answers: Sequence[Answer],
        seen: Seen | None = None,
        *,
        finish: bool = True,
        based_on: Mapping[AnswerKey, Value] | None = None,
        on_withdrawal: Callable[[list[AnswerKey]], object] = lambda keys: None,
    ) -> Saved:
        """Store the changed answers, all or none. They are on disk when this returns.

        `seen` is the conversation that the annotator had before them, if that may be older than the item's. The
        answers name its turns. `based_on` has the stored values that the annotator had before them; an answer that is
        not in it overwrites whatever is stored. Raises ConflictError, ValueError for an answer that does not fit or
        for `finish` while a required question is open, and OSError if the disk fails.

        If the save takes answers back, `on_withdrawal` gets their keys after the checks and before the writing.
        """
        subjects = Subjects(item)
        with self._write_lock:
            seen = subjects.seen if seen is None else seen
            return self._save(subjects, answers, seen, finish, based_on or {}, on_withdrawal)

    def undo(self, item_id: str, time: str) -> bool:
        """Restore what was stored before the save of that time. False if it is no longer the last one on the item."""
        with self._write_lock:
            last_save = self.store.state("viewer", self.name, item_id).last_save
            if last_save is None or last_save[0] != time:
                return False
            self.store.append([replace(new_save("viewer", self.name, item_id, None, []), undoes=time)])
            return True

    def _save(
        self,
        subjects: Subjects,
        answers: Sequence[Answer],
        seen: Seen,
        finish: bool,
        based_on: Mapping[AnswerKey, Value],
        on_withdrawal: Callable[[list[AnswerKey]], object],
    ) -> Saved:
        changes, standing = subjects.changes_since(seen), self._standing(subjects)
        gone = {turn.id for turn in seen} - changes.ids.keys()
        asked = turn_questions(self.questions, subjects.item, standing.stored_ids)
        kept = {(answer.question, answer.turn_id): answer for answer in standing.answers}
        outdated = {(answer.question, answer.turn_id): answer for answer in standing.outdated}
        given = {}
        for answer in answers:
            turn_id = answer.turn_id and changes.ids.get(answer.turn_id, answer.turn_id)
            key, key_as_seen = (answer.question, turn_id), (answer.question, answer.turn_id)
            given[key] = replace(answer, turn_id=turn_id)
            self._check(given[key], subjects.item, asked, gone)
            if key_as_seen in based_on and key not in outdated:
                given[key].value = self._merged(answer, based_on[key_as_seen], kept[key].value if key in kept else None)
        if finish:
            values = {name: answer.value for (name, turn_id), answer in (kept | given).items() if turn_id is None}
            required = [question.name for question in self.questions if question.required]
            if unanswered := [name for name in required if is_blank(values.get(name))]:
                raise ValueError(f"{', '.join(unanswered)} must be answered first")
        if blank := [key for key, answer in given.items() if is_blank(answer.value)]:
            on_withdrawal(blank)
        # An answer whose turn has changed its id moves to the new one, since another turn may get the old one.
        moved = {key: stored_id for key, stored_id in standing.stored_ids.items() if stored_id != key[1]}
        withdrawn = [Answer(name, None, stored_id) for (name, _), stored_id in moved.items()]
        written = {key: answer for key, answer in (outdated | kept).items() if key in moved} | given
        save = new_save("viewer", self.name, subjects.item.id, subjects, [*withdrawn, *written.values()])
        save.seen = with_present_ids(seen, changes)
        save.finished = Finished([question.name for question in self.questions]) if finish else None
        self.store.append([save])
        return Saved(save.time, is_stale=not changes.is_same)

    def _merged(self, answer: Answer, was: Value, stored: Value) -> Value:
        """The value to store for a change from `was`. `mergedTicks` in the page's `draft.js` shows the same result."""
        question = self._by_name.get(answer.question)
        if question and question.type == "multiple":
            mine, before, now = (value if isinstance(value, list) else [] for value in (answer.value, was, stored))
            changed = set(mine) ^ set(before)
            return [option for option in question.options if option in (mine if option in changed else now)] or None
        if stored not in (None, was, answer.value):
            raise ConflictError(f"{answer.question} has meanwhile been saved with another answer")
        return answer.value

    def _check(self, answer: Answer, item: Item, asked: dict[str, list[Question]], gone: set[str]) -> None:
        question = self._by_name.get(answer.question)
        if question == note_question(self.questions):
            own_turns = (key for key, turn in zip(turn_ids(item), item.conversation, strict=True) if not turn.context)
            is_asked = answer.turn_id in {None, *own_turns, *gone}
        elif answer.turn_id is None:
            is_asked = question is not None and question.turns is None
        else:
            is_asked = question in asked.get(answer.turn_id, ()) or answer.turn_id in gone
        if question and is_asked:
            question.check(answer.value)
        elif answer.value is not None:
            raise ValueError(f"{answer.question} is not asked on {answer.turn_id or 'the whole run'}")

    def _standing(self, subjects: Subjects) -> Standing:
        stored = self.store.state("viewer", self.name, subjects.item.id)
        seen_lists = {*stored.finished.values(), *(entry.seen for entry in stored.by_question.values())}
        changes = {seen: None if seen is None else subjects.changes_since(seen) for seen in seen_lists}
        # Of all the times that they finished the item, the one with the least left to read counts.
        finishes = filter(None, (changes[seen] for seen in stored.finished.values()))
        last = min(finishes, key=lambda change: (not change.is_same, len(change.unread)), default=None)
        is_finished = bool(last and last.is_same)
        grouped = [name for (name, _), entry in stored.by_question.items() if entry.answer.comment == FROM_GROUPING]
        unread, has_changed = last.unread if last else [], bool(last) and not is_finished
        standing = Standing([], [], unread, has_changed, is_finished, {}, grouped)
        by_name = self._by_name
        for answer, _, seen, _ in stored.by_question.values():
            turn_id, change = answer.turn_id, changes[seen]
            is_stale = change is not None and not change.is_same
            if turn_id is not None:
                turn_id, is_stale = follow(turn_id, answer.subject.text if answer.subject else None, subjects, change)
                if turn_id is None:
                    continue
            question = by_name.get(answer.question)
            is_outdated = is_stale or (question is not None and not question.fits(answer.value))
            (standing.outdated if is_outdated else standing.answers).append(
                Answer(answer.question, answer.value, turn_id)
            )
            standing.stored_ids[answer.question, turn_id] = answer.turn_id
        return standing
