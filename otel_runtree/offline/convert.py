"""`convert`: reads trace files, and builds their items in order."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from otel_runtree.build import ItemBuilder, ItemSettings
from otel_runtree.finished import FinishedTrace
from otel_runtree.item import Item
from otel_runtree.offline.building import By, ConvertSettings, Job, Outcome, build, jobs
from otel_runtree.offline.file_loader import FileLoader
from otel_runtree.offline.inputs import Input, inputs_of
from otel_runtree.offline.report import Report
from otel_runtree.offline.store import RecordStore
from otel_runtree.settings import reject_unknown, resolve
from otel_runtree.span import Unreadable

# The message must stay readable. `ConvertError.problems` has them all.
_PROBLEMS_IN_MESSAGE = 10
# Below this many spans, forking costs about what it saves.
_MIN_ENTRIES_TO_FORK = 10_000


class ConvertError(ValueError):
    """Some input could not be read. Each of `problems` has a `place` and a `cause`."""

    def __init__(self, *problems: Unreadable) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        more = len(self.problems) - _PROBLEMS_IN_MESSAGE
        return "\n".join(map(str, self.problems[:_PROBLEMS_IN_MESSAGE])) + (f"\nand {more} more" if more > 0 else "")


def convert(
    *paths: str | os.PathLike[str],
    by: By | None = None,
    on_error: Callable[[Unreadable], object] | None = None,
    **settings: Any,
) -> Iterator[Item]:
    """The items of the traces in these files and folders, in the order in which the traces started.

    `by="session"` makes one item of the traces that share a session id. Unreadable input does not stop the rest: all
    other items come first, and then ConvertError is raised. If `on_error` is given, it is instead called with each
    problem as that is found.
    """
    reject_unknown(settings, ItemSettings)
    by = resolve(ConvertSettings, {"by": by}).by
    builder = ItemBuilder(resolve(ItemSettings, settings))
    problems: list[Unreadable] = []

    def items() -> Iterator[Item]:
        report = Report(on_error or problems.append)
        yield from (finished.item for finished in finished_traces(paths, by, builder, report))
        if problems:
            raise ConvertError(*problems)

    return items()


def finished_traces(
    paths: Sequence[str | os.PathLike[str] | Input],
    by: By,
    builder: ItemBuilder,
    report: Report,
    *,
    may_fork: bool = False,
) -> Generator[FinishedTrace, None, None]:
    """Read everything, since any file may hold part of any trace, and then build item by item."""
    with closing(RecordStore()) as store:
        FileLoader(store, report).load(inputs_of(paths, report))
        done = 0
        for job, outcome in _outcomes(store, by, builder, may_fork):
            done += job.entries
            report.progress("converting", done, store.entries)
            if isinstance(outcome, FinishedTrace):
                yield outcome
            elif isinstance(outcome, Unreadable):
                report.error(outcome)
            else:
                report.skipped[outcome.reason] += 1


def _outcomes(store: RecordStore, by: By, builder: ItemBuilder, may_fork: bool) -> Iterator[tuple[Job, Outcome]]:
    build_one = partial(build, store=store, builder=builder)
    if may_fork and store.entries >= _MIN_ENTRIES_TO_FORK:
        from otel_runtree.offline.workers import in_workers

        return in_workers(build_one, jobs(store, by))
    return ((job, build_one(job)) for job in jobs(store, by))
