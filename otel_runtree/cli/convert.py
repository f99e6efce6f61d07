"""`otel-runtree convert`."""

from __future__ import annotations

import os
import sqlite3
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import click

from otel_runtree.cli.flag_sections import SectionedCommand
from otel_runtree.cli.flags import flags_for, warn_of_flags_that_need_spans
from otel_runtree.cli.other_copies import OtherCopies
from otel_runtree.cli.progress import ProgressLine
from otel_runtree.cli.terminal import counted, print_stderr_line, silence_stdout
from otel_runtree.drivers.offline.building import ConvertSettings
from otel_runtree.drivers.offline.convert import finished_traces
from otel_runtree.drivers.offline.inputs import SUFFIXES, TABLE_SUFFIXES
from otel_runtree.drivers.offline.report import Report
from otel_runtree.drivers.offline.sending import Sender
from otel_runtree.model.finished import Feedback
from otel_runtree.model.settings import SettingError, resolve, setting
from otel_runtree.pipeline.build import ItemBuilder, ItemSettings
from otel_runtree.sinks.base import StoresFeedback
from otel_runtree.sinks.settings import SinkSettings
from otel_runtree.sinks.targets import KEEP_SPANS_HELP, NOWHERE_TO_KEEP_SPANS, keeps_spans, open_sink, target_name
from otel_runtree.storage import kept_spans

_SKIPPED = {
    "no_agent_work": ("trace", "with no agent, model or tool span"),
    "no_spans": ("trace", "with log records but no span"),
    "sampled_out": ("trace", "outside the sample"),
    "predicate": ("trace", "that the predicate turned down"),
    "late_score": ("score", "whose trace is not in the input; a folder or a file as target keeps such scores"),
    "untraced_score": ("score", "with no trace id, and no response id that the spans of exactly one trace have"),
    "untraced_log": ("log record", "with no trace id"),
    "has_transcript": ("session", "in OTLP, whose transcript was converted instead"),
    "other_signal": ("request", "of metrics or profiles"),
    "other_kind": ("file", "of JSON or tables in which no trace was found"),
    "other_name": ("file", f"without {', '.join(SUFFIXES + TABLE_SUFFIXES[:-1])} or {TABLE_SUFFIXES[-1]} in the name"),
}


@dataclass(frozen=True)
class _Settings(ConvertSettings):
    to: tuple[str, ...] = setting(
        (),
        "A folder, a .jsonl file, - (the default), or the URL of a server. Repeat it for several.",
        many=True,
    )
    keep_spans: bool = setting(False, KEEP_SPANS_HELP, bool)


class _Stderr:
    """The command's progress line and messages, which share the standard error."""

    def __init__(self) -> None:
        self.progress = ProgressLine()
        self.has_failed = False

    def print(self, message: object) -> None:
        self.progress.clear()
        print_stderr_line(message)

    def fail(self, message: object) -> None:
        self.has_failed = True
        self.print(message)


