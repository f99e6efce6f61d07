"""`otel-runtree task export`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import click

from otel_runtree import tasks
from otel_runtree.cli.flag_sections import SectionedCommand
from otel_runtree.cli.flags import flags_for
from otel_runtree.model.settings import resolve, setting
from otel_runtree.pipeline.build import ItemSettings
from otel_runtree.sinks.settings import SinkSettings
from otel_runtree.tasks.ledger import LedgerSettings


@dataclass(frozen=True)
class _Targets:
    to: tuple[str, ...] = setting((), "A target, as for `convert`.  [default: standard output]", many=True)


@click.command(cls=SectionedCommand, sections={"Main options": "--to --state"})
@click.argument("slug")
@flags_for(_Targets, LedgerSettings, ItemSettings, SinkSettings)
def export(slug: str, to: tuple[str, ...] | None, **settings: Any) -> None:
    """Write a task as one item whose stages are runs."""
    tasks.export(slug, *dict.fromkeys(resolve(_Targets, {"to": to}).to or ["-"]), **settings)


# Each move stored its cost at that day's prices, so an export has no use for `--prices`.
export.params = [flag for flag in export.params if flag.name != "prices"]
