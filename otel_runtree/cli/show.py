"""`otel-runtree show`."""

from __future__ import annotations

import sys
from typing import Any

import click

from otel_runtree.cli.drawing import ItemPrinter
from otel_runtree.cli.flags import warn_of_flags_that_need_spans
from otel_runtree.cli.item_reader import ItemReader, reads_paths
from otel_runtree.cli.terminal import print_stderr, print_stderr_line
from otel_runtree.drivers.offline.report import Report


@click.command()
@click.option("--turns/--no-turns", default=True, help="Print the turns after each tree.")
@reads_paths
def show(paths: tuple[str, ...], turns: bool, **given: Any) -> None:
    """Print each run's tree and turns.

    PATHS are files or folders of items, or of anything else that `convert` reads, or - for the standard input.
    """
    reader, printer = ItemReader(given), ItemPrinter()
    report = Report(reader.fail, print_stderr_line)
    for item in reader.read(paths, report):
        printer.draw(item, turns=turns)
    if report.has_items:
        warn_of_flags_that_need_spans(given)
    if not printer.has_drawn and not reader.has_failed:
        skipped = "".join(f"; {count:,} skipped ({reason})" for reason, count in (+report.skipped).items())
        print_stderr(f"found no agent run to show{skipped}")
    sys.exit(1 if reader.has_failed else 0)
