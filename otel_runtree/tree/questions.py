"""Tells the user's own words from the copies that prompt templates and delegations make of them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from otel_runtree.dialects.message import placeholders_in
from otel_runtree.dialects.reader import FieldReader
from otel_runtree.tree.rules import Rule
from otel_runtree.tree.run import Run
from otel_runtree.tree.search import MAX_CANDIDATES, warn_of_limit
from otel_runtree.tree.wording import holds_arguments, restates, same_or_quoted


class RecordedTask(NamedTuple):
    """A bare task, and the outermost run that recorded it."""

    text: str
    run: Run


class Asked(NamedTuple):
    text: str
    is_recorded: bool
    """True if a span around the call recorded the text as its task."""


class Questions:
    def __init__(self, llms: Sequence[Run]) -> None:
        self._llms = llms
        self._tasks: dict[Run, tuple[RecordedTask, ...]] = {}
        self._templates: dict[Run, str | None] = {}
        """For each task that has been shown, the template that it was found in."""
        self._last_task: str | None = None

    def as_asked(self, llm: Run, text: str) -> Asked | Rule:
        """The text to show for a user message that is new to this model call, or the rule that makes it a copy."""
        if _is_delegated_task(llm, text):
            return Rule.DELEGATED_TASK
        for task in self._tasks_above(llm):
            if not _holds(text, task.text):
                continue
            template, _, rest = text.partition(task.text)
            if task.run not in self._templates:
                self._templates[task.run], self._last_task = template, task.text
                return Asked("\n".join([*placeholders_in(template), task.text, *placeholders_in(rest)]), True)
            shown_in = self._templates[task.run]
            is_copy = shown_in != "" if text == task.text else shown_in == template
            return Rule.TASK_COPY if is_copy and llm.previous is None else Asked(text, False)
        return Asked(text, False)

    def is_recorded(self, question: str) -> bool:
        """Whether a question that is being shown is a task that some span recorded."""
        return self._last_task is not None and self._last_task in question

    def is_asked_in(self, llm: Run) -> bool:
        """Whether a task that is still unshown stands in this call's input."""
        return any(self.unshown_task_in(llm, message.text) for message in llm.new_messages if message.role == "user")

    def unshown_task_in(self, llm: Run, text: str) -> str | None:
        unshown = (task.text for task in self._tasks_above(llm) if task.run not in self._templates)
        return next((task for task in unshown if _holds(text, task)), None)

    def task_outside_messages(self, agent: Run, first_llm: Run | None) -> RecordedTask | None:
        """A task that the agent was given and that its first model call does not bring."""
        heard = [message.text for message in first_llm.inputs if message.role == "user"] if first_llm else []
        if not heard and not self._tasks_above(agent) and (last := agent.first(FieldReader.last_question)):
            self._tasks[agent] = (RecordedTask(last, agent),)
        for task in self._tasks_above(agent):
            if task.run in self._templates or any(same_or_quoted(text, task.text) for text in heard):
                continue
            # Beside real messages, a single word is more likely an id than a question.
            if not heard or (" " in task.text and task.text not in self._follow_ups):
                self._templates[task.run], self._last_task = None, task.text
                return task
        return None

    @cached_property
    def _follow_ups(self) -> set[str]:
        """An agent that spans a whole chat may record its last question as its input."""
        return {message.text for llm in self._llms if llm.previous for message in llm.new_messages}

    def add_query(self, agent: Run, retriever: Run) -> None:
        """Where nothing else records the question, the first search often does."""
        if not self._tasks_above(agent) and (query := retriever.first(FieldReader.task)):
            self._tasks[agent] = (RecordedTask(query, retriever),)

    def task_of(self, run: Run) -> str | None:
        """The task that a run recorded. On the top span it may have any name, if the first model call was given it."""
        if (task := _own_task(run)) or run.parent or not self._llms:
            return task
        guess = run.first(FieldReader.sole_text)
        return guess if guess and any(guess in message.text for message in self._llms[0].inputs[-1:]) else None

    def _tasks_above(self, start: Run) -> tuple[RecordedTask, ...]:
        path = []
        run: Run | None = start
        while run and run not in self._tasks:
            path.append(run)
            run = None if run.is_delegated else run.parent
        tasks = self._tasks[run] if run else ()
        for run in reversed(path):
            text = self.task_of(run)
            if text and len(tasks) == MAX_CANDIDATES:
                warn_of_limit(run)
            elif text and all(text != task.text for task in tasks):
                tasks = (*tasks, RecordedTask(text, run))
            self._tasks[run] = tasks
        return tasks


def _own_task(run: Run) -> str | None:
    if run.holds_only_asides:
        return None
    if run.kind == "chain":
        # A wrapper's input is the framework's whole state. Only the outermost is worth parsing.
        if run.is_wrapper and run.parent and run.parent.spans:
            return run.stated("task")  # type: ignore[no-any-return]
    elif run.kind != "agent" or run.is_delegated:
        return None
    return run.first(FieldReader.task)


def _holds(text: str, task: str) -> bool:
    return task in text and restates(text, task)


def _is_delegated_task(llm: Run, text: str) -> bool:
    if llm.opened_by and holds_arguments(text, llm.opened_by.arguments):
        return True
    outer = llm.enclosing_run
    if not outer or (llm.previous and llm.previous.enclosing_run is outer) or not (outer.request or outer.tool):
        return False
    arguments = outer.request.arguments if outer.request else (outer.tool or outer).recorded_arguments()
    return holds_arguments(text, arguments)
