"""`otel-runtree stats`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import click
import msgspec

from otel_runtree.analysis.compare import compare
from otel_runtree.analysis.groups import CALL_KINDS, COLUMNS
from otel_runtree.analysis.judge_rates import judge_rates
from otel_runtree.analysis.stats import figures
from otel_runtree.analysis.where import reads_peoples_labels
from otel_runtree.cli.flag_sections import SectionedCommand
from otel_runtree.cli.flags import flags_for
from otel_runtree.cli.item_reader import paths_argument
from otel_runtree.cli.judge_tables import RatedRuns, print_rates
from otel_runtree.cli.matching import Matches, filters_items
from otel_runtree.cli.sides import compare_option, condition_of, runs_in_both
from otel_runtree.cli.stats_tables import print_comparison, print_figures
from otel_runtree.cli.terminal import counted, print_stderr
from otel_runtree.pipeline.build import ItemSettings


@click.command(cls=SectionedCommand, sections={"Main options": "--by --compare --where --since"})
@paths_argument
@click.option(
    "--by",
    "groupings",
    metavar="KEY",
    multiple=True,
    help=f"Group by {', '.join((*CALL_KINDS, *COLUMNS))} or an attribute's name. Repeat it for several tables. "
    "With session, the traces of a session count as one run.  [default: tool]",
)
@compare_option
@click.option("--all", "show_all", is_flag=True, help="Print every row, also the changes that may be chance.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, with every row.")
@filters_items
@flags_for(ItemSettings)
def stats(
    paths: tuple[str, ...],
    groupings: tuple[str, ...],
    sides: tuple[str, str] | None,
    show_all: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Print figures across runs: errors, cost, tokens, time, signals, scores and labels.

    PATHS are files or folders of items, or of anything else that `convert` reads, or - for the standard input.
    """
    matches = Matches(paths, given | {"by": "session" if "session" in groupings else None})
    # With another key, or in a comparison, `session` makes each session count as one run and gives no table of its own.
    others = [by for by in dict.fromkeys(groupings) if by not in ("session", "trace")]
    matches.condition, duplicates = matches.index.without_usage_duplicates(matches.condition)
    if sides:
        _compare(matches, others or CALL_KINDS, sides, show_all, as_json, duplicates)
    else:
        total = figures(matches.index, None, matches.condition)
        keys = others or ["session" if "session" in groupings else "tool"]
        tables = {by: figures(matches.index, by, matches.condition) for by in keys}
        rates_by = partial(
            judge_rates, matches.index, matches.condition, is_chosen_by_labels=reads_peoples_labels(given["where"])
        )
        rates = rates_by(None)
        by_group = {by: rates_by(by) for by in others if rates and by not in CALL_KINDS}
        if as_json:
            judges = {"judges": {"total": rates, "by": by_group}} if rates else {}
            _print_json({"total": total[0] if total else None, "by": tables, **judges}, duplicates)
        elif total:
            print_figures(total[0], tables, show_all=show_all)
            print_rates(rates, by_group, RatedRuns(paths, given["where"], given["since"], total[0].runs, matches.index))
        elif not matches.has_failed:
            print_stderr("no run matches" if given["where"] or given["since"] else "found no agent run")
    if duplicates and not as_json:
        click.echo(f"\nLeft out {counted(duplicates, 'trace')} that only repeated another run's usage.")
    sys.exit(1 if matches.has_failed else 0)


def _print_json(content: dict[str, Any], duplicates: int) -> None:
    click.echo(msgspec.json.encode(content | ({"usage_duplicates": duplicates} if duplicates else {})))


def _compare(
    matches: Matches, groupings: Sequence[str], sides: tuple[str, str], show_all: bool, as_json: bool, duplicates: int
) -> None:
    a, b = (condition_of(side, matches) for side in sides)
    comparison = compare(matches.index, groupings, a, b)
    for side, runs in zip(sides, comparison.runs, strict=True):
        if not runs:
            raise click.ClickException(f"cannot compare: no run is in {side!r}")
    if shared := runs_in_both(matches, a, b):
        print_stderr(f"{shared:,} runs are on both sides, which hides differences")
    if as_json:
        _print_json({"a": sides[0], "b": sides[1], **msgspec.structs.asdict(comparison)}, duplicates)
    else:
        print_comparison(comparison, sides, show_all=show_all)
