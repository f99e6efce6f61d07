"""Our own label store, format version 2: `.labels/labels.log` beside the items, one line of JSON for each save.

The viewer writes here, and so does `labels --import`. A line holds only the answers that it changes, and the last
answer to a question counts. It records the turns that the annotator saw, by which an answer finds its turn again and is
known to be stale. An answer carries a copy of what it is about, so it outlives its item.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import msgspec
from msgspec import Struct

from otel_runtree.labels.log import Log
from otel_runtree.labels.rows import Label, LabelSet, Subject
from otel_runtree.labels.subjects import Subjects
from otel_runtree.model.item import Item
from otel_runtree.model.modes import MODES_FILE, Change, Given, ModesError, present_answers, read_modes
from otel_runtree.model.questions import Value
from otel_runtree.model.seen import Seen, SeenTurn, fingerprint
from otel_runtree.model.span import Unreadable

STORE_FOLDER = ".labels"
FROM_GROUPING = "A note on this run is in this mode."
"""The comment of a yes that grouping a note gave. The store remembers the answer whose place it took."""
Source: TypeAlias = Literal["viewer", "potato", "label-studio", "import"]

_VERSION = 2


class Judged(Struct, omit_defaults=True, gc=False):
    """How `judge` came by an answer. A reply that was no answer is stored too, with a null value."""

    request: str
    """A digest of the run's id, the model and all that it was sent."""
    model: str
    prompt: str
    """A digest of the model and of all that it is sent with every run."""
    examples: list[str] = []
    """The ids of the runs that the model was shown with their answers."""
    cut: int = 0
    """About how many characters of the conversation the model did not get."""


class Answer(Struct, omit_defaults=True, gc=False):
    question: str
    value: Value
    turn_id: str | None = None
    """None for an answer on the whole run."""
    comment: str | None = None
    subject: Subject | None = None
    judged: Judged | None = None


class Finished(Struct, omit_defaults=True):
    """The questions that were asked when an annotator was done with an item."""

    questions: list[str]
    turns: list[str] = []
    """The ids of the turns that the item had. Only version 1 has them, in place of `Save.seen`."""


class LabelledRun(Struct, omit_defaults=True, gc=False):
    """What `forget` finds a run by, once only its labels are left."""

    user: str | None = None
    session: str | None = None
    started_at: str | None = None

    @staticmethod
    def of(item: Item) -> LabelledRun:
        return LabelledRun(item.user_id, item.session_id, item.started_at)


class Save(Struct, kw_only=True, omit_defaults=True):
    """One line of the store."""

    version: int
    time: str
    source: Source
    annotator: str
    item_id: str
    answers: list[Answer]
    run: LabelledRun | None = None
    seen: Seen | None = None
    seen_as_before: bool = False
    """In place of `seen`, if that is the same as in the annotator's last line on the item."""
    replaces: bool = False
    """True if the annotator's earlier answers on the item are withdrawn."""
    undoes: str | None = None
    """The time of a save in the viewer. If that is the annotator's last on the item, it no longer counts."""
    finished: Finished | None = None
    project: int | None = None
    """The number of the Label Studio project that the answers are from."""
    file: str | None = None
    """A digest of the file that the answers were imported from."""


class _Key(NamedTuple):
    source: Source
    annotator: str
    item_id: str


class StoredAnswer(NamedTuple):
    answer: Answer
    time: str
    seen: Seen | None
    file: str | None


@dataclass(slots=True)
class Answers:
    """What one annotator says of one item now."""

    by_question: dict[tuple[str, str | None], StoredAnswer] = field(default_factory=dict)
    """By the question's name and the id that the turn had."""
    finished: dict[str, Seen] = field(default_factory=dict)
    """As in `LabelSet`."""
    project: int | None = None
    last_save: tuple[str, Answers] | None = None
    """The time of the last save in the viewer, and what was stored before it."""
    withdrawn: dict[str, str] = field(default_factory=dict)
    """When each answer on the whole run was taken back. That also ends those under a failure mode's former names."""
    time: str = ""
    """When the annotator last saved anything on the item."""
    seen: Seen | None = None
    """The turns that they saw then, which a line with `seen_as_before` refers to."""
    before_grouping: dict[str, StoredAnswer | None] = field(default_factory=dict)
    """For each yes that grouping gave, by the name that it is stored under, the answer whose place it took."""

    def copy(self) -> Answers:
        tables = dict(self.by_question), dict(self.finished), self.project, self.last_save, dict(self.withdrawn)
        return Answers(*tables, self.time, self.seen, dict(self.before_grouping))


