"""Usage and cost per stage of a coding task, taken from the transcript of the agent that makes the move."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from otel_runtree.model.settings import resolve
from otel_runtree.tasks.events import Event, Task, TaskError, summarise
from otel_runtree.tasks.ledger import LedgerSettings, open_ledger
from otel_runtree.tasks.moves import FIRST_STAGE, checked_name, record

if TYPE_CHECKING:
    from otel_runtree.model.item import Item
    from otel_runtree.sinks.targets import Target

__all__ = ["Event", "Task", "TaskError", "create", "export", "list_tasks", "move", "remove", "show"]


def create(slug: str, stage: str = FIRST_STAGE, **given: Any) -> Event:
    """Begin a task, and set its baseline. It takes the keywords of `move`. Raises TaskError if the task exists."""
    return record(slug, stage, given, source="python", must_be_new=True)


def move(slug: str, stage: str, **given: Any) -> Event:
    """Record a change of stage, with the usage since the task's last one. A task that is not known is created.

    `model`, `tokens_in`, `tokens_out`, `cost` and `actor` each override their own field. `state` is the ledger's
    folder, and `prices` a price file. A failure to capture usage is never raised; it is in the event's `warnings`.
    """
    return record(slug, stage, given, source="python")


def show(slug: str, *, state: str | os.PathLike[str] | None = None) -> Task:
    """The task's timeline and totals. Raises TaskError if there is no such task."""
    with open_ledger(resolve(LedgerSettings, {"state": state}), write=False) as ledger:
        return summarise(ledger.events(slug := checked_name("slug", slug)), ledger.pending(slug))


def list_tasks(*, state: str | os.PathLike[str] | None = None) -> list[Task]:
    """Every task, oldest first."""
    with open_ledger(resolve(LedgerSettings, {"state": state}), write=False) as ledger:
        return [summarise(ledger.events(slug), ledger.pending(slug)) for slug in ledger.slugs()]


def remove(slug: str, *, state: str | os.PathLike[str] | None = None) -> Task:
    """Delete a task from the ledger, and return it as it was. Raises TaskError if there is no such task."""
    with open_ledger(resolve(LedgerSettings, {"state": state}), write=True) as ledger:
        task = summarise(ledger.events(slug := checked_name("slug", slug)), ledger.pending(slug))
        ledger.remove(slug)
    return task


def export(slug: str, *targets: Target, **settings: Any) -> Item:
    """The task as one item whose stages are runs, also written to each target. Settings are `state` and `convert`'s."""
    # Imported here so that a move does not load the item builder and the sinks.
    from otel_runtree.tasks.stages import export_task

    return export_task(checked_name("slug", slug), targets, settings)
