"""Our own label store, format version 1: `.labels/labels.log` beside the items, one line of JSON for each save.

The viewer writes here, and so does `labels --import`. Nothing is ever rewritten. A line holds only the answers that it
changes, and the last answer to a question counts, so two tabs do not undo each other's work. An answer names its turn
by id, which a revision keeps, and carries a copy of what it is about, so it outlives its item.
"""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import msgspec
from filelock import FileLock
from msgspec import Struct

from otel_runtree.labels.rows import Finished, Label, LabelSet, Subject, Subjects, turn_ids
from otel_runtree.model.item import Item
from otel_runtree.model.jsontext import loads
from otel_runtree.model.questions import Question, Value, turn_questions
from otel_runtree.model.span import Unreadable

STORE_FOLDER = ".labels"
Source: TypeAlias = Literal["viewer", "label-studio", "import"]

_VERSION = 1
# If a killed writer left a line unfinished, the next writer ends it with this, so that readers do not report damage.
_ABANDONED = b" (abandoned)\n"
# A writer holds the lock for one write and one fsync. Past this, the disk or the holder has hung.
_LOCK_SECONDS = 30


class Answer(Struct, omit_defaults=True):
    question: str
    value: Value
    turn_id: str | None = None
    """None for an answer on the whole run."""
    comment: str | None = None
    subject: Subject | None = None


class Save(Struct, kw_only=True, omit_defaults=True):
    """One line of the store."""

    version: int
    time: str
    source: Source
    annotator: str
    item_id: str
    answers: list[Answer]
    replaces: bool = False
    """True if the annotator's earlier answers on the item are withdrawn."""
    finished: Finished | None = None
    project: int | None = None
    """The number of the Label Studio project that the answers are from."""


class _Key(NamedTuple):
    source: Source
    annotator: str
    item_id: str


@dataclass
class Answers:
    """What one annotator says of one item now."""

    by_question: dict[tuple[str, str | None], tuple[Answer, str]] = field(default_factory=dict)
    """Each answer and its time, by the question's name and the turn's id."""
    finished: Finished | None = None
    project: int | None = None


def store_folder(path: Path) -> Path:
    """The folder whose labels belong to a path that a user names: the folder itself, or the one that holds the file."""
    return path if path.is_dir() else path.parent


def new_save(source: Source, annotator: str, item_id: str, item: Item | None, answers: Iterable[Answer]) -> Save:
    """A line for the store, with each answer's subject filled in where the item has it."""
    subjects = Subjects(item) if item else None
    with_subjects = [
        msgspec.structs.replace(answer, subject=subjects.get(answer.turn_id) or answer.subject)
        if subjects and answer.value is not None
        else answer
        for answer in answers
    ]
    time = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return Save(version=_VERSION, time=time, source=source, annotator=annotator, item_id=item_id, answers=with_subjects)