def store_folder(path: Path) -> Path:
    """The folder whose labels belong to a path that a user names: the folder itself, or the one that holds the file."""
    return path if path.is_dir() else path.parent


def file_version(path: Path) -> tuple[int, int, int] | None:
    """A value that changes when the file is written or replaced, or None if the file cannot be found."""
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def new_save(
    source: Source, annotator: str, item_id: str, subjects: Subjects | None, answers: Iterable[Answer]
) -> Save:
    """A line for the store by someone who has seen the item as it is now. Each answer's subject is filled in."""
    with_subjects = [
        msgspec.structs.replace(answer, subject=answer.subject or subjects.get(answer.turn_id))
        if subjects and answer.value is not None
        else answer
        for answer in answers
    ]
    return Save(
        version=_VERSION,
        time=store_time(datetime.now(UTC)),
        source=source,
        annotator=annotator,
        item_id=item_id,
        answers=with_subjects,
        run=LabelledRun.of(subjects.item) if subjects else None,
        seen=subjects.seen if subjects else None,
    )


def store_time(moment: datetime) -> str:
    """The form of a save's time, in which later times compare greater as text."""
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


class LabelStore:
    """Safe for threads and processes. Each read takes in only the lines that were added since the one before."""

    def __init__(self, folder: Path, on_error: Callable[[Unreadable], object] = lambda problem: None) -> None:
        self.path = folder / STORE_FOLDER / "labels.log"
        self._folder, self._on_error = folder, on_error
        self._read_lock = threading.Lock()
        self._state: dict[_Key, Answers] = {}
        self._history: list[Change] = []
        self._modes_version: tuple[int, int, int] | None = None
        self.log = Log(self.path, Save, _VERSION, "labels", on_error, _ids_of)

    def append(self, saves: Sequence[Save]) -> None:
        self.log.append(saves)

    def append_changed(self, saves: Iterable[Save]) -> None:
        """Store those of an import's saves that change something, so that importing again adds nothing."""

        def is_change(save: Save) -> bool:
            stored = self.state(save.source, save.annotator, save.item_id)
            return _without_times(stored) != _without_times(_after(stored, save))

        if changed := list(filter(is_change, saves)):
            self.append(changed)

    def state(self, source: Source, annotator: str, item_id: str) -> Answers:
        with self._read_lock:
            found = self._read_new_lines().get(_Key(source, annotator, item_id), Answers())
            return _under_present_names(found.copy(), self._mode_history())

    def answer_without_grouping(self, annotator: str, item_id: str, mode: str) -> StoredAnswer | None:
        """What an annotator's answer to a mode would be if they had grouped no note, into it or into its parts."""
        with self._read_lock:
            found = self._read_new_lines().get(_Key("viewer", annotator, item_id), Answers()).copy()
            history = self._mode_history()
        for name, earlier in found.before_grouping.items():
            del found.by_question[name, None]
            found.by_question |= {(name, None): earlier} if earlier else {}
        return _under_present_names(found, history).by_question.get((mode, None))

    def label_sets(
        self, of: tuple[Source, str] | None = None, on: Callable[[str], bool] = lambda item_id: True
    ) -> list[LabelSet]:
        """Everyone's, or only those of one source and annotator, on the items whose ids `on` accepts."""
        with self._read_lock:
            history = self._mode_history()
            return [
                _label_set(key, _under_present_names(found, history))
                for key, found in self._read_new_lines().items()
                if (found.by_question or found.finished)
                and of in (None, (key.source, key.annotator))
                and on(key.item_id)
            ]

    def saves(self) -> Iterator[Save]:
        """Every line that can be read, also those that later ones have replaced."""
        return self.log.lines()

    def _mode_history(self) -> list[Change]:
        """The file also lists every grouped note, so it is too large to parse again for each line of an import."""
        try:
            if (version := file_version(self._folder / MODES_FILE)) is None or version != self._modes_version:
                self._history, self._modes_version = read_modes(self._folder).history, version
            return self._history
        except ModesError as error:
            self._on_error(Unreadable(str(self.path), f"its failure modes may have former names: {error}"))
            return []

    def _read_new_lines(self) -> dict[_Key, Answers]:
        for save in self.log.new_lines(on_restart=self._state.clear):
            key = _Key(save.source, save.annotator, save.item_id)
            self._state[key] = _after(self._state.get(key) or Answers(), save)
        return self._state


