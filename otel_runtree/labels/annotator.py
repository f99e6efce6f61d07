"""One person's answers in the viewer: which of them still stand, and saving new ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from otel_runtree.labels.joining import follow
from otel_runtree.labels.rows import LabelSet
from otel_runtree.labels.store import Answer, Finished, LabelStore, is_blank, new_save
from otel_runtree.labels.subjects import Subjects
from otel_runtree.model.item import Item
from otel_runtree.model.questions import Question, turn_questions
from otel_runtree.model.seen import Seen, with_present_ids


class Standing(NamedTuple):
    """An annotator's earlier work on an item, with the ids that its turns have now."""

    answers: list[Answer]
    outdated: list[Answer]
    """The answers that are stale, or that no longer fit their question. Those on turns that are gone are left out."""
    unread: list[str]
    """The turns that are new or changed since the annotator finished the item."""
    has_changed: bool
    """True if they finished the item, and its conversation has changed since."""
    stored_ids: dict[tuple[str, str | None], str | None]
    """For the question and the turn of each of those answers, the turn id that it is stored under."""


class Annotator:
    def __init__(self, store: LabelStore, name: str, questions: Sequence[Question]) -> None:
        self.store, self.name, self.questions = store, name, questions
        self._by_name = {question.name: question for question in questions}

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

    def save(self, item: Item, answers: Sequence[Answer], seen: Seen | None = None, *, finish: bool = True) -> None:
        """Store the changed answers, all or none. They are on disk when this returns.

        `seen` is the conversation that the annotator had before them, if that may be older than the item's. The
        answers name its turns. Raises ValueError for an answer that does not fit, or for `finish` while a required
        question is open, and OSError if the disk fails.
        """
        subjects = Subjects(item)
        seen = subjects.seen if seen is None else seen
        changes, standing = subjects.changes_since(seen), self._standing(subjects)
        gone = {turn.id for turn in seen} - changes.ids.keys()
        given = {}
        for answer in answers:
            turn_id = answer.turn_id and changes.ids.get(answer.turn_id, answer.turn_id)
            given[answer.question, turn_id] = replace(answer, turn_id=turn_id)
        asked = turn_questions(self.questions, item, standing.stored_ids)
        for answer in given.values():
            self._check(answer, asked, gone)
        kept = {(answer.question, answer.turn_id): answer for answer in standing.answers}
        if finish:
            values = {name: answer.value for (name, turn_id), answer in (kept | given).items() if turn_id is None}
            required = [question.name for question in self.questions if question.required]
            if unanswered := [name for name in required if is_blank(values.get(name))]:
                raise ValueError(f"{', '.join(unanswered)} must be answered first")
        # An answer whose turn has changed its id moves to the new one, since another turn may get the old one.
        moved = {key: stored_id for key, stored_id in standing.stored_ids.items() if stored_id != key[1]}
        withdrawn = [Answer(name, None, stored_id) for (name, _), stored_id in moved.items()]
        written = {key: answer for key, answer in kept.items() if key in moved} | given
        save = new_save("viewer", self.name, item.id, subjects, [*withdrawn, *written.values()])
        save.seen = with_present_ids(seen, changes)
        save.finished = Finished(list(self._by_name)) if finish else None
        self.store.append([save])

    def _check(self, answer: Answer, asked: dict[str, list[Question]], gone: set[str]) -> None:
        question = self._by_name.get(answer.question)
        if answer.turn_id is None:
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
        standing = Standing([], [], last.unread if last else [], bool(last and not last.is_same), {})
        for answer, _, seen, _ in stored.by_question.values():
            turn_id, change = answer.turn_id, changes[seen]
            is_stale = change is not None and not change.is_same
            if turn_id is not None:
                turn_id, is_stale = follow(turn_id, answer.subject.text if answer.subject else None, subjects, change)
                if turn_id is None:
                    continue
            question = self._by_name.get(answer.question)
            is_outdated = is_stale or (question is not None and not question.fits(answer.value))
            (standing.outdated if is_outdated else standing.answers).append(
                Answer(answer.question, answer.value, turn_id)
            )
            standing.stored_ids[answer.question, turn_id] = answer.turn_id
        return standing