class LabelStore:
    """Safe for threads and processes. Each read takes in only the lines that were added since the one before."""

    def __init__(self, folder: Path, on_error: Callable[[Unreadable], object] = lambda problem: None) -> None:
        self.path = folder / STORE_FOLDER / "labels.log"
        self._on_error = on_error
        self._read_lock = threading.Lock()
        self._state: dict[_Key, Answers] = {}
        self._inode = self._offset = self._line = 0

    def save(
        self, annotator: str, item: Item, answers: Sequence[Answer], questions: Sequence[Question], finish: bool = False
    ) -> None:
        """Store the viewer's changed answers, all or none. They are on disk when this returns.

        Raises ValueError for an answer that does not fit, or for `finish` while a required question is open, and
        OSError if the disk fails.
        """
        on_run = [question for question in questions if question.turns is None]
        stored = self.answers(annotator, item.id)
        on_turns = turn_questions(questions, item, {(answer.question, answer.turn_id) for answer in stored})
        for answer in answers:
            asked = on_run if answer.turn_id is None else on_turns.get(answer.turn_id, [])
            if question := next((question for question in asked if question.name == answer.question), None):
                question.check(answer.value)
            elif answer.value is not None:
                raise ValueError(f"{answer.question} is not asked on {answer.turn_id or 'the whole run'}")
        save = new_save("viewer", annotator, item.id, item, answers)
        if finish:
            all_answers = [*stored, *answers]
            values = {answer.question: answer.value for answer in all_answers if answer.turn_id is None}
            required = [question.name for question in on_run if question.required]
            if unanswered := [name for name in required if _is_blank(values.get(name))]:
                raise ValueError(f"{', '.join(unanswered)} must be answered first")
            save.finished = Finished([question.name for question in questions], turn_ids(item))
        self.append([save])

    def append(self, saves: Sequence[Save]) -> None:
        # The standard encoder escapes half a surrogate pair, which a browser can send and msgspec refuses.
        lines = "".join(json.dumps(msgspec.to_builtins(save), separators=(",", ":")) + "\n" for save in saves).encode()
        self.path.parent.mkdir(exist_ok=True)
        with FileLock(self.path.with_name("lock"), timeout=_LOCK_SECONDS), self.path.open("a+b") as file:
            if size := file.seek(0, os.SEEK_END):
                file.seek(size - 1)
                lines = lines if file.read(1) == b"\n" else _ABANDONED + lines
            file.write(lines)
            file.flush()
            os.fsync(file.fileno())
            if not size and os.name == "posix":
                _sync_folder(self.path.parent)
                _sync_folder(self.path.parent.parent)

    def append_changed(self, saves: Iterable[Save]) -> None:
        """Store those of an import's saves that change something, so that importing again adds nothing."""

        def is_change(save: Save) -> bool:
            stored = self.state(save.source, save.annotator, save.item_id)
            new_answers = {(answer.question, answer.turn_id): answer for answer in save.answers}
            new_values = {
                key: (answer.value, answer.comment)
                for key, answer in new_answers.items()
                if not _is_blank(answer.value)
            }
            stored_values = {key: (answer.value, answer.comment) for key, (answer, _) in stored.by_question.items()}
            return (stored_values, stored.finished) != (new_values, save.finished)

        if changed := list(filter(is_change, saves)):
            self.append(changed)

    def state(self, source: Source, annotator: str, item_id: str) -> Answers:
        with self._read_lock:
            found = self._read_new_lines().get(_Key(source, annotator, item_id), Answers())
            return Answers(dict(found.by_question), found.finished, found.project)

    def answers(self, annotator: str, item_id: str) -> list[Answer]:
        """What the annotator has said of the item in the viewer."""
        return [answer for answer, _ in self.state("viewer", annotator, item_id).by_question.values()]

    def finished(self, annotator: str, questions: Iterable[Question]) -> set[str]:
        """The ids of the items that the annotator finished in the viewer, and whose required answers still stand."""
        required = {(question.name, None) for question in questions if question.required}
        with self._read_lock:
            return {
                key.item_id
                for key, found in self._read_new_lines().items()
                if key[:2] == ("viewer", annotator)
                and found.finished is not None
                and required <= found.by_question.keys()
            }

    def label_sets(self) -> list[LabelSet]:
        with self._read_lock:
            return [
                LabelSet(key.source, key.annotator, key.item_id, _labels(key, found), found.finished)
                for key, found in self._read_new_lines().items()
                if found.by_question or found.finished is not None
            ]

    def _read_new_lines(self) -> dict[_Key, Answers]:
        try:
            with self.path.open("rb") as file:
                status = os.fstat(file.fileno())
                if status.st_ino != self._inode or status.st_size < self._offset:
                    self._state, self._inode, self._offset, self._line = {}, status.st_ino, 0, 0
                file.seek(self._offset)
                for line in file:
                    if not line.endswith(b"\n"):
                        break
                    self._offset, self._line = self._offset + len(line), self._line + 1
                    self._read_line(line)
        except (FileNotFoundError, NotADirectoryError):
            self._state, self._inode = {}, 0
        except OSError as error:
            self._on_error(Unreadable(str(self.path), error.strerror or str(error)))
        return self._state

    def _read_line(self, line: bytes) -> None:
        if line.endswith(_ABANDONED) or not line.strip():
            return
        try:
            record = loads(line)
            if isinstance(record, dict) and isinstance(version := record.get("version"), int) and version > _VERSION:
                raise ValueError(f"it has version {version}, and this release reads {_VERSION}; upgrade otel-runtree")
            save = msgspec.convert(record, Save)
        except ValueError as error:
            self._on_error(Unreadable(f"{self.path}:{self._line}", f"cannot read these labels: {error}"))
            return
        key = _Key(save.source, save.annotator, save.item_id)
        if save.replaces or key not in self._state:
            self._state[key] = Answers()
        found = self._state[key]
        for answer in save.answers:
            if _is_blank(answer.value):
                found.by_question.pop((answer.question, answer.turn_id), None)
            else:
                found.by_question[answer.question, answer.turn_id] = answer, save.time
        found.finished, found.project = save.finished or found.finished, save.project


def _is_blank(value: Value) -> bool:
    return value in (None, "", [])


def _labels(key: _Key, found: Answers) -> list[Label]:
    return [
        Label(
            annotator=key.annotator,
            scheme=answer.question,
            value=value,
            level="run" if answer.turn_id is None else "turn",
            item_id=key.item_id,
            turn_id=answer.turn_id,
            store=key.source,
            comment=answer.comment,
            time=time,
            **msgspec.structs.asdict(answer.subject or Subject()),
        )
        for answer, time in found.by_question.values()
        for value in (dict.fromkeys(answer.value) if isinstance(answer.value, list) else [answer.value])
    ]


def _sync_folder(folder: Path) -> None:
    """Sync a folder, without which a file that was just created in it may be lost in a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
