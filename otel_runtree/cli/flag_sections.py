"""A command whose help lists its flags under headings: the main ones first, and the shared settings last."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import click

from otel_runtree.drivers.offline.building import ConvertSettings
from otel_runtree.pipeline.build import ItemSettings
from otel_runtree.pipeline.privacy.redact import RedactionSettings
from otel_runtree.pipeline.sampling import SelectionSettings
from otel_runtree.sinks.settings import SinkSettings

# `ItemSettings` inherits the first two groups, so it comes after them and lists only what they leave.
_SHARED_SETTINGS: dict[str, tuple[Any, ...]] = {
    "privacy": (RedactionSettings,),
    "sampling": (SelectionSettings,),
    "making items from spans": (ConvertSettings, ItemSettings),
    "targets": (SinkSettings,),
}
_VARIABLES = "A shared setting can also be an environment variable: --sample-rate is OTEL_RUNTREE_SAMPLE_RATE."
# The longest flag of the shared settings is this wide, and its help should still start on its own line.
_FLAG_COLUMN_WIDTH = 32


class SectionedCommand(click.Command):
    """`sections` has the flags under each heading, with spaces between them. The rest are under "Other options"."""

    def __init__(self, *arguments: Any, sections: Mapping[str, str], **named: Any) -> None:
        super().__init__(*arguments, **named)
        self.sections, self.epilog = sections, _VARIABLES

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        left = {option.opts[0]: option for option in self.get_params(ctx) if isinstance(option, click.Option)}
        own = {heading: [left.pop(flag) for flag in flags.split()] for heading, flags in self.sections.items()}
        shared = {}
        for topic, groups in _SHARED_SETTINGS.items():
            flags = (f"--{field.name.replace('_', '-')}" for group in groups for field in dataclasses.fields(group))
            shared[f"Shared settings for {topic}"] = [left.pop(flag) for flag in flags if flag in left]
        for heading, options in (own | {"Other options": list(left.values())} | shared).items():
            if rows := _rows(options, ctx):
                with formatter.section(heading):
                    formatter.write_dl(rows, col_max=_FLAG_COLUMN_WIDTH)


def _rows(options: Iterable[click.Option], ctx: click.Context) -> list[tuple[str, str]]:
    """A switch is written `--[no-]content`, since its two spellings in full would take a line of their own."""
    return [
        (f"--[no-]{option.opts[0].removeprefix('--')}" if option.secondary_opts else record[0], record[1])
        for option in options
        if (record := option.get_help_record(ctx))
    ]
