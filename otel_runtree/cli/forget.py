"""`otel-runtree forget`."""

from __future__ import annotations

import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path

import click

from otel_runtree.cli.matching import time_of
from otel_runtree.cli.progress import ProgressLine
from otel_runtree.cli.tables import aligned
from otel_runtree.cli.terminal import counted, one_line, print_stderr_line
from otel_runtree.erasure.finding import Criterion, Found
from otel_runtree.erasure.forgetting import Forgetting, Receipt
from otel_runtree.model.jsontext import mend_surrogates

# The list of matches shows the oldest and the newest, this many of each.
_RUNS_AT_EACH_END = 5


def _age(text: str) -> str:
    if re.fullmatch(r"[\d.]+ ?m", text):
        raise click.BadParameter(f"{text!r} could mean minutes or months; write minutes as 90min, and months as 180d")
    try:
        return time_of(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command()
@click.argument("paths", nargs=-1, required=True)
@click.option("--user", multiple=True, metavar="ID", help="The runs of this user. It can be repeated.")
@click.option("--session", multiple=True, metavar="ID", help="The runs of this session. It can be repeated.")
@click.option("--id", "ids", multiple=True, metavar="ID", help="The run with this id. It can be repeated.")
@click.option(
    "--older-than", type=_age, metavar="AGE", help="The runs that began this long ago (30d), or before this date (UTC)."
)
@click.option("--where", metavar="SQL", help="The runs that meet this condition, as in `stats`.")
@click.option("--dry-run", is_flag=True, help="Only show what would be erased.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@click.option("--sink-ca", type=click.Path(path_type=Path), metavar="FILE", help="The CA of an S3 server, in PEM.")
def forget(
    paths: tuple[str, ...],
    user: tuple[str, ...],
    session: tuple[str, ...],
    ids: tuple[str, ...],
    older_than: str | None,
    where: str | None,
    dry_run: bool,
    yes: bool,
    sink_ca: Path | None,
) -> None:
    """Erase runs for good, with their labels, scores, selections and cached copies.

    PATHS are folders, .jsonl files or s3:// prefixes of items, and the state folders of journals. Choose the runs by
    one of --user, --session, --id, --older-than and --where.

    It prints a receipt. The exit status is 1 if something could not be read or erased.
    """
    given = [Criterion("user", user), Criterion("session", session), Criterion("id", ids)]
    given += [Criterion("older_than", [older_than] if older_than else []), Criterion("where", [where] if where else [])]
    if len(criteria := [criterion for criterion in given if criterion.values]) != 1:
        raise click.UsageError("choose the runs by one of --user, --session, --id, --older-than and --where")
    criterion = criteria[0]._replace(values=list(map(mend_surrogates, criteria[0].values)))
    try:
        with closing(Forgetting(paths, sink_ca)) as forgetting:
            _forget(forgetting, criterion, dry_run=dry_run, asks=not yes)
    except OSError as error:
        raise click.ClickException(one_line(f"nothing was erased: {error}")) from None
    for problem in forgetting.receipt.problems:
        print_stderr_line(problem)
    sys.exit(1 if forgetting.receipt.problems or forgetting.receipt.left else 0)


def _forget(forgetting: Forgetting, criterion: Criterion, *, dry_run: bool, asks: bool) -> None:
    with ProgressLine() as progress:
        found, receipt = forgetting.find(criterion, progress.show), forgetting.receipt
    if not found.runs.ids:
        click.echo("No run matches, so nothing was erased.")
        _print_list("Note:", found.doubts)
        return
    if dry_run or asks:
        _print_matches(found)
        _print_list("This would erase:", _count_lines(receipt.counts))
        _print_limits(found, receipt)
        if dry_run:
            return
        for problem in receipt.problems:
            print_stderr_line(problem)
        click.confirm("Erase them? This cannot be undone", abort=True, err=True)
    forgetting.erase()
    is_done = not (receipt.left or receipt.problems)
    click.echo(f"{'Erased' if is_done else 'Erased, but not everywhere:'} {counted(len(found.matches), 'run')}.")
    _print_list("Among them:", found.included)
    _print_list("Found in:", _count_lines(receipt.counts))
    _print_list("A second look still found:", _count_lines(receipt.left))
    if is_done:
        click.echo("A second look found nothing of them.")
    _print_limits(found, receipt)


def _print_matches(found: Found) -> None:
    rows = [[run.id, (run.started_at or "")[:19].replace("T", " ")] for run in found.matches]
    if len(rows) > 2 * _RUNS_AT_EACH_END + 1:
        rows[_RUNS_AT_EACH_END:-_RUNS_AT_EACH_END] = [["…", ""]]
    _print_list(f"Found {counted(len(found.matches), 'run')}:", aligned(rows, "<<") if rows else [])
    _print_list("Among them:", found.included)


def _print_limits(found: Found, receipt: Receipt) -> None:
    _print_list("Note:", found.doubts)
    always = "backups, the files that runs were converted from, and other targets, accounts and machines"
    _print_list("Beyond its reach:", [*receipt.out_of_reach, always])


def _count_lines(counts: Mapping[str, Counter[str]]) -> list[str]:
    return [
        f"{name}: " + ", ".join(f"{noun} {number:,}" for noun, number in count.items())
        for name, count in counts.items()
    ]


def _print_list(title: str, lines: Iterable[str]) -> None:
    if indented := [f"  {one_line(line)}" for line in lines]:
        click.echo("\n".join([title, *indented]))
