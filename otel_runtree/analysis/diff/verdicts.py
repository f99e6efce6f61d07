"""Whether an attempt passed, by people's labels, a judge's, its scores or its status."""

from __future__ import annotations

import operator
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from otel_runtree.analysis.diff.attempts import Attempt
from otel_runtree.analysis.index import Index
from otel_runtree.analysis.sql_functions import commonest, is_same_answer
from otel_runtree.labels.current import mode_history
from otel_runtree.labels.rows import JUDGES_STORE
from otel_runtree.model.item_parts import Score
from otel_runtree.model.modes import NO, YES
from otel_runtree.model.questions import DEFAULT_QUESTIONS, QuestionsError, load_questions
from otel_runtree.model.settings import SettingError
from otel_runtree.pipeline.signals.scores import passes

Source: TypeAlias = Literal["person", "judge", "score", "status"]
SOURCES: tuple[Source, ...] = ("person", "judge", "score", "status")
"""The most trusted comes first."""
Evidence: TypeAlias = dict[Source, dict[str, bool]]
"""For each source, whether the attempt passed by each judge or score. People and the status have one entry each."""

_BOUND = re.compile(r"([<>]=?) ?(-?\d*\.?\d+)")
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_ANSWERS_LISTED = 9
_PARTLY = re.compile(r"partial(ly)?\b.*|partly\b.*", re.IGNORECASE)
_LABELS = "SELECT id, store, annotator, part, value FROM labels WHERE question = ? AND turn_id IS NULL"
_QUESTIONS = "SELECT DISTINCT question FROM labels WHERE turn_id IS NULL AND kind != 'note'"
_SCORES = (
    "SELECT id, name, value, label FROM scores CROSS JOIN copies USING (number) "
    "WHERE NOT superseded AND name = coalesce(:name, name)"
)
_SCALES = (
    "SELECT name FROM scores WHERE value > 1 "
    "UNION SELECT question FROM labels WHERE kind IN ('point', 'number') AND value > 1"
)


class Rule(NamedTuple):
    question: str | None = None
    """A question or a score. Without one, the main question decides, then every score, and then the status."""
    passing: Sequence[str] = ()
    """The answers that pass, or bounds such as `>=4`. Without any, the answer's own word decides."""


