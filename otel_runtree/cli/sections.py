"""A command group whose help lists its commands by task."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import click


class SectionedGroup(click.Group):
    """`sections` gives the names of the commands under each heading. A command's summary is wrapped, and never cut."""

    def __init__(self, *arguments: Any, sections: Mapping[str, Sequence[str]], **named: Any) -> None:
        super().__init__(*arguments, **named)
        self.sections = sections

    def list_commands(self, ctx: click.Context) -> list[str]:
        listed = [name for names in self.sections.values() for name in names]
        return list(dict.fromkeys([*listed, *self.commands]))

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.list_commands(ctx)))
        for heading, names in self.sections.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), _summary(self.get_command(ctx, name))) for name in names])


def _summary(command: click.Command | None) -> str:
    """The first paragraph of the command's own help."""
    assert command and command.help
    return inspect.cleandoc(command.help).partition("\n\n")[0]
