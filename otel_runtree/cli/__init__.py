"""The `otel-runtree` command. A command's module is imported only when it runs."""

from __future__ import annotations

import io
import sys
from importlib import import_module
from typing import Any

import click

from otel_runtree.cli.closed_streams import replace_closed_streams
from otel_runtree.cli.terminal import plain
from otel_runtree.settings import SettingError

_COMMANDS = (
    "demo",
    "convert",
    "show",
    "explain",
    "view",
    "stats",
    "select",
    "export",
    "serve",
    "refused",
    "annotate",
    "labels",
    "task",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name) if cmd_name in _COMMANDS else None

    def main(self, *arguments: Any, **named: Any) -> Any:
        replace_closed_streams()
        return super().main(*arguments, **named)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SettingError as error:
            raise click.UsageError(plain(str(error))) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="otel-runtree")
def main() -> None:
    """Turn an AI agent's OpenTelemetry spans into a run tree and a clean conversation."""
    # A command that has done its work must not fail because the terminal's encoding lacks a character.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