def _ids_of(save: Save) -> list[str]:
    return [save.item_id, *(answer.subject.trace_id or "" for answer in save.answers if answer.subject)]


def is_blank(value: Value) -> bool:
    return value in (None, "", [])


def _after(found: Answers, save: Save) -> Answers:
    """Apply a save. `found` is not changed."""
    if save.undoes is not None:
        return found.last_save[1] if found.last_save and found.last_save[0] == save.undoes else found
    last_save = (save.time, found) if save.source == "viewer" else None
    found, seen = Answers() if save.replaces else found.copy(), found.seen if save.seen_as_before else save.seen
    if save.version == 1 and save.finished:
        # The page of that version showed every earlier answer, so finishing confirmed them all.
        seen = tuple(map(SeenTurn, save.finished.turns))
        found.by_question = {key: stored._replace(seen=seen) for key, stored in found.by_question.items()}
    for answer in save.answers:
        if answer.turn_id is None and answer.comment == FROM_GROUPING and not is_blank(answer.value):
            found.before_grouping.setdefault(answer.question, found.by_question.get((answer.question, None)))
        elif answer.turn_id is None:
            found.before_grouping.pop(answer.question, None)
        if is_blank(answer.value):
            found.by_question.pop((answer.question, answer.turn_id), None)
            found.withdrawn |= {answer.question: save.time} if answer.turn_id is None else {}
        else:
            found.by_question[answer.question, answer.turn_id] = StoredAnswer(answer, save.time, seen, save.file)
    if save.finished and seen is not None:
        found.finished |= dict.fromkeys(save.finished.questions, seen)
    found.project, found.last_save, found.time, found.seen = save.project, last_save, save.time, seen
    return found


def _under_present_names(found: Answers, history: Sequence[Change]) -> Answers:
    """The answers once failure modes have been renamed, merged and deleted. `found` is not changed.

    `current.under_present_names` applies the same rule to rows, which cannot show that an answer was taken back.
    """
    if not any(change.sources for change in history):
        return found
    on_run = {name: stored for (name, turn_id), stored in found.by_question.items() if turn_id is None}
    given = [Given(name, None, time) for name, time in found.withdrawn.items() if name not in on_run]
    given += [Given(name, stored.answer.value, stored.time) for name, stored in on_run.items()]
    present, renamed = present_answers(history, given), found.copy()
    renamed.by_question = {}
    for (name, turn_id), stored in found.by_question.items():
        if turn_id is not None:
            renamed.by_question[name, turn_id] = stored
        elif now := present.get(name):
            answer = msgspec.structs.replace(stored.answer, question=now.name)
            renamed.by_question[now.name, None] = stored._replace(answer=answer, time=now.time)
    return renamed


def _without_times(found: Answers) -> object:
    answers = {
        key: (answer.value, answer.comment, answer.judged, seen)
        for key, (answer, _, seen, _) in found.by_question.items()
    }
    return answers, dict(found.finished)


def _label_set(key: _Key, found: Answers) -> LabelSet:
    # Hashing the turns again for each of a long run's many answers would take quadratic time.
    seen_lists = {id(stored.seen): stored.seen for stored in found.by_question.values() if stored.seen is not None}
    by_identity = {identity: fingerprint(seen) for identity, seen in seen_lists.items()}
    labels = [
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
            cut=answer.judged.cut if answer.judged else None,
            prompt=answer.judged.prompt if answer.judged else None,
            seen=None if seen is None else by_identity[id(seen)],
            **msgspec.structs.asdict(answer.subject or Subject()),
        )
        for answer, time, seen, _ in found.by_question.values()
        for value in (dict.fromkeys(answer.value) if isinstance(answer.value, list) else [answer.value])
    ]
    answers = (stored.answer for stored in found.by_question.values())
    examples = {answer.question: answer.judged.examples for answer in answers if answer.judged}
    return LabelSet(
        *key, labels, dict(zip(by_identity.values(), seen_lists.values(), strict=True)), dict(found.finished), examples
    )
