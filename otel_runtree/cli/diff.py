"""`otel-runtree diff`."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from typing import Any

import click
import msgspec

from otel_runtree.analysis.diff import changes
from otel_runtree.analysis.diff.changes import CaseChange, Summary
from otel_runtree.analysis.diff.choices import CaseChoices
from otel_runtree.analysis.diff.gate import CONDITIONS, Gate
from otel_runtree.analysis.diff.rows import case_row
from otel_runtree.analysis.diff.verdicts import Verdicts
from otel_runtree.cli.diff_page import (
    check_page_options,
    is_served,
    page_options,
    print_stale_choices,
    save_page,
    serve_page,
)
from otel_runtree.cli.diff_report import Report, print_markdown, print_text
from otel_runtree.cli.flag_sections import SectionedCommand
from otel_runtree.cli.item_reader import reads_paths
from otel_runtree.cli.matching import filters_items
from otel_runtree.cli.sides import compare_option, rule_options, two_sides, verdicts_of
from otel_runtree.cli.terminal import counted, print_stderr, print_stderr_line
from otel_runtree.storage.copies import record_copy

# The statuses 1 and 2 already mean unreadable input and wrong usage.
_GATE_FAILED = 3
# With this many cases, a report still fits into a comment on a pull request.
_CASES_LISTED = 20


def _share(text: str) -> float:
    if not re.fullmatch(r"\d+(\.\d+)?%", text):
        raise ValueError(f"{text!r} is no percentage, such as 10%")
    return float(text[:-1]) / 100


def _tolerance(text: str) -> tuple[int, float]:
    if not (text.isdecimal() or text.endswith("%")):
        raise ValueError(f"{text!r} is no number of cases, such as 2, and no percentage, such as 5%")
    return (int(text), 0) if text.isdecimal() else (0, _share(text))


@click.command(
    cls=SectionedCommand,
    sections={
        "Main options": "--compare --question --passes --view",
        "Failing a build": "--fail-if --tolerance --max-cost-increase",
        "The report": "--all --summary --markdown --json --out",
        "Choosing the better run in the browser": "--annotator --invite --host --port --public-url --user-header",
    },
)
@compare_option
@rule_options
@click.option(
    "--fail-if",
    "conditions",
    type=click.Choice(list(CONDITIONS)),
    multiple=True,
    help="Exit with status 3 if any case is of this kind. A missing case is only in A, and a changed one took other "
    "steps. It can be repeated.",
)
@click.option("--tolerance", metavar="N|P%", type=_tolerance, help="Allow this many cases for each --fail-if.")
@click.option(
    "--max-cost-increase",
    metavar="P%",
    type=_share,
    help="Exit with status 3 if the paired runs' cost rose by more than this.",
)
@click.option("--all", "show_all", is_flag=True, help=f"List every case, not only {_CASES_LISTED} that changed.")
@click.option("--markdown", is_flag=True, help="Print the report as Markdown, for a pull request.")
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each case.")
@click.option("--summary", "only_summary", is_flag=True, help="Print only the summary. With --json it is one object.")
@page_options
@filters_items
@reads_paths
def diff(
    paths: tuple[str, ...],
    conditions: tuple[str, ...],
    tolerance: tuple[int, float] | None,
    max_cost_increase: float | None,
    show_all: bool,
    markdown: bool,
    as_json: bool,
    only_summary: bool,
    **given: Any,
) -> None:
    """Pair the runs of two versions by case, and say what the change fixed and what it broke.

    PATHS are A and B: two files or folders of items, or of anything else that `convert` reads. With --compare they are
    any paths that hold both sides. Runs are paired by their case_id, or else by the user's words.
    """
    if markdown and as_json:
        raise click.UsageError("choose one of --markdown and --json")
    if tolerance and not conditions:
        raise click.UsageError("--tolerance needs --fail-if")
    cases, share = tolerance or (0, 0)
    gate = Gate(conditions, cases, share, max_cost_increase)
    check_page_options(paths, given, asks_for_report=gate.is_set or markdown or as_json or only_summary)
    a, b, has_failed = two_sides(paths, given)
    verdicts = verdicts_of([a, b], given)
    found = changes.diff(a, b, verdicts)
    summary = changes.summarise(found)
    failures = gate.failures(found, summary)
    _print_notices(found, summary, verdicts)
    if is_served(given):
        serve_page(a, b, found, paths, given)
        return
    choices = CaseChoices(a, b, print_stderr_line)
    summary.choices = choices.counts(found)
    print_stale_choices(choices)
    if as_json and only_summary:
        gate_keys = {"gate_failures": failures} if gate.is_set else {}
        click.echo(msgspec.json.encode({"a": a.name, "b": b.name, **msgspec.structs.asdict(summary), **gate_keys}))
    elif as_json:
        for change in found:
            sys.stdout.buffer.write(msgspec.json.encode(case_row(change, (a, b))) + b"\n")
    else:
        notable = [] if only_summary else found if show_all else list(filter(_is_notable, found))
        rows = [case_row(change, (a, b)) for change in (notable if show_all else notable[:_CASES_LISTED])]
        report = Report((a.name, b.name), summary, rows, len(notable) - len(rows), failures if gate.is_set else None)
        (print_markdown if markdown else print_text)(report)
    sys.stdout.flush()
    if given["out"]:
        save_page(a, b, found, given)
        record_copy("export", paths, given["out"])
    for failure in failures:
        print_stderr(f"the gate failed: {failure}")
    sys.exit(_GATE_FAILED if failures else 1 if has_failed or choices.has_failed else 0)


def _is_notable(change: CaseChange) -> bool:
    return change.outcome != "same" or change.is_flaky or change.first_difference is not None


def _print_notices(found: Sequence[CaseChange], summary: Summary, verdicts: Verdicts) -> None:
    attempts = (attempt for change in found if not change.paired_by for attempt in change.sides[0].attempts)
    if wordless := sum(not (attempt.case_id or attempt.messages) for attempt in attempts):
        print_stderr(f"cannot pair {counted(wordless, 'run')} with no case id and none of the user's words")
    if verdicts.other_questions and summary.pairs and summary.sources.keys().isdisjoint(("person", "judge")):
        questions = ", ".join(verdicts.other_questions)
        print_stderr_line(f"the labels on {questions} decide no outcome; choose a question with --question")
