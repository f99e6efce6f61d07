"""`convert`: reads trace files, and builds their items in order."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from otel_runtree.drivers.offline.building import By, ConvertSettings, Job, Outcome, build, jobs, spans_to_build
from otel_runtree.drivers.offline.file_loader import FileLoader
from otel_runtree.drivers.offline.inputs import Input, inputs_of
from otel_runtree.drivers.offline.links import Caller, callers_of
from otel_runtree.drivers.offline.report import Report
from otel_runtree.drivers.offline.store import InputRecord, RecordStore
from otel_runtree.model.finished import FinishedTrace
from otel_runtree.model.item import Item
from otel_runtree.model.settings import reject_unknown, resolve
from otel_runtree.model.span import Unreadable
from otel_runtree.pipeline.build import ItemBuilder, ItemSettings, Skipped

# The message must stay readable. `ConvertError.problems` has them all.
_PROBLEMS_IN_MESSAGE = 10
# Below this many spans, forking costs about what it saves.
_MIN_RECORDS_TO_FORK = 10_000
_LEFT_OUT_BY_CHOICE = ("sampled_out", "predicate")
_NO_AGENT_OBSERVATION = (
    "none of Langfuse's observations here is a generation, a tool or an agent, and no trace has an input or output; "
    "export all types of observation, with their input and output"
)


class ConvertError(ValueError):
    """Some input could not be read. Each of `problems` has a `place` and a `cause`."""

    def __init__(self, *problems: Unreadable) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        more = len(self.problems) - _PROBLEMS_IN_MESSAGE
        return "\n".join(map(str, self.problems[:_PROBLEMS_IN_MESSAGE])) + (f"\nand {more} more" if more > 0 else "")


@dataclass(frozen=True)
class TracePart:
    """What one file holds of one trace. It can be pickled, for a process that runs the same release."""

    trace_id: str
    _records: list[InputRecord] = field(repr=False)


def split_by_trace(content: bytes, *, on_error: Callable[[Unreadable], object] | None = None) -> Iterator[TracePart]:
    """The content of one trace file, as a part for each trace. `convert` takes parts in the place of paths.

    With it, a cluster can read each file anywhere, and bring the parts of a trace together. `on_error` is that of
    `convert`.
    """
    with closing(RecordStore()) as store, _raising_problems(on_error) as error:
        # Other files have the traces, so it is no error if this one holds only metrics.
        FileLoader(store, Report(error, has_items=True)).load([Input(None, content=content)])
        yield from (TracePart(group.key, store.load(group)) for group in store.groups())


def convert(
    *paths: str | os.PathLike[str] | TracePart,
    by: By | None = None,
    follow_links: bool | None = None,
    on_error: Callable[[Unreadable], object] | None = None,
    **settings: Any,
) -> Iterator[Item]:
    """The items of the traces in these files and folders, in the order in which the traces started.

    `by="session"` makes one item of the traces that share a session id, and `follow_links` one of a trace and the
    workers that it started. Unreadable input does not stop the rest: all other items come first, and then ConvertError
    is raised. If `on_error` is given, it is instead called with each problem as that is found.
    """
    reject_unknown(settings, ItemSettings)
    convert_settings = resolve(ConvertSettings, {"by": by, "follow_links": follow_links})
    return _items(paths, convert_settings, ItemBuilder(resolve(ItemSettings, settings)), on_error)


def load(
    *paths: str | os.PathLike[str], by: By = "trace", on_error: Callable[[Unreadable], object] | None = None
) -> Iterator[Item]:
    """The stored items in these files and folders, each in its newest revision and with its late scores.

    Nothing is sampled or redacted, and no `OTEL_RUNTREE_*` variable changes them. Any traces among the files are
    converted with the default settings. `by` and `on_error` are those of `convert`.
    """
    convert_settings = resolve(ConvertSettings, {"by": by, "follow_links": False})
    return _items(paths, convert_settings, ItemBuilder(ItemSettings(), changes_stored=False), on_error)


def _items(
    paths: Sequence[str | os.PathLike[str] | TracePart],
    convert_settings: ConvertSettings,
    builder: ItemBuilder,
    on_error: Callable[[Unreadable], object] | None,
) -> Iterator[Item]:
    by, follow_links = convert_settings.by, convert_settings.follow_links
    with _raising_problems(on_error) as error:
        for finished in finished_traces(paths, by, builder, Report(error), follow_links=follow_links):
            yield finished.item


@contextmanager
def _raising_problems(on_error: Callable[[Unreadable], object] | None) -> Iterator[Callable[[Unreadable], object]]:
    """Give `on_error`, or without it a function that keeps the problems for a ConvertError at the end of the block."""
    problems: list[Unreadable] = []
    yield on_error or problems.append
    if problems:
        raise ConvertError(*problems)


def finished_traces(
    paths: Sequence[str | os.PathLike[str] | Input | TracePart],
    by: By,
    builder: ItemBuilder,
    report: Report,
    *,
    follow_links: bool = False,
    may_fork: bool = False,
    ca_file: Path | None = None,
) -> Generator[FinishedTrace, None, None]:
    """Read everything, since any file may hold part of any trace, and then build item by item."""
    with closing(RecordStore()) as store:
        loader, has_item = FileLoader(store, report), False
        for part in (part for part in paths if isinstance(part, TracePart)):
            store.add(part._records, 0, part.trace_id)
        loader.load(inputs_of((path for path in paths if not isinstance(path, TracePart)), report, ca_file))
        report.has_items |= store.has_items
        done, callers = 0, _callers(store, report) if follow_links else {}
        for job, outcome in _outcomes(store, jobs(store, by, callers, builder), builder, may_fork):
            done += job.record_count
            report.progress("converting", done, store.record_count)
            if isinstance(outcome, FinishedTrace):
                has_item = True
                yield outcome
            elif isinstance(outcome, Unreadable):
                report.error(outcome)
            else:
                _report_skipped(job, outcome, report)
        if loader.langfuse_file and not has_item and report.skipped.keys().isdisjoint(_LEFT_OUT_BY_CHOICE):
            report.error(Unreadable(loader.langfuse_file, _NO_AGENT_OBSERVATION))


def _callers(store: RecordStore, report: Report) -> dict[str, Caller]:
    callers, ambiguous = callers_of(spans_to_build(group.key, store.load(group)) for group in store.groups())
    if ambiguous:
        cause = f"{ambiguous:,} of the traces link to several others, and so stay items of their own"
        report.notice(Unreadable("--follow-links", cause))
    elif not callers and not store.has_items:
        report.notice(Unreadable("--follow-links", "no span links to another trace whose spans are in the input"))
    return callers


def _report_skipped(job: Job, skipped: Skipped, report: Report) -> None:
    # The scores that judge other traces were added to those when the files were read.
    feedback = [late for late in skipped.feedback if late.trace_id == job.groups[0].key]
    if not skipped.feedback:
        report.skipped[skipped.reason] += 1
    elif feedback and report.feedback:
        report.feedback(feedback)
    else:
        report.skipped["late_score"] += len(feedback)


def _outcomes(
    store: RecordStore, pending: Iterator[Job], builder: ItemBuilder, may_fork: bool
) -> Iterator[tuple[Job, Outcome]]:
    build_job = partial(build, store=store, builder=builder)
    if may_fork and store.record_count >= _MIN_RECORDS_TO_FORK:
        from otel_runtree.drivers.offline.workers import in_workers

        return in_workers(build_job, pending)
    return ((job, build_job(job)) for job in pending)
