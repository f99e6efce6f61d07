"""The `otel-runtree` command. A command's module is imported only when it runs."""

from __future__ import annotations

import gc
import io
import sqlite3
import sys
from functools import partial
from typing import Any

import click

from otel_runtree.cli.sections import SectionedGroup
from otel_runtree.cli.terminal import escape_controls, replace_closed_streams
from otel_runtree.model.settings import SettingError

_SECTIONS = {
    "1. Collect runs": ("demo", "convert", "serve"),
    "2. Read them": ("view", "show", "stats"),
    "3. Label them": ("select", "annotate", "labels", "judge"),
    "4. Make test cases, and check a change": ("export", "diff"),
    "Troubleshoot and erase": ("explain", "refused", "forget"),
    "For coding agents": ("task", "skill"),
}
# These commands hold many objects until they end. At Python 3.11's default threshold of 700, the garbage collector
# takes over a quarter of the time for a trace of 50,000 spans, or for a diff of 40,000 cases.
_HOLD_MANY_OBJECTS = ("convert", "diff", "forget")
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
# These commands read no stored runs, and `task` runs in a coding agent's hooks, where it must start at once.
_LEAVE_CACHES_ALONE = ("task", "skill", "refused")


class _Commands(SectionedGroup):
    def main(self, *arguments: Any, **named: Any) -> Any:
        replace_closed_streams()
        return super().main(*arguments, **named)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SettingError as error:
            raise click.UsageError(escape_controls(str(error))) from None
        except sqlite3.OperationalError as error:
            # Every command that reads runs writes their index first, so that is where a full disk shows.
            if error.sqlite_errorname.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
                raise click.ClickException(f"cannot write the index of the runs: {error}; is the disk full?") from None
            raise


@click.group(
    cls=_Commands,
    sections=_SECTIONS,
    lazy={name: f"{__name__}.{name}:{name}" for names in _SECTIONS.values() for name in names},
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(package_name="otel-runtree")
@click.pass_context
def main(context: click.Context) -> None:
    """Turn an AI agent's OpenTelemetry spans into a run tree and a clean conversation.

    Start with `otel-runtree demo`, and then `otel-runtree view runs/`. To record your own agent in Python, call
    `otel_runtree.attach("runs/")` in it. Each run is stored as a JSON object, which is called an item.

    Every command has a --help of its own.
    """
    # A command that has done its work must not fail because the terminal's encoding lacks a character.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if context.invoked_subcommand in _HOLD_MANY_OBJECTS:
        context.call_on_close(partial(gc.set_threshold, *gc.get_threshold()))
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if context.invoked_subcommand not in _LEAVE_CACHES_ALONE:
        from otel_runtree.analysis.caches import clear_deleted

        clear_deleted()
