"""Prints what `diff` found, for a terminal or as Markdown."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import click

from otel_runtree.analysis.diff.changes import PairedChange, Summary
from otel_runtree.analysis.diff.rows import CaseRow, Difference, SideRow
from otel_runtree.analysis.display import figures
from otel_runtree.analysis.intervals import ERROR_RATE
from otel_runtree.cli.tables import percent, print_table
from otel_runtree.cli.terminal import counted, one_line
from otel_runtree.model.item_parts import Usage

_OUTCOMES = {"only_a": "only in A", "only_b": "only in B"}
_COLOURS = {"broken": "red", "fixed": "green", "unknown": "yellow"}
_SOURCES = {"person": "people", "judge": "a judge", "score": "scores", "status": "the run's status"}
_WHAT = {
    "step": "another step",
    "message": "the user's message",
    "arguments": "the arguments",
    "result": "the result",
    "error": "the error",
    "answer": "the wording of an answer",
}
_MEASURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "pass_rate": ("pass rate", percent),
    "calls": ("calls", lambda calls: f"{round(calls, 2):,g}"),
    "tokens": ("tokens", "{:,.0f}".format),
    "cost": ("cost", lambda cost: figures.dollars(Usage(cost_usd=cost))),
    "seconds": ("time", lambda seconds: figures.duration(seconds * 1000)),
}
_HEADER = ["per case", "A", "B", "change", "95% interval", "pairs"]

Quote = Callable[[str], str]
"""Makes a text from a trace safe to print."""


class Report(NamedTuple):
    names: tuple[str, str]
    summary: Summary
    rows: list[CaseRow]
    unlisted: int
    gate_failures: list[str] | None
    """None if there is no gate."""


def print_text(report: Report) -> None:
    for row in report.rows:
        click.secho(_outcome(row), fg=_COLOURS.get(row.outcome), bold=True, nl=False)
        click.echo(f"  {_title(row, _plain)}")
        for depth, line in _details(row, _plain):
            click.echo("  " * (depth + 1) + line)
        click.echo()
    if report.unlisted:
        click.echo(f"{_unlisted(report)}\n")
    for letter, name in zip("AB", report.names, strict=True):
        click.echo(f"{letter}: {one_line(name)}")
    click.echo("\n".join(_sentences(report.summary)))
    if report.summary.measures:
        click.echo()
        print_table(_HEADER, _measure_rows(report.summary), "<>>>>>")
    if report.gate_failures == []:
        click.echo("\nThe gate passed.")


def print_markdown(report: Report) -> None:
    a, b = map(_code, report.names)
    blocks = [f"### From {a} (A) to {b} (B)", " ".join(_sentences(report.summary))]
    if (failures := report.gate_failures) is not None:
        blocks.insert(1, f"**The gate failed:** {'; '.join(failures)}." if failures else "**The gate passed.**")
    if report.summary.measures:
        table = [_HEADER, ["---", *["--:"] * (len(_HEADER) - 1)], *_measure_rows(report.summary)]
        blocks.append("\n".join(f"| {' | '.join(row)} |" for row in table))
    for row in report.rows:
        lines = [f"{'  ' * (depth + 1)}- {line}" for depth, line in _details(row, _code)]
        blocks.append("\n".join([f"- **{_outcome(row)}** {_title(row, _code)}", *lines]))
    click.echo("\n\n".join([*blocks, _unlisted(report)] if report.unlisted else blocks))


def _plain(text: str) -> str:
    return one_line(" ".join(text.split()))


def _code(text: str) -> str:
    """A code span, in which a user's text can make no link, image, mention or HTML."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " * ("`" in text)
    return f"{fence}{padding}{_plain(text) or ' '}{padding}{fence}"


def _unlisted(report: Report) -> str:
    return f"--all lists {counted(report.unlisted, 'more case')} that changed, and those that did not."


