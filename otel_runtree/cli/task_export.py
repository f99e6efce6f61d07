"""`otel-runtree task export`."""

from __future__ import annotations

from typing import Any

import click

from otel_runtree import tasks
from otel_runtree.cli.flags import flags_for
from otel_runtree.sinks.settings import SinkSettings
from otel_runtree.tasks.ledger import LedgerSettings
from otel_runtree.tree.settings import ItemSettings


@click.command()
@click.argument("slug")
@click.option("--to", metavar="TARGET", multiple=True, help="Where to write the item.  [default: standard output]")
@flags_for(LedgerSettings, ItemSettings, SinkSettings)
def export(slug: str, to: tuple[str, ...], **settings: Any) -> None:
    """Write a task as one item whose stages are runs."""
    tasks.export(slug, *(to or ["-"]), **settings)
