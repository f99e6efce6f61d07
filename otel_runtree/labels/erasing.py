"""Erases runs from a folder's `.labels`, and masks the text there again.

Lines are changed as plain JSON, so that they keep their version and any key that this release does not know.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from otel_runtree.labels.grouping import ModeEditor
from otel_runtree.labels.leases import Leases
from otel_runtree.labels.log import JsonLine
from otel_runtree.labels.preferences import preference_log
from otel_runtree.labels.store import FROM_GROUPING, STORE_FOLDER, LabelStore, Save
from otel_runtree.model.erasure import Runs, empty_item, trace_id_in
from otel_runtree.model.item import Item
from otel_runtree.model.jsontext import loads
from otel_runtree.model.modes import NoteId, read_modes
from otel_runtree.model.questions import DEFAULT_QUESTIONS, QuestionsError, load_questions, with_note
from otel_runtree.pipeline.privacy.redact import RedactionSettings, Redactor


class LabelsFolder:
    """A `Store` of labels, notes, the failure modes' lists of notes, choices between two runs, and leases."""

    def __init__(self, folder: Path) -> None:
        self.name = str(folder / STORE_FOLDER)
        self._folder, self._store = folder, LabelStore(folder)
        self._preferences, self._leases = preference_log(folder), Leases(folder)

    def items(self) -> Iterator[Item]:
        """An item without turns for each labelled run, since labels outlive the run's file."""
        found: dict[str, Item] = {}
        for save in self._store.saves():
            # Until a line says when the run started, the time of its first label stands in, as the run is older.
            item = found.get(save.item_id) or empty_item(save.item_id, save.time)
            if save.run:
                item.user_id, item.session_id = save.run.user, save.run.session
                item.started_at = save.run.started_at or item.started_at
            elif not (item.session_id or trace_id_in(item.id)):
                item.session_id = item.id  # A line without `run` does not say whether such an id is a session's.
            found[save.item_id] = item
        return iter(found.values())

    def count(self, runs: Runs) -> Counter[str]:
        counts = Counter[str]()
        for old, new in self._store.log.edited(partial(_without_runs, runs), runs.is_named_in):
            if old != new:
                answers = _answer_count(old) - _answer_count(new)
                counts["labels and notes" if answers else "other lines"] += answers or 1
        choices = self._preferences.edited(partial(_without_choice, runs), runs.is_named_in)
        counts["choices"] = sum(old != new for old, new in choices)
        counts["notes in failure modes"] = len(self._grouped_notes(runs))
        counts["leases"] = sum(runs.has_id(lease.item_id) for lease in self._leases.stored())
        return +counts

    def erase(self, runs: Runs) -> None:
        self._store.log.rewrite(partial(_without_runs, runs), runs.is_named_in)
        self._preferences.rewrite(partial(_without_choice, runs), runs.is_named_in)
        if notes := self._grouped_notes(runs):
            ModeEditor(self._folder, self._store, ()).drop_notes(notes)
        if any(runs.has_id(lease.item_id) for lease in self._leases.stored()):
            with self._leases.editing() as leases:
                leases[:] = [lease for lease in leases if not runs.has_id(lease.item_id)]

    def mask(self, settings: RedactionSettings, is_wanted: Callable[[str], bool]) -> int:
        """Mask the lines on the runs whose ids `is_wanted` accepts. Returns how many changed."""
        try:
            questions = load_questions(self._folder)
        except QuestionsError:
            questions = DEFAULT_QUESTIONS
        redactor = Redactor(settings)
        # An option stays as it is, even if a rule matches it.
        masks = {
            question.name: redactor.comment if question.type == "text" else str for question in with_note(questions)
        }
        # The answer to an unknown question may be a judge's category, which a user's function could well change.
        by_rules = Redactor(dataclasses.replace(settings, redactor=None)).comment

        def masked(line: JsonLine) -> JsonLine:
            if not any(map(is_wanted, [line["item_id"], *map(_trace_of, line["answers"])])):
                return line
            answers = [
                _masked_answer(answer, masks.get(answer["question"], by_rules), redactor) for answer in line["answers"]
            ]
            run = {"run": _masked(line["run"], ("user", "session"), redactor.identifier)} if line.get("run") else {}
            return line | {"answers": answers} | run

        return self._store.log.rewrite(masked)

    def rename_items(self, new_id: Callable[[str], str]) -> None:
        """Move all that is stored on a run to the id that `new_id` gives for it, which for most runs is the same."""
        self._store.log.rewrite(partial(_renamed_save, new_id))
        self._preferences.rewrite(partial(_renamed_choice, new_id))
        noted = {entry.note.item_id for mode in read_modes(self._folder).modes for entry in mode.notes}
        if any(new_id(item_id) != item_id for item_id in noted):
            ModeEditor(self._folder, self._store, ()).rename_items(new_id)
        if any(new_id(lease.item_id) != lease.item_id for lease in self._leases.stored()):
            with self._leases.editing() as leases:
                leases[:] = [replace(lease, item_id=new_id(lease.item_id)) for lease in leases]

    def _grouped_notes(self, runs: Runs) -> set[NoteId]:
        notes = [entry.note for mode in read_modes(self._folder).modes for entry in mode.notes]
        return {
            note for note in notes if runs.has_id(note.item_id) or (note.item_id in runs.sessions and not note.turn_id)
        }


