"""The questions that annotators are asked, the file that holds a user's own, and the turns that each is asked on."""

from __future__ import annotations

import re
import tomllib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import force_setattr

from otel_runtree.model.dialogue import ASIDE
from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import Turn
from otel_runtree.model.modes import MODES_FILE, NO, YES, Mode, read_modes

QUESTIONS_FILE = "questions.toml"
STEP_TYPES = ("system", "user", "thought", "action", "observation", "error", "answer", ASIDE)

Value: TypeAlias = str | int | float | bool | list[str] | None
"""An answer: an option, a list of options, a point of a scale, or text. None takes an answer back."""

_FILE_VERSION = 1
# The name becomes a form field in Potato, a tag's name in Label Studio and a value in SQL.
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
# An annotator chooses a point of a scale with one digit key.
_MAX_SCALE = 9
# This is far more than anyone types, and keeps a mistaken paste out of a file that is never compacted.
_MAX_TEXT = 20_000

_Names: TypeAlias = Annotated[tuple[str, ...], Meta(min_length=1)]


class QuestionsError(ValueError):
    """The questions file cannot be used. The message names the file and the cause."""


class Binding(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Which turns a question is asked on. A turn must match every key that is given."""

    step_types: _Names | None = None
    agents: _Names | None = None
    tools: _Names | None = None
    runs: _Names | None = None
    sub_agents: bool = False

    def __post_init__(self) -> None:
        # A tool's result names the tool too. The default is filled in here so that the configs of Potato and Label
        # Studio, which are written from these keys, also ask only on the call.
        if self.tools and self.step_types is None:
            force_setattr(self, "step_types", ("action",))

    def matches(self, turn: Turn, sub_agent_names: set[str]) -> bool:
        step_type = ASIDE if turn.aside else turn.step_type
        wanted = (self.step_types, step_type), (self.agents, turn.agent_id), (self.tools, turn.tool)
        return (
            not turn.context
            and all(names is None or name in names for names, name in (*wanted, (self.runs, turn.run_id)))
            and (not self.sub_agents or turn.agent_id in sub_agent_names)
        )


class Question(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str
    type: Literal["choice", "multiple", "scale", "text"]
    prompt: str = ""
    options: tuple[str, ...] = ()
    size: Annotated[int, Meta(ge=2, le=_MAX_SCALE)] = 5
    """A scale runs from 1 to this. `low` and `high` name its ends."""
    low: str = ""
    high: str = ""
    required: bool = False
    turns: Binding | None = None
    """None for a question on the whole run."""

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise ValueError(f"the name {self.name!r} must be a letter followed by at most 63 letters, digits or '_'")
        if (self.type in ("choice", "multiple")) != bool(self.options):
            raise ValueError(f"a {self.type} question {'takes no' if self.options else 'needs'} `options`")
        if len(set(self.options)) < len(self.options) or not all(map(str.strip, self.options)):
            raise ValueError("an option is empty or stands twice")
        if self.required and self.turns is not None:
            raise ValueError("only a question on the whole run can be `required`")
        for step_type in (self.turns and self.turns.step_types) or ():
            if step_type not in STEP_TYPES:
                raise ValueError(f"{step_type!r} is not a step type; the types are {', '.join(STEP_TYPES)}")

    def fits(self, value: Any) -> bool:
        """Whether the value answers the question. A stored answer may not, once the question has been edited."""
        if self.type == "choice":
            return value in self.options
        if self.type == "multiple":
            return isinstance(value, list) and all(option in self.options for option in value)
        if self.type == "scale":
            return type(value) is int and 1 <= value <= self.size
        return isinstance(value, str) and len(value) <= _MAX_TEXT

    def check(self, value: Any) -> None:
        """Raise ValueError unless the value answers this question or takes an answer back."""
        if value is not None and not self.fits(value):
            expected = {
                "choice": f"one of {', '.join(self.options)}",
                "multiple": f"any of {', '.join(self.options)}",
                "scale": f"a whole number from 1 to {self.size}",
                "text": f"at most {_MAX_TEXT} characters",
            }
            raise ValueError(f"{self.name} takes {expected[self.type]}")


DEFAULT_QUESTIONS = (
    Question(
        name="verdict",
        type="choice",
        prompt="Did the run do what the user asked?",
        options=("success", "partial", "failure"),
        required=True,
    ),
    Question(
        name="step_errors",
        type="multiple",
        prompt="Errors in this step",
        options=("wrong_tool", "bad_arguments", "bad_reasoning", "made_up", "unnecessary", "unsafe"),
        turns=Binding(step_types=("action", "thought")),
    ),
    Question(
        name="delegation",
        type="scale",
        prompt="How well was the task carried out?",
        low="badly",
        high="fully",
        turns=Binding(step_types=("answer",), sub_agents=True),
    ),
)


class _File(Struct, forbid_unknown_fields=True):
    question: Annotated[tuple[Question, ...], Meta(min_length=1)]
    version: int = _FILE_VERSION


class ModeQuestion(Question, frozen=True, kw_only=True):
    """Asks whether a run has a failure mode."""

    title: str
    definition: str

    @classmethod
    def of(cls, mode: Mode) -> ModeQuestion:
        prompt = f'Does the run show the failure "{mode.title}"? {mode.definition}'
        return cls(
            name=mode.name,
            type="choice",
            prompt=prompt,
            options=(YES, NO),
            title=mode.title,
            definition=mode.definition,
        )


def load_questions(folder: Path, path: Path | None = None) -> tuple[Question, ...]:
    """The questions in `path`, else in the folder's `questions.toml`, else the defaults, and then its failure modes."""
    has_file = path is not None or (folder / QUESTIONS_FILE).exists()
    questions = read_questions(path or folder / QUESTIONS_FILE) if has_file else DEFAULT_QUESTIONS
    modes = mode_questions(folder)
    for name in {question.name for question in questions}.intersection(mode.name for mode in modes):
        raise QuestionsError(f"{name} is a failure mode in {folder / MODES_FILE}; give the question another name")
    return (*questions, *modes)


def mode_questions(folder: Path) -> list[ModeQuestion]:
    try:
        return [ModeQuestion.of(mode) for mode in read_modes(folder).modes]
    except ValueError as error:
        raise QuestionsError(str(error)) from None


def note_question(questions: Iterable[Question]) -> Question:
    """The question that notes are stored under. It can be answered on the run, and on any turn that is not replayed.

    A user's own text question of that name serves as it. One of another type keeps its name, and ours gains a `_`.
    """
    by_name, name = {question.name: question for question in questions}, "note"
    while name in by_name and by_name[name].type != "text":
        name += "_"
    return by_name.get(name) or Question(name=name, type="text", prompt="Note")


def with_note(questions: Sequence[Question]) -> list[Question]:
    return list(dict.fromkeys([*questions, note_question(questions)]))


def read_questions(path: Path) -> tuple[Question, ...]:
    try:
        content = tomllib.loads(path.read_text("utf-8-sig"))
        if isinstance(version := content.get("version"), int) and version > _FILE_VERSION:
            raise ValueError(f"it has version {version}, and this release reads {_FILE_VERSION}; upgrade otel-runtree")
        questions = msgspec.convert(content, _File).question
    except OSError as error:
        raise QuestionsError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise QuestionsError(f"cannot use {path}: save it as UTF-8") from None
    except ValueError as error:
        raise QuestionsError(f"cannot use {path}: {error}") from None
    name, count = Counter(question.name for question in questions).most_common(1)[0]
    if count > 1:
        raise QuestionsError(f"cannot use {path}: {count} questions have the name {name}")
    return questions


def turn_questions(
    questions: Iterable[Question], item: Item, answered: Collection[tuple[str, str | None]] = ()
) -> dict[str, list[Question]]:
    """The questions that are asked on each turn, by turn id. A replayed turn has none: it belongs to another trace.

    `answered` has the question and the turn id of an annotator's labels. A question stays on a turn that it no longer
    matches, such as one that was labelled before it was known to be an aside, so that the label can be changed.
    """
    bound, names = [(question, question.turns) for question in questions if question.turns], sub_agents(item)
    asked = {}
    for position, turn in enumerate(item.conversation):
        key = turn_key(turn, position)
        asked[key] = [
            question for question, binding in bound if binding.matches(turn, names) or (question.name, key) in answered
        ]
    return {turn_id: some for turn_id, some in asked.items() if some}


def turn_key(turn: Turn, position: int) -> str:
    """The key under which a turn's labels are stored. The fallbacks are Potato's, for turns that we did not write."""
    return turn.turn_id or str((turn.extra or {}).get("step_id") or f"t{position}")


def turn_ids(item: Item) -> list[str]:
    return [turn_key(turn, position) for position, turn in enumerate(item.conversation)]


def sub_agents(item: Item) -> set[str]:
    """Every agent that speaks in the dialogue, except the one that the user called."""
    speakers = [turn.agent_id for turn in item.conversation if turn.agent_id and not turn.aside]
    main = [item.agent_name] if item.agent_name in speakers else speakers[:1]
    return set(speakers).difference(main)


class BindingNames:
    """The names that a binding could match in some items, by which a misspelt one is found."""

    def __init__(self) -> None:
        self._known: dict[str, set[str | None]] = {"agents": set(), "tools": set(), "runs": set()}
        self._known["step_types"] = set(STEP_TYPES)
        self._has_items = False

    def add(self, item: Item) -> None:
        self._has_items = True
        for turn in item.conversation:
            self._known["agents"].add(turn.agent_id)
            self._known["tools"].add(turn.tool)
            self._known["runs"].add(turn.run_id)
            self._known["step_types"].add(turn.step_type)

    def warnings(self, questions: Iterable[Question]) -> Iterator[str]:
        for question in questions:
            for key in self._known:
                yield from self.unknown(question.name, key, getattr(question.turns, key, None) or ())

    def unknown(self, question: str, key: str, names: Sequence[str]) -> Iterator[str]:
        """A sentence for each of the names that no turn has under this key of a binding."""
        known = self._known[key]
        for name in names if self._has_items or key == "step_types" else ():
            if name not in known:
                close = get_close_matches(name, sorted(filter(None, known)), n=1)
                hint = f"; did you mean {close[0]!r}?" if close else ""
                yield f"{question} is bound to {key} {name!r}, which no turn has so far{hint}"