def _sentences(summary: Summary) -> Iterator[str]:
    counts = summary.outcomes
    paired = ", ".join(f"{counts[name]:,} {name}" for name in ("broken", "fixed", "same", "unknown"))
    yield f"{counted(summary.pairs, 'paired case')}: {paired}." if summary.pairs else "No case is on both sides."
    others = {"only in A": counts["only_a"], "only in B": counts["only_b"], "flaky": summary.flaky}
    if listed := [f"{count:,} {name}" for name, count in others.items() if count]:
        yield f"{', '.join(listed)}."
    if summary.pairs:
        yield f"The steps differ in {summary.parted:,}."
    if summary.sources:
        sources = ", ".join(f"{_SOURCES[source]} ({count:,})" for source, count in summary.sources.items())
        yield f"Decided by {sources}." + " A status shows only exceptions." * ("status" in summary.sources)
    if counts["broken"] or counts["fixed"]:
        finding = f"B is {'worse' if counts['broken'] > counts['fixed'] else 'better'} by more than chance"
        p = _p_value(summary.mcnemar_p)
        yield f"{finding if summary.mcnemar_p < ERROR_RATE else 'The balance could be chance'} (exact McNemar p {p})."
    if chosen := summary.choices:
        better = f"B better in {chosen.b_better:,}, A better in {chosen.a_better:,} and neither in {chosen.equal:,}"
        yield f"Side by side, people found {better} (exact sign test p {_p_value(chosen.sign_test_p)})."


def _p_value(p: float) -> str:
    return "< 0.001" if p < 0.001 else f"= {p:.3f}"


def _measure_rows(summary: Summary) -> list[list[str]]:
    return [_measure_row(measure, change) for measure, change in summary.measures.items()]


def _measure_row(measure: str, change: PairedChange) -> list[str]:
    (name, formatted), unit = _MEASURES[measure], " points" if measure == "pass_rate" else "%"
    amount = "" if change.change is None else f"{change.change * 100:+z.1f}{unit}"
    interval = " to ".join(f"{end * 100:+z.1f}" for end in change.interval or ())
    return [name, formatted(change.a), formatted(change.b), amount, interval, f"{change.pairs:,}"]


def _outcome(row: CaseRow) -> str:
    return _OUTCOMES.get(row.outcome, row.outcome) + ", flaky" * row.flaky


def _title(row: CaseRow, quote: Quote) -> str:
    return " ".join(map(quote, filter(None, (row.case_id, row.task))))


def _details(row: CaseRow, quote: Quote) -> Iterator[tuple[int, str]]:
    """The lines under a case's title, each with its depth."""
    for letter, side in ("A", row.a), ("B", row.b):
        if side:
            yield 0, f"{letter} {_verdict(side, quote)}: run {quote(side.ids[-1])}"
    if not (row.a and row.b):
        return
    if difference := row.first_difference:
        yield from _difference_lines(difference, quote)
    else:
        yield 0, "The steps are the same" + ", as far as they are not withheld" * (row.answer_changed is None)
    shown = [place and place.text for place in (difference.a, difference.b)] if difference else []
    if row.answer_changed and shown != [row.a.answer, row.b.answer]:
        yield 0, "The answer changed"
        for letter, side in ("A", row.a), ("B", row.b):
            yield 1, f"{letter}: {'no answer' if side.answer is None else quote(side.answer)}"
    yield 0, _figures(row.a, row.b, ", ".join(f"{more:+g} {quote(tool)}" for tool, more in row.calls_changed.items()))


def _verdict(side: SideRow, quote: Quote) -> str:
    if side.source is None:
        return "has no verdict"
    if side.source == "status":
        said = "ended without an exception" if side.passed else "ended in an error"
    else:
        by = f"{side.source} {', '.join(map(quote, side.names))}" if side.names else _SOURCES[side.source]
        said = f"{'passed' if side.passed else 'failed'} by {by}"
    repeats = f" (of {side.repeats:,} repeats, {side.passes:,} passed and {side.failures:,} failed)"
    return said + repeats * (side.repeats > 1)


def _difference_lines(difference: Difference, quote: Quote) -> Iterator[tuple[int, str]]:
    tool = next((place.tool for place in (difference.a, difference.b) if place), None)
    of_tool = f" of {quote(tool)}" if tool and difference.what == "result" else ""
    yield 0, f"First difference: {_WHAT[difference.what]}{of_tool}"
    for letter, place in ("A", difference.a), ("B", difference.b):
        yield 1, f"{letter}, turn {place.turn}: {quote(place.text)}" if place else f"{letter}: nothing"


def _figures(a: SideRow, b: SideRow, tools: str) -> str:
    parts = []
    for measure in ("calls", "cost", "seconds"):
        (name, formatted), values = _MEASURES[measure], (getattr(a, measure), getattr(b, measure))
        if any(values) or measure == "calls":
            change = " → ".join("?" if value is None else formatted(value) for value in values)
            parts.append(f"{name} {change}" + (f" ({tools})" if tools and measure == "calls" else ""))
    return "; ".join(parts)