def _answer_count(line: bytes) -> int:
    with suppress(ValueError):
        return sum(answer.value is not None for answer in msgspec.convert(loads(line), Save).answers)
    return 0


def _without_runs(runs: Runs, line: JsonLine) -> JsonLine | None:
    """A line refers only to earlier lines on the same item. So an item's lines all go, or all stay with less."""
    if runs.has_id(line["item_id"]):
        return None
    answers = [_without_examples(answer, runs) for answer in line["answers"]]
    if line["item_id"] in runs.sessions or any(map(runs.has_id, map(_trace_of, answers))):
        on_turns = (answer for answer in answers if answer.get("turn_id"))
        kept = (answer for answer in on_turns if answer["value"] is None or _is_of_other_run(answer, runs))
        # A session's task is its first message, which may be one of the runs'.
        answers = [answer | _without_task(answer) for answer in kept]
    return line | {"answers": answers}


def _trace_of(answer: JsonLine) -> str:
    return (answer.get("subject") or {}).get("trace_id") or ""


def _is_of_other_run(answer: JsonLine, runs: Runs) -> bool:
    return bool(trace_id := _trace_of(answer)) and not runs.has_id(trace_id)


def _without_task(answer: JsonLine) -> JsonLine:
    subject = answer.get("subject")
    return {"subject": {key: value for key, value in subject.items() if key != "task"}} if subject else {}


def _without_examples(answer: JsonLine, runs: Runs) -> JsonLine:
    if not (examples := (answer.get("judged") or {}).get("examples")):
        return answer
    return answer | {"judged": answer["judged"] | {"examples": [key for key in examples if not runs.has_id(key)]}}


def _without_choice(runs: Runs, line: JsonLine) -> JsonLine | None:
    ids = [item["id"] for item in (*line["first"], *line["second"])]
    return None if any(runs.has_id(key) or key in runs.sessions for key in ids) else line


def _renamed_save(new_id: Callable[[str], str], line: JsonLine) -> JsonLine:
    def renamed(answer: JsonLine) -> JsonLine:
        # A subject that is in no trace has its item's id as that of its trace.
        if subject := answer.get("subject"):
            answer = answer | {"subject": _masked(subject, ("trace_id",), new_id)}
        if examples := (answer.get("judged") or {}).get("examples"):
            answer = answer | {"judged": answer["judged"] | {"examples": list(map(new_id, examples))}}
        return answer

    return line | {"item_id": new_id(line["item_id"]), "answers": list(map(renamed, line["answers"]))}


def _renamed_choice(new_id: Callable[[str], str], line: JsonLine) -> JsonLine:
    return line | {side: [_masked(item, ("id",), new_id) for item in line[side]] for side in ("first", "second")}


def _masked_answer(answer: JsonLine, mask_value: Callable[[str], str], redactor: Redactor) -> JsonLine:
    answer = _masked(answer, ("value",), mask_value)
    if answer.get("comment") != FROM_GROUPING:
        answer = _masked(answer, ("comment",), redactor.comment)
    if subject := answer.get("subject"):
        subject = _masked(subject, ("text", "task"), redactor.text)
        answer = answer | {"subject": _masked(subject, ("run_id", "agent", "tool"), redactor.name)}
    return answer


def _masked(record: JsonLine, keys: tuple[str, ...], mask: Callable[[str], str]) -> JsonLine:
    return record | {key: mask(text) for key in keys if isinstance(text := record.get(key), str)}
