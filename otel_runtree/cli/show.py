"""`otel-runtree show`."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import click

from otel_runtree.cli.drawing import ItemPrinter
from otel_runtree.cli.flag_sections import SectionedCommand
from otel_runtree.cli.flags import warn_of_flags_that_need_spans
from otel_runtree.cli.item_reader import ItemReader, reads_paths
from otel_runtree.cli.matching import Matches, filters_items, ids_option
from otel_runtree.cli.outlines import MIN_BUDGET, run_list, run_outline
from otel_runtree.cli.terminal import counted, print_stderr, print_stderr_line
from otel_runtree.drivers.offline.report import Report
from otel_runtree.model.item import Item

_TURN_NUMBERS = re.compile(r"([1-9][0-9]{0,8})(?:-([1-9][0-9]{0,8}))?")


def _turn_numbers(text: str) -> range:
    if not (found := _TURN_NUMBERS.fullmatch(text)):
        raise click.BadParameter(f"{text!r} is neither a turn's number, from 1, nor a range such as 4-9")
    if not (numbers := range(int(found[1]), int(found[2] or found[1]) + 1)):
        raise click.BadParameter(f"{text!r} ends before it starts")
    return numbers


@click.command(
    cls=SectionedCommand,
    sections={
        "Main options": "--id --where --since --turns",
        "Reading a long run in parts": "--max-chars --turn --offset",
    },
)
@click.option("--turns/--no-turns", default=True, help="With --no-turns, print only the trees.")
@ids_option
@click.option(
    "--max-chars",
    metavar="N",
    type=click.IntRange(MIN_BUDGET),
    help="Print at most this much: an outline of one run, or a list of several. It says how to get the rest.",
)
@click.option("--turn", "numbers", metavar="N[-M]", type=_turn_numbers, help="Print only these turns of one run.")
@click.option(
    "--offset",
    metavar="N",
    type=click.IntRange(0, 2**31),
    default=0,
    help="Skip this many runs of a list, or characters of one turn.",
)
@filters_items
@reads_paths
def show(
    paths: tuple[str, ...], turns: bool, max_chars: int | None, numbers: range | None, offset: int, **given: Any
) -> None:
    """Print each run's tree and turns in the terminal.

    PATHS are files or folders of items, or of anything else that `convert` reads, or - for the standard input.
    """
    is_outline = bool(max_chars or offset) or numbers is not None
    if not (is_outline or given["ids"] or given["where"] is not None or given["since"]):
        sys.exit(_show_all(paths, turns, given))
    if is_outline and not turns:
        raise click.UsageError("--max-chars, --turn and --offset print turns, so leave out --no-turns")
    matches = Matches(paths, given, tells_of_stale=given["where"] is not None)
    [[total]] = matches.index.query(f"SELECT count(*) FROM items WHERE {matches.condition}")
    if not total:
        print_stderr("no run matches")
    elif is_outline:
        # The line end after the text counts too.
        click.echo(_outline(iter(matches), total, (max_chars or sys.maxsize // 2) - 1, numbers, offset))
    else:
        _draw(matches, turns)
    sys.exit(1 if matches.has_failed else 0)


def _outline(items: Iterator[Item], total: int, budget: int, numbers: range | None, offset: int) -> str:
    if total > 1:
        if numbers:
            raise click.UsageError(f"--turn needs one run, and {total:,} match; choose one with --id")
        if offset >= total:
            raise click.BadParameter(f"only {total:,} runs match", param_hint="--offset")
        return run_list(islice(items, offset, None), total, budget, offset)
    item = next(items)
    if numbers and numbers.start > len(item.conversation):
        raise click.BadParameter(f"the run has {counted(len(item.conversation), 'turn')}", param_hint="--turn")
    if offset and len(numbers or item.conversation) != 1:
        raise click.UsageError("in one run, --offset goes on within a single turn; choose that with --turn N")
    return run_outline(item, budget, numbers, offset)


def _show_all(paths: tuple[str, ...], turns: bool, given: dict[str, Any]) -> int:
    """Print the runs as they are read, which needs no index. Returns the exit status."""
    reader = ItemReader(given)
    report = Report(reader.fail, print_stderr_line)
    has_drawn = _draw(reader.read(paths, report), turns)
    if report.has_items:
        warn_of_flags_that_need_spans(given)
    if not has_drawn and not reader.has_failed:
        skipped = "".join(f"; {count:,} skipped ({reason})" for reason, count in (+report.skipped).items())
        print_stderr(f"found no agent run to show{skipped}")
    return 1 if reader.has_failed else 0


def _draw(items: Iterable[Item], turns: bool) -> bool:
    printer = ItemPrinter()
    for item in items:
        printer.draw(item, turns=turns)
    return printer.has_drawn
