"""`otel-runtree labels`."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import click

from otel_runtree.cli.terminal import complain, one_line, plain, write_file
from otel_runtree.labels.output import to_csv, to_json_lines
from otel_runtree.labels.rows import Label, LabelCount, summarise
from otel_runtree.offline.inputs import SUFFIXES
from otel_runtree.potato.annotators import read_annotators, state_files
from otel_runtree.potato.answers import read_labels
from otel_runtree.potato.project import PROJECT_FOLDER

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
_FILE = click.Path(dir_okay=False, allow_dash=True, path_type=Path)
# A free-text scheme has many long values, and the summary gives each scheme only one line.
_VALUES_SHOWN, _VALUE_WIDTH = 8, 24


@click.command()
@click.argument("folder", metavar="DIR", type=_FOLDER)
@click.option(
    "--format", "form", type=click.Choice(["jsonl", "csv"]), help="[default: csv for --out *.csv, else jsonl]"
)
@click.option("--out", type=_FILE, default="-", help="Write to this file, not to stdout.")
@click.option("--summary", is_flag=True, help="Write the counts per agent and tool, not the labels.")
@click.option("--project", type=_FOLDER, help="The folder of a Potato project of your own.  [default: in DIR]")
def labels(folder: Path, form: str | None, out: Path, summary: bool, project: Path | None) -> None:
    """Write one row per label on the items in DIR, joined to its trace, span, run, agent, tool and turn.

    A summary per agent and tool goes to stderr.
    """
    if out.suffix.lower() in SUFFIXES and out.resolve().is_relative_to(folder.resolve()):
        raise click.BadParameter(f"in {folder} it would be read as a trace; write it elsewhere", param_hint="--out")
    project = project or _project_in(folder)
    problems: list[object] = []
    found = read_labels(folder, project, read_annotators(project, problems.append), problems.append)
    totals = summarise(found)
    as_csv = form == "csv" if form else out.suffix.lower() == ".csv"
    rows = totals if summary else found
    text = to_csv(LabelCount if summary else Label, rows) if as_csv else to_json_lines(rows)
    if out == Path("-"):
        click.echo(plain(text) if sys.stdout.isatty() else text.encode(), nl=False)
    else:
        # Without the byte-order mark, Excel reads a CSV file in the system's legacy encoding.
        write_file(out, text.encode("utf-8-sig" if as_csv else "utf-8"))
    _report(found, totals)
    for problem in problems:
        complain(problem)
    if problems:
        raise SystemExit(1)


def _project_in(folder: Path) -> Path:
    """The project that `annotate` made, or else the folder itself if Potato has saved annotators in it."""
    if (folder / PROJECT_FOLDER).is_dir():
        return folder / PROJECT_FOLDER
    if state_files(folder):
        return folder
    raise click.ClickException(
        f"there is no Potato project in {folder}; start one with `otel-runtree annotate`, "
        "or name your own with --project"
    )


def _report(found: Sequence[Label], totals: Sequence[LabelCount]) -> None:
    items, people = len({label.item_id for label in found}), len({label.annotator for label in found})
    click.echo(f"{len(found)} label(s) on {items} item(s) by {people} annotator(s)", err=True)
    table = [
        (by, one_line(name), one_line(scheme), _counts(list(group)))
        for (by, name, scheme), group in groupby(totals, lambda row: (row.by, row.name, row.scheme))
    ]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        click.echo("  " + "  ".join(map(str.ljust, row, widths)).rstrip(), err=True)
    for missing, count in Counter(label.missing for label in found if label.missing).items():
        complain(f"the {missing} of {count} label(s) is gone; their rows have missing={missing}")


def _counts(totals: Sequence[LabelCount]) -> str:
    common = sorted(totals, key=lambda row: -row.count)[:_VALUES_SHOWN]
    counts = ", ".join(f"{one_line(row.value[:_VALUE_WIDTH])} ({row.count})" for row in common)
    return counts if len(common) == len(totals) else f"{counts} and {len(totals) - len(common)} other values"