class Verdicts:
    """The verdicts on the runs of some indexes. Raises SettingError if the rule's question decides nothing."""

    def __init__(self, indexes: Sequence[Index], rule: Rule) -> None:
        folders = [folder for index in indexes for folder in index.folders]
        self._rule, self._modes = rule, {change.target for folder in folders for change in mode_history(folder)}
        answered = _names(indexes, _QUESTIONS)
        self.question = rule.question or _main_question(folders, answered)
        self.unread_answers: Counter[str] = Counter()
        """The answers to the question that neither pass nor fail."""
        self.other_questions = sorted(answered - {self.question})
        self._has_passing_answer = False
        self._scales = _names(indexes, _SCALES)
        self._by_item = {index: self._read(index) for index in dict.fromkeys(indexes)}
        if (rule.question and not any(self._by_item.values())) or (rule.passing and not self._has_passing_answer):
            raise SettingError(self._why_nothing_decides(indexes))

    def of(self, index: Index, attempt: Attempt) -> Evidence:
        """One failing trace fails the attempt.

        A label passes it only if each trace that has steps has one, and a score only if each trace that crashed does.
        """
        by_item, evidence = self._by_item[index], Evidence()
        for trace in attempt.traces:
            for (source, name), passed in by_item.get(trace.id, {}).items():
                verdicts = evidence.setdefault(source, {})
                verdicts[name] = passed and verdicts.get(name, True)
        if evidence and len(attempt.traces) > 1:
            with_steps = {step.item_id for step in attempt.steps}
            crashed = {trace.id for trace in attempt.traces if trace.status == "error"}
            for source, verdicts in evidence.items():
                needed = [by_item.get(item_id, {}) for item_id in (crashed if source == "score" else with_steps)]
                evidence[source] = {
                    name: passed
                    for name, passed in verdicts.items()
                    if not passed or all((source, name) in found for found in needed)
                }
        if any(trace.status == "error" for trace in attempt.traces):
            evidence["status"] = {"": False}
        elif not self._rule.question and attempt.traces[-1].status == "success":
            evidence["status"] = {"": True}
        return {source: verdicts for source, verdicts in evidence.items() if verdicts}

    def _read(self, index: Index) -> dict[str, dict[tuple[Source, str], bool]]:
        votes: defaultdict[tuple[str, Source, str], dict[str | None, list[bool]]] = defaultdict(dict)
        for item_id, store, annotator, part, value in index.query(_LABELS, [self.question]):
            source: Source = "judge" if store == JUDGES_STORE else "person"
            if (passed := self._answer_passes(value, source)) is None:
                self.unread_answers[str(value)] += 1
            else:
                votes[item_id, source, annotator if source == "judge" else ""].setdefault(part, []).append(passed)
        found: defaultdict[str, dict[tuple[Source, str], bool]] = defaultdict(dict)
        part_counts = dict(index.query("SELECT id, count(*) FROM part_labels GROUP BY id"))
        for (item_id, source, name), by_part in votes.items():
            majorities = list(map(commonest, by_part.values()))
            # A stored session may have been labelled trace by trace, and then one trace's pass does not pass it.
            is_whole = None in by_part or len(by_part) >= part_counts.get(item_id, 0)
            if False in majorities or (is_whole and None not in majorities):
                found[item_id][source, name] = all(majorities)
        for item_id, name, value, label in index.query(_SCORES, {"name": self._rule.question}):
            if (passed := self._score_passes(Score(name=name, value=value, label=label))) is not None:
                found[item_id]["score", name] = passed and found[item_id].get(("score", name), True)
            elif self._rule.question:
                self.unread_answers[label or f"{value or 0:g}"] += 1
        return found

    def _answer_passes(self, value: object, source: Source) -> bool | None:
        if self._rule.passing:
            return self._is_passing(value)
        if self.question in self._modes and value in (YES, NO):
            return value == NO
        if not isinstance(value, int | float):
            return self._score_passes(Score(name=self.question, label=str(value)))
        # A person's number is a point on a scale that starts at 1.
        return self._score_passes(Score(name=self.question, value=value)) if source == "judge" else None

    def _score_passes(self, score: Score) -> bool | None:
        if self._rule.passing and score.name == self.question:
            return self._is_passing(score.label) or self._is_passing(score.value)
        if _PARTLY.fullmatch(score.label or ""):
            return False
        # Where some values exceed 1, a 1 is the bottom of a scale and not the top.
        return passes(Score(name=score.name, label=score.label) if score.name in self._scales else score)

    def _is_passing(self, value: object) -> bool:
        is_passing = value is not None and any(_fits(value, wanted) for wanted in self._rule.passing)
        self._has_passing_answer |= is_passing
        return is_passing

    def _why_nothing_decides(self, indexes: Sequence[Index]) -> str:
        # A misspelt answer would fail every run on both sides, and then no case could break.
        if self._rule.passing:
            return (
                f"no answer to {self.question} meets --passes {', '.join(self._rule.passing)}; check it and --question"
            )
        if self.unread_answers:
            answers = ", ".join(sorted(answer for answer, _ in self.unread_answers.most_common(_ANSWERS_LISTED)))
            return f"cannot tell which answers to {self.question} pass ({answers}); name them with --passes"
        known = ", ".join(sorted({*self.other_questions, *_names(indexes, "SELECT DISTINCT name FROM scores")}))
        return f"no run has a label or a score named {self.question!r}; they have {known or 'none'}"


def _names(indexes: Iterable[Index], query: str) -> set[str]:
    return {name for index in indexes for [name] in index.query(query)}


def _main_question(folders: Iterable[Path], answered: set[str]) -> str:
    """The first single choice on the whole run that the folders ask and that has an answer, else the built-in one."""
    questions = []
    for folder in folders:
        # The commands that ask the questions report a mistake in their file.
        with suppress(QuestionsError):
            choices = [asked for asked in load_questions(folder) if asked.type == "choice" and not asked.turns]
            questions += choices[:1]
    return next((asked.name for asked in questions if asked.name in answered), DEFAULT_QUESTIONS[0].name)


def _fits(value: object, wanted: str) -> bool:
    if bound := _BOUND.fullmatch(wanted):
        return isinstance(value, int | float) and _COMPARISONS[bound[1]](value, float(bound[2]))
    # SQLite has stored true and false as 1 and 0.
    return is_same_answer(value, wanted) or is_same_answer(value, {"true": 1, "false": 0}.get(wanted, wanted))