@click.command(cls=SectionedCommand, sections={"Main options": "--to --by --keep-spans"})
@click.argument("files", nargs=-1, required=True)
@flags_for(_Settings, ItemSettings, SinkSettings)
def convert(files: tuple[str, ...], **given: Any) -> None:
    """Turn trace files into items: one JSON object for each run.

    FILES are files, folders, or - for the standard input. They may hold OTLP traces and logs (JSON, JSON Lines or
    protobuf), Jaeger or Tempo downloads, console exporter output, flat span lists, exports of Langfuse, Phoenix,
    MLflow, LangSmith or Braintrust (JSON, CSV or Parquet), Inspect AI logs, ATIF, chat logs, coding agents'
    transcripts, or items, also compressed with gzip or zstd. One trace may be spread over several.

    What cannot be read is named, the rest is converted, and the exit status is 1.
    """
    settings, sink_settings = resolve(_Settings, given), resolve(SinkSettings, given)
    item_settings = resolve(ItemSettings, given)
    stderr = _Stderr()
    report = Report(stderr.fail, stderr.print, stderr.progress.show)
    targets = {target_name(target): target for target in settings.to or ("-",)}
    for name in targets:
        _refuse_loss_in_place(files, name, settings.keep_spans)
    senders = [
        Sender(name, open_sink(target, sink_settings, keep_spans=settings.keep_spans), stderr.fail)
        for name, target in targets.items()
    ]
    with_spans = any(getattr(sender.sink, "needs_spans", False) for sender in senders)
    keep_spans = any(keeps_spans(sender.sink) for sender in senders)
    if settings.keep_spans and not keep_spans:
        stderr.print(NOWHERE_TO_KEEP_SPANS)
    other_copies = OtherCopies(files, senders, item_settings, sink_settings.sink_ca, stderr.print, stderr.fail)
    builder = ItemBuilder(item_settings, with_spans=with_spans, keep_spans=keep_spans)
    if feedback_senders := [sender for sender in senders if isinstance(sender.sink, StoresFeedback)]:
        report.feedback = partial(_keep_feedback, feedback_senders, other_copies)
    traces = finished_traces(
        files,
        settings.by,
        builder,
        report,
        follow_links=settings.follow_links,
        may_fork=True,
        ca_file=sink_settings.sink_ca,
    )
    shares_terminal = "-" in targets and sys.stdout.isatty()
    with ExitStack() as stack:
        stack.callback(stderr.progress.clear)
        for sender in senders:
            stack.callback(sender.close)
        try:
            for trace in stack.enter_context(closing(traces)):
                if shares_terminal:
                    stderr.progress.clear()
                other_copies.note_item(trace.item)
                for sender in senders:
                    sender.send(trace)
                if all(sender.is_given_up for sender in senders):
                    break
        except (OSError, sqlite3.Error) as error:
            stderr.fail(f"large input waits in the temporary folder (TMPDIR), which failed: {error}")
        except MemoryError:
            stderr.fail("out of memory; each request, JSON document and trace has to fit in it")
    if report.has_items:
        warn_of_flags_that_need_spans(given)
    _print_summary(senders, report, stderr)
    other_copies.finish(has_stored_items=report.has_items)
    sys.exit(1 if stderr.has_failed else 0)


def _refuse_loss_in_place(files: Sequence[str], target: str, keep_spans: bool) -> None:
    """Refuse a target that is also an input, if writing to it would spoil that input."""
    if target != "-" and target in map(target_name, files) and Path(target).is_file():
        raise SettingError(f"cannot use {target} as a target: it is also an input, and items would be appended to it")
    if not os.path.isdir(folder := Path(target, kept_spans.FOLDER)):  # noqa: PTH112 (Path's own test can raise)
        return
    paths = (Path(os.path.realpath(file)) for file in files)
    if not (inputs := [path for path in paths if path.is_relative_to(os.path.realpath(folder))]):
        return
    if not keep_spans:
        raise SettingError(f"cannot use {target} as a target without --keep-spans: the input would be removed")
    for file in (file for path in inputs for file in (path, *path.glob("*.jsonl"))):
        if (header := kept_spans.header_of(file)) and not header.content:
            cause = f"{file.name} was kept without content, so its item would lose turns; convert into a new folder"
            raise SettingError(f"cannot use {target} as a target: {cause}")


def _keep_feedback(senders: list[Sender], other_copies: OtherCopies, feedback: Sequence[Feedback]) -> None:
    other_copies.note_feedback(feedback)
    for sender in senders:
        sender.send_feedback(feedback)


def _print_summary(senders: list[Sender], report: Report, stderr: _Stderr) -> None:
    if any(sender.name == "-" and sender.is_given_up for sender in senders):
        silence_stdout()
    if all(sender.is_pipe_closed for sender in senders):
        return
    for reason, count in sorted((+report.skipped).items()):
        noun, why = _SKIPPED.get(reason, ("trace", f"({reason})"))
        stderr.print(f"skipped {counted(count, noun)} {why}")
    if all(sender.is_given_up for sender in senders) and not any(sender.sent for sender in senders):
        return
    for sender in senders:
        if sender.forgotten:
            stderr.print(f"left out {counted(sender.forgotten, 'run')} that `forget` has erased from {sender.name}")
        if sender.scores_kept:
            stderr.print(f"kept {counted(sender.scores_kept, 'late score')} beside the items in {sender.name}")
        if sender.failed:
            stderr.print(f"wrote {counted(sender.sent, 'item')} to {sender.name}, but not the others")
        elif sender.name != "-" and (sender.sent or not sender.scores_kept):
            stderr.print(f"wrote {counted(sender.sent, 'item')} to {sender.name}")
        elif sender.name == "-" and not sender.sent and not sender.is_pipe_closed and not stderr.has_failed:
            stderr.print("found nothing to make an item of")
