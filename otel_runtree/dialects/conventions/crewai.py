"""CrewAI wraps each task in a prompt template. The bare text is in the task's output, and in the crew's list."""

from __future__ import annotations

import re
from typing import Any

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.facts import SpanFacts
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.values import dig, member, text_or_none

_INPUT = re.compile(r"\{([\w-]+)\}")


def _first_description(value: Any) -> str | None:
    tasks = decoded(value)
    return text_or_none(dig(tasks[0], "description")) if type(tasks) is list and tasks else None


def _with_inputs_filled_in(facts: SpanFacts) -> SpanFacts:
    """The crew's span has the task as it was written, with a `{name}` for each input."""
    attributes = facts.fields.attributes
    task, inputs = _first_description(attributes.get("crew_tasks")), decoded(attributes.get("crew_inputs"))
    if task and type(inputs) is dict:
        task = _INPUT.sub(lambda found: str(inputs.get(found[1], found[0])), task)
        facts.fields.attributes = {**attributes, "crew_tasks": [{"description": task}]}
    return facts


DIALECT = Dialect(
    "crewai",
    fields={
        # OpenLLMetry calls a crew and a task agents too.
        "kind": [
            Key(f"crewai.{what}.id", lambda _: "wrapper", beside="gen_ai.operation.name") for what in ("crew", "task")
        ],
        "task": [
            "crewai.task.description",
            Key("output.value", member("description", parse=text_or_none), beside="task_key"),
            Key("crew_tasks", _first_description),
        ],
        "output": [Key("output.value", member("raw"), beside="crew_key")],
    },
    marks=("crew_inputs",),
    refine=_with_inputs_filled_in,
)
