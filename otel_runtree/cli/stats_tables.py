"""The tables that `stats` prints for people."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import click

from otel_runtree.analysis.compare import RELATIVE, Change, Comparison
from otel_runtree.analysis.display import figures
from otel_runtree.analysis.groups import CALL_KINDS
from otel_runtree.analysis.stats import Figures, ScoreFigures
from otel_runtree.cli.tables import clipped, percent, print_table
from otel_runtree.cli.terminal import counted, one_line
from otel_runtree.model.item_parts import Usage

# These keep a table on one screen, with room for the days of a month.
_ROWS_SHOWN, _ANSWERS_SHOWN, _ANSWER_WIDTH = 31, 6, 44
_COLOURS = {"worse": "red", "better": "green"}
_MEASURES = {"error_rate": "error rate", "cost": "cost per run", "tokens": "tokens per run", "time": "typical time"}


def print_figures(total: Figures, tables: Mapping[str, Sequence[Figures]], *, show_all: bool) -> None:
    _print_groups("", "runs", [total], "all runs")
    if total.signals:
        click.echo()
        rows = [[name, f"{runs:,}", percent(runs / total.runs)] for name, runs in total.signals.items()]
        print_table(["signal", "runs", "share"], rows, "<>>")
    for by, groups in tables.items():
        click.echo()
        # The latest days are the ones of interest.
        shown = groups if show_all else groups[-_ROWS_SHOWN:] if by == "day" else groups[:_ROWS_SHOWN]
        if shown:
            _print_groups(by, "calls" if by in CALL_KINDS else "runs", shown, "(none)")
        else:
            click.echo(f"No run has a {by}.")
        if len(groups) > len(shown):
            click.echo(f"and {len(groups) - len(shown):,} more, which --all prints")


def _print_groups(title: str, unit: str, groups: Sequence[Figures], unnamed: str) -> None:
    rows = [
        [
            unnamed if group.name is None else group.name,
            f"{group.count:,}",
            f"{group.failures:,}",
            percent(group.error_rate),
            figures.dollars(Usage(cost_usd=group.cost_usd, unpriced_calls=group.unpriced_calls)),
            figures.tokens(Usage(group.input_tokens, group.output_tokens)),
            figures.duration(group.median_ms),
            figures.duration(group.p95_ms),
            f"{group.runs_with_signals:,}" if group.runs_with_signals else "",
            "; ".join(_score(name, score) for name, score in group.scores.items()),
            "; ".join(f"{question}: {_answers(counts)}" for question, counts in group.labels.items()),
        ]
        for group in groups
    ]
    header = [
        title,
        unit,
        "errors",
        "error rate",
        "cost",
        "tokens",
        "median",
        "p95",
        "with signals",
        "scores",
        "labels",
    ]
    print_table(header, rows, "<>>>>>>>><<")


def _score(name: str, score: ScoreFigures) -> str:
    return f"{name}: {_answers(score.labels)}" if score.mean is None else f"{name} {score.mean:.3g} (n={score.count:,})"


def _answers(counts: Mapping[str, int]) -> str:
    shown = [f"{count:,} {clipped(answer, _ANSWER_WIDTH)}" for answer, count in list(counts.items())[:_ANSWERS_SHOWN]]
    return ", ".join(shown) + ", …" * (len(counts) > _ANSWERS_SHOWN)


def print_comparison(comparison: Comparison, sides: tuple[str, str], *, show_all: bool) -> None:
    for letter, side, runs in zip("AB", sides, comparison.runs, strict=True):
        click.echo(f"{letter}: {one_line(side)} ({counted(runs, 'run')})")
    click.echo()
    unclear = [change for change in comparison.changes if change.verdict == "unclear"]
    shown = [change for change in comparison.changes if show_all or change.verdict != "unclear"]
    if len(unclear) == len(comparison.changes):
        click.echo("No clear change.\n")
    # The overall figures are shown even if their change is unclear, so that the two sides can be compared.
    shown += [change for change in unclear if not show_all and change.by is None and change.of is None]
    header = ["", "what", "measure", "A", "B", "change", "95% interval"]
    print_table(header, [_change_row(change) for change in shown], "<<<>>>>", _COLOURS)
    if unclear:
        hidden = len(comparison.changes) - len(shown)
        more = f" --all prints {hidden:,} more such rows." if hidden else ""
        click.echo(
            f"\nAn unclear change is small, or could be chance among {len(comparison.changes):,} measures.{more}"
        )
    for letter, names in (("A", comparison.only_in_a), ("B", comparison.only_in_b)):
        if names:
            click.echo(
                f"Only in {letter}: {one_line(', '.join(names[:_ROWS_SHOWN]))}{', …' * (len(names) > _ROWS_SHOWN)}"
            )


def _change_row(change: Change) -> list[str]:
    measure = change.measure
    if measure == "score":
        scale, digits, unit = 1, ".2f", ""
    else:
        scale, digits, unit = 100, ".0f" if measure in RELATIVE else ".1f", "%" if measure in RELATIVE else " points"
    amount, low, high = (f"{value * scale:+{digits}}" for value in (change.change, *change.interval))
    return [
        change.verdict,
        f"{change.by} {'(none)' if change.name is None else change.name}" if change.by else "all runs",
        _MEASURES.get(measure) or f"{measure.replace('_', ' ')} {change.of}",
        _value(change, change.a),
        _value(change, change.b),
        amount + unit,
        f"{low} to {high}",
    ]


def _value(change: Change, value: float) -> str:
    match change.measure:
        case "cost":
            return figures.dollars(Usage(cost_usd=value))
        case "tokens":
            return f"{value:,.0f}"
        case "time":
            return figures.duration(value)
        case "score":
            return f"{value:.3g}"
    return percent(value)
