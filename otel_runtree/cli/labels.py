"""`otel-runtree labels`."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import groupby
from pathlib import Path
from typing import Any

import click
from msgspec import Struct

from otel_runtree.cli.flags import questions_option
from otel_runtree.cli.tables import aligned
from otel_runtree.cli.terminal import counted, escape_controls, one_line, print_stderr, write_file
from otel_runtree.drivers.offline.inputs import SUFFIXES
from otel_runtree.labels.agreement import AgreementRow, agreement
from otel_runtree.labels.current import mode_history, under_present_names
from otel_runtree.labels.items import joined_label_sets
from otel_runtree.labels.label_studio_import import fetch_tasks, is_export, label_studio_saves
from otel_runtree.labels.line_import import line_saves, read_records
from otel_runtree.labels.output import to_csv, to_json_lines
from otel_runtree.labels.potato.config import config_questions, own_data_folder, read_config
from otel_runtree.labels.potato.labelled import PotatoLabels
from otel_runtree.labels.potato.project import ProjectError
from otel_runtree.labels.potato.state import PROJECT_FOLDER, state_files
from otel_runtree.labels.rows import Label, LabelCount, LabelSet, summarise
from otel_runtree.labels.store import LabelStore
from otel_runtree.labels.targets.evaluations import evaluations
from otel_runtree.labels.targets.sending import Outcome, open_backend, send
from otel_runtree.model.questions import DEFAULT_QUESTIONS, Question, QuestionsError, load_questions, with_note
from otel_runtree.model.settings import resolve
from otel_runtree.sinks.base import Refused, Unavailable
from otel_runtree.sinks.settings import SinkSettings
from otel_runtree.storage.copies import record_copy

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
_FILE = click.Path(dir_okay=False, allow_dash=True, path_type=Path)
# A free-text scheme has many long values, and the summary gives each scheme only one line.
_VALUES_SHOWN, _VALUE_WIDTH = 8, 24
# A file of the wrong kind has a problem on every line.
_PROBLEMS_SHOWN = 20
# The summary of `--agreement` shows only the first disagreements, and the start of each text. The rows have them all.
_DISAGREEMENTS_SHOWN, _TEXT_WIDTH = 10, 60


@click.command()
@click.argument("folder", metavar="DIR", type=_FOLDER)
@click.option(
    "--format",
    "form",
    type=click.Choice(["jsonl", "csv"]),
    help="The format of the rows.  [default: csv for --out *.csv, else jsonl]",
)
@click.option("--out", type=_FILE, help="Write to this file, not to stdout.")
@click.option("--summary", is_flag=True, help="Write the counts per agent and tool, not the labels.")
@click.option("--agreement", "as_agreement", is_flag=True, help="Write how far the annotators agree, not the labels.")
@click.option(
    "--import",
    "sources",
    metavar="FILE",
    multiple=True,
    help="First take in a judge's JSON Lines, an export of Label Studio, or label-studio+http://HOST:PORT.",
)
@click.option(
    "--to",
    "targets",
    metavar="TARGET",
    multiple=True,
    help="Put the labels on their spans: phoenix+http://..., langfuse+https://..., otlp+http://... or otlp+grpc://...",
)
@click.option("--resend", is_flag=True, help="With --to, also send what has not changed, if the backend has lost it.")
@questions_option
@click.option("--project", type=_FOLDER, help="The folder of a Potato project of your own.  [default: in DIR]")
def labels(
    folder: Path,
    form: str | None,
    out: Path | None,
    summary: bool,
    as_agreement: bool,
    sources: tuple[str, ...],
    targets: tuple[str, ...],
    resend: bool,
    questions_file: Path | None,
    project: Path | None,
) -> None:
    """List, import and compare labels, or send them to a backend.

    By default it writes one row per label on the items in DIR, joined to its trace, span, run, agent, tool and turn.
    The labels are those of the viewer and of Potato, and those imported. A summary goes to stderr.
    """
    if out and out.suffix.lower() in SUFFIXES and out.resolve().is_relative_to(folder.resolve()):
        raise click.BadParameter(f"in {folder} it would be read as a trace; write it elsewhere", param_hint="--out")
    if summary and as_agreement:
        raise click.UsageError("choose one of --summary and --agreement")
    settings = resolve(SinkSettings, {})
    backends = [open_backend(target, settings) for target in targets]
    origin, project = str(project.resolve() if project else ""), project or _project_in(folder)
    if not (project or sources or LabelStore(folder).path.exists()):
        raise click.ClickException(
            f"there are no labels and no Potato project in {folder}; label with `otel-runtree view --annotator NAME` "
            "or `otel-runtree annotate`, or name your own project with --project"
        )
    problems: list[object] = []
    try:
        own, in_potato = load_questions(folder, questions_file), _asked_in_potato(project)
        questions = _merged(own, in_potato)
        for source in sources:
            _import(folder, source, questions, settings, problems.append)
        questions = with_note(questions)
        unread: list[object] = []
        label_sets: list[LabelSet] = []
        if project:
            potato = PotatoLabels(folder, project, unread.append, own_data_folder(project))
            label_sets += under_present_names(potato.joined(in_potato or own), mode_history(folder))
        label_sets += joined_label_sets(
            folder, LabelStore(folder, unread.append).label_sets(), questions, unread.append
        )
        problems += unread
        if summary or as_agreement or out or form or not targets:
            _write(label_sets, questions, summary, as_agreement, form, out or Path("-"))
            record_copy("export", [folder], out or "-")
        for backend in backends:
            record_copy("labels sent", [folder], backend.name)
            with closing(backend):
                answers = evaluations(label_sets, questions)
                outcome = send(folder, origin, backend, answers, print_stderr, is_whole=not unread, resend=resend)
            _report_sending(outcome, problems.append)
    except (QuestionsError, OSError) as error:
        problems.append(error)
    for problem in problems[:_PROBLEMS_SHOWN]:
        print_stderr(problem)
    if len(problems) > _PROBLEMS_SHOWN:
        print_stderr(f"and {len(problems) - _PROBLEMS_SHOWN} more problems")
    if problems:
        raise SystemExit(1)


def _project_in(folder: Path) -> Path | None:
    """The project that `annotate` made, or else the folder itself if Potato has saved annotators in it."""
    if (folder / PROJECT_FOLDER).is_dir():
        return folder / PROJECT_FOLDER
    return folder if state_files(folder) else None


def _asked_in_potato(project: Path | None) -> list[Question]:
    with suppress(ProjectError, OSError):
        return list(config_questions(read_config(project))) if project else []
    return []


def _merged(own: Sequence[Question], in_potato: Sequence[Question]) -> list[Question]:
    """Of questions with the same name, the user's file wins over Potato's config, and that over our defaults."""
    has_defaults = tuple(own[: len(DEFAULT_QUESTIONS)]) == DEFAULT_QUESTIONS
    ordered = [*own, *in_potato] if has_defaults else [*in_potato, *own]
    return list({question.name: question for question in ordered}.values())


def _import(
    folder: Path, source: str, questions: Sequence[Question], settings: SinkSettings, on_error: Callable[[object], None]
) -> None:
    try:
        if source.startswith(("label-studio+http://", "label-studio+https://")):
            saves = label_studio_saves(folder, *fetch_tasks(source, settings), questions, on_error)
        elif is_export(records := read_records(Path(source), on_error)):
            saves = label_studio_saves(folder, records, {}, questions, on_error)
        else:
            saves = line_saves(folder, records, Path(source), questions, on_error)
    except (Refused, Unavailable) as error:
        on_error(error)
    except (OSError, UnicodeError) as error:
        on_error(f"cannot read {source}: {error.strerror if isinstance(error, OSError) else 'it is not JSON text'}")
    else:
        LabelStore(folder).append_changed(saves)
        imported = [save for save in saves if save.finished or not save.replaces]
        names = one_line(", ".join(sorted({save.annotator for save in imported})) or "nobody")
        items = counted(len({save.item_id for save in imported}), "item")
        click.echo(f"Imported labels on {items} by {names}", err=True)


def _write(
    label_sets: Sequence[LabelSet],
    questions: Sequence[Question],
    summary: bool,
    as_agreement: bool,
    form: str | None,
    out: Path,
) -> None:
    found = [label for label_set in label_sets for label in label_set.labels]
    totals, compared = summarise(found), agreement(label_sets, questions) if as_agreement else []
    kind: type[Struct] = AgreementRow if as_agreement else LabelCount if summary else Label
    rows: Sequence[Any] = compared if as_agreement else totals if summary else found
    as_csv = form == "csv" if form else out.suffix.lower() == ".csv"
    text = to_csv(kind, rows) if as_csv else to_json_lines(rows)
    if out == Path("-"):
        click.echo(escape_controls(text) if sys.stdout.isatty() else text.encode(), nl=False)
    else:
        # Without the byte-order mark, Excel reads a CSV file in the system's legacy encoding.
        write_file(out, text.encode("utf-8-sig" if as_csv else "utf-8"))
    _report(found, [] if as_agreement else totals)
    if as_agreement:
        _report_agreement(compared)


def _report_sending(outcome: Outcome, on_error: Callable[[object], None]) -> None:
    deleted = f", and deleted {outcome.withdrawn} that had been taken back" if outcome.withdrawn else ""
    unchanged = f"; {outcome.unchanged} had been sent before (--resend sends them again)" if outcome.unchanged else ""
    click.echo(f"Sent {counted(outcome.sent, 'answer')} to {outcome.name}{deleted}{unchanged}", err=True)
    for cause, count in outcome.not_sent.items():
        on_error(f"{counted(count, 'answer')} did not go to {outcome.name}: {cause}")
    for cause, count in outcome.not_deleted.items():
        on_error(f"{outcome.name} still has {counted(count, 'answer')} that had been taken back: {cause}")
    if outcome.failure:
        on_error(outcome.failure)


def _report(found: Sequence[Label], totals: Sequence[LabelCount]) -> None:
    items, people = len({label.item_id for label in found}), len({label.annotator for label in found})
    click.echo(
        f"{counted(len(found), 'label')} on {counted(items, 'item')} by {counted(people, 'annotator')}", err=True
    )
    table = [
        (by, name, scheme, _counts(list(group)))
        for (by, name, scheme), group in groupby(totals, lambda row: (row.by, row.name, row.scheme))
    ]
    for line in aligned(table, "<<<<"):
        click.echo(f"  {line}", err=True)
    for missing, count in Counter(label.missing for label in found if label.missing).items():
        print_stderr(f"the {missing} of {counted(count, 'label')} is gone; their rows have missing={missing}")
    if stale := sum(label.stale for label in found):
        print_stderr(f"{counted(stale, 'label')} became stale as the run changed; those count in no figure")


def _counts(totals: Sequence[LabelCount]) -> str:
    common = sorted(totals, key=lambda row: -row.count)[:_VALUES_SHOWN]
    counts = ", ".join(f"{one_line(row.value[:_VALUE_WIDTH])} ({row.count})" for row in common)
    return counts if len(common) == len(totals) else f"{counts} and {len(totals) - len(common)} other values"


def _report_agreement(rows: Sequence[AgreementRow]) -> None:
    for scheme, group in groupby(rows, lambda row: row.scheme):
        for line in _agreement_lines(scheme, *group):
            click.echo(one_line(line), err=True)


def _agreement_lines(scheme: str, overall: AgreementRow, *others: AgreementRow) -> Iterator[str]:
    if not overall.units:
        yield f"{scheme}: nothing was answered by two annotators"
        return
    yield f"{scheme}: {_coefficient(overall)}"
    for row in others:
        if row.kind == "kappa" and row.option == overall.option:
            yield f"  {' and '.join(row.annotators)}: {_coefficient(row)}"
        elif row.kind == "alpha":
            yield f"  {row.option}: {_coefficient(row)}"
    disagreements = [row for row in others if row.kind == "disagreement"]
    for row in disagreements[:_DISAGREEMENTS_SHOWN]:
        turn = "" if row.turn is None else f" turn {row.turn_number}"
        votes = "; ".join(f"{name}: {_answer(vote)}" for name, vote in (row.votes or {}).items())
        majority = "no majority" if row.value is None else f"majority: {_answer(row.value)}"
        yield f"  differ on {row.item_id}{turn}  {(row.text or '')[:_TEXT_WIDTH]}"
        yield f"    {votes}  ({majority})"
    if len(disagreements) > _DISAGREEMENTS_SHOWN:
        yield f"  and on {len(disagreements) - _DISAGREEMENTS_SHOWN} more, which are in the rows"


def _coefficient(row: AgreementRow) -> str:
    value = "undefined, since no answer varies" if row.value is None else f"{row.value:.2f}"
    return f"{row.kind} {value} (agreed on {row.agreed} of {row.units})"


def _answer(value: Any) -> str:
    return (", ".join(value) or "none") if isinstance(value, list) else str(value)
