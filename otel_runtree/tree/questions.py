"""The user's own words, as against the copies that templates and delegations make of them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from otel_runtree.dialects.media import placeholders_in
from otel_runtree.dialects.run import Run
from otel_runtree.tree.wording import alike, holds_arguments, restates

_MOST_TASKS = 4


class Task(NamedTuple):
    """A bare task, and the outermost run that recorded it."""

    text: str
    run: Run


class Questions:
    def __init__(self, llms: Sequence[Run]) -> None:
        self._llms = llms
        self._tasks: dict[Run, tuple[Task, ...]] = {}
        self._templates: dict[Run, str | None] = {}
        """For each task that has been told, the template that it was found in."""

    def as_asked(self, llm: Run, text: str) -> str | None:
        """What to show for a user message that is new to this model call. None if it is only a copy."""
        if _is_delegated_task(llm, text):
            return None
        for task in self._above(llm):
            if not _holds(text, task.text):
                continue
            template, _, rest = text.partition(task.text)
            if task.run not in self._templates:
                self._templates[task.run] = template
                return "\n".join([*placeholders_in(template), task.text, *placeholders_in(rest)])
            told_in = self._templates[task.run]
            is_copy = told_in != "" if text == task.text else told_in == template
            return None if is_copy and llm.previous is None else text
        return text

    def is_asked_in(self, llm: Run) -> bool:
        """Whether a task that is still untold stands in this call's input."""
        untold = [task.text for task in self._above(llm) if task.run not in self._templates]
        return any(_holds(message.text, text) for text in untold for message in llm.news if message.role == "user")

    def unheard(self, agent: Run, first_llm: Run | None) -> Task | None:
        """A task that the agent was given and that its first model call does not bring."""
        heard = [message.text for message in first_llm.inputs if message.role == "user"] if first_llm else []
        if not heard and not self._above(agent) and (last := _last_question(agent)):
            self._tasks[agent] = (Task(last, agent),)
        for task in self._above(agent):
            if task.run in self._templates or any(alike(text, task.text) for text in heard):
                continue
            # Beside real messages, a single word is more likely an id than a question.
            if not heard or (" " in task.text and task.text not in self._follow_ups):
                self._templates[task.run] = None
                return task
        return None

    @cached_property
    def _follow_ups(self) -> set[str]:
        """An agent that spans a whole chat may record its last question as its input."""
        return {message.text for llm in self._llms if llm.previous for message in llm.news}

    def add_query(self, agent: Run, retriever: Run) -> None:
        """Where nothing else records the question, the first search often does."""
        if not self._above(agent) and (query := query_of(retriever)):
            self._tasks[agent] = (Task(query, retriever),)

    def _above(self, start: Run) -> tuple[Task, ...]:
        path = []
        run: Run | None = start
        while run and run not in self._tasks:
            path.append(run)
            run = None if run.is_delegated else run.parent
        tasks = self._tasks[run] if run else ()
        for run in reversed(path):
            text = _own_task(run)
            if text and all(text != task.text for task in tasks):
                tasks = (*tasks[-_MOST_TASKS:], Task(text, run))
            self._tasks[run] = tasks
        return tasks


def query_of(retriever: Run) -> str | None:
    return next(filter(None, (reading.task() for reading in retriever.readings)), None)


def _last_question(agent: Run) -> str | None:
    return next(filter(None, (reading.task(from_history=True) for reading in agent.readings)), None)


def _own_task(run: Run) -> str | None:
    if run.kind == "chain":
        # A wrapper's input is the framework's whole state. Only the outermost is worth parsing.
        if run.wrapper and run.parent and run.parent.readings:
            return run.get("task")  # type: ignore[no-any-return]
    elif run.kind != "agent" or run.is_delegated:
        return None
    return query_of(run)


def _holds(text: str, task: str) -> bool:
    return task in text and restates(text, task)


def _is_delegated_task(llm: Run, text: str) -> bool:
    if llm.opened_by and holds_arguments(text, llm.opened_by.arguments):
        return True
    holder = llm.holder
    if not holder or (llm.previous and llm.previous.holder is holder) or not (holder.request or holder.tool):
        return False
    arguments = holder.request.arguments if holder.request else (holder.tool or holder).recorded_arguments()
    return holds_arguments(text, arguments)
