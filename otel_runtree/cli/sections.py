"""A command group whose help lists its commands under headings, and which imports a command only when it is used."""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Mapping, Sequence
from typing import Any

import click


class SectionedGroup(click.Group):
    """`sections` has the names of the commands under each heading, and `lazy` the `module:name` of those to import."""

    def __init__(
        self, *arguments: Any, sections: Mapping[str, Sequence[str]], lazy: Mapping[str, str], **named: Any
    ) -> None:
        super().__init__(*arguments, **named)
        self.sections, self._lazy = sections, lazy

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return pkgutil.resolve_name(self._lazy[cmd_name]) if cmd_name in self._lazy else self.commands.get(cmd_name)

    def list_commands(self, ctx: click.Context) -> list[str]:
        listed = [name for names in self.sections.values() for name in names]
        return list(dict.fromkeys([*listed, *self.commands]))

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.list_commands(ctx)))
        for heading, names in self.sections.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), _summary(self.get_command(ctx, name))) for name in names])


def _summary(command: click.Command | None) -> str:
    """The first paragraph of the command's own help. Click's own summary would be cut to one line."""
    assert command and command.help
    return inspect.cleandoc(command.help).partition("\n\n")[0]
