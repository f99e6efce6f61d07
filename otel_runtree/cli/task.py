"""`otel-runtree task`: usage and cost per stage of a coding task."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from otel_runtree import tasks
from otel_runtree.analysis.display import figures
from otel_runtree.cli.flags import flags_for
from otel_runtree.cli.sections import SectionedGroup
from otel_runtree.cli.terminal import one_line, print_stderr
from otel_runtree.model.item_parts import Usage
from otel_runtree.tasks.events import Totals
from otel_runtree.tasks.hooks import run_hook
from otel_runtree.tasks.ledger import LedgerSettings
from otel_runtree.tasks.moves import FIRST_STAGE, MoveSettings, record
from otel_runtree.tasks.transcript import AGENTS

_SECTIONS = {"Record": ("hooks", "create", "move", "rm"), "Report": ("show", "list", "export")}
_UNKNOWN = "-"
_FIGURES = ("duration", "tokens in", "tokens out", "cost")

_json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class _TaskCommands(SectionedGroup):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except tasks.TaskError as error:
            print_stderr(error)
            ctx.exit(1)


# The flags of `export` load the item builder and the sinks, which would slow every move, so it is imported lazily.
@click.group(cls=_TaskCommands, sections=_SECTIONS, lazy={"export": "otel_runtree.cli.task_export:export"})
def task() -> None:
    """Record usage and cost per stage of a coding task."""


def _move_flags(command: Callable[..., None]) -> Callable[..., None]:
    for flag in (
        _json_flag,
        click.option("--actor", help="Record this in place of the session id."),
        click.option("--cost", type=click.FloatRange(0), metavar="DOLLARS", help="Record this cost."),
        click.option("--tokens-out", type=click.IntRange(0), metavar="N", help="Record this many output tokens."),
        click.option("--tokens-in", type=click.IntRange(0), metavar="N", help="Record this many input tokens."),
        click.option("--model", help="Record this in place of the transcript's latest model."),
        flags_for(MoveSettings),
    ):
        command = flag(command)
    return command


@task.command()
@click.argument("slug")
@click.argument("stage", default=FIRST_STAGE)
@_move_flags
def create(slug: str, stage: str, as_json: bool, **given: Any) -> None:
    """Begin a task, and count usage from here on."""
    _print_event(record(slug, stage, given, source="cli", must_be_new=True), as_json)


@task.command()
@click.argument("slug")
@click.argument("stage")
@_move_flags
def move(slug: str, stage: str, as_json: bool, **given: Any) -> None:
    """Move a task to STAGE, with the usage since its last move."""
    _print_event(record(slug, stage, given, source="cli"), as_json)


@task.command()
@click.argument("slug")
@flags_for(LedgerSettings)
@_json_flag
def show(slug: str, state: str | None, as_json: bool) -> None:
    """Print a task's stages, with totals."""
    shown = tasks.show(slug, state=state)
    if as_json:
        click.echo(json.dumps(shown.to_dict()))
        return
    rows = [[event.from_stage, event.to_stage, event.actor, event.model, *_figures(event)] for event in shown.events]
    if shown.since_last_move:
        rows.append([shown.stage, None, None, None, *_figures(shown.since_last_move)])
    _print_table(("from", "to", "actor", "model"), [*rows, ["total", "", "", "", *_figures(shown.totals)]])
    if shown.totals.unpriced_calls:
        click.echo(f"Model calls with no known price, which the total lacks: {shown.totals.unpriced_calls}")
    if shown.totals.moves_without_usage:
        click.echo(f"Moves with unknown figures, which the total lacks: {shown.totals.moves_without_usage}")


@task.command("list")
@flags_for(LedgerSettings)
@_json_flag
def list_tasks(state: str | None, as_json: bool) -> None:
    """Print every task, with its stage and totals."""
    listed = tasks.list_tasks(state=state)
    if as_json:
        click.echo(json.dumps([entry.to_dict() for entry in listed]))
    else:
        rows = [[entry.slug, entry.stage, entry.events[-1].time, *_figures(entry.totals)] for entry in listed]
        _print_table(("task", "stage", "since"), rows)


@task.command("rm")
@click.argument("slug")
@flags_for(LedgerSettings)
@_json_flag
def remove(slug: str, state: str | None, as_json: bool) -> None:
    """Delete a task and its events from the ledger."""
    removed = tasks.remove(slug, state=state)
    message = f"{removed.slug}: removed (stage {removed.stage}, cost {_figures(removed.totals)[-1] or _UNKNOWN})"
    click.echo(json.dumps(removed.to_dict()) if as_json else one_line(message))


@task.command()
@click.option("--install/--uninstall", default=None, help="Add them to the project in this folder, or take them out.")
@click.option(
    "--agent",
    "agents",
    type=click.Choice(list(AGENTS)),
    multiple=True,
    help="The agent to set up.  [default: those that the project has files of, or else claude-code]",
)
@flags_for(LedgerSettings)
def hooks(install: bool | None, agents: Sequence[str], state: str | None) -> None:
    """Print or install the hooks and instructions that make capture automatic."""
    # Imported here so that a move does not load it.
    from otel_runtree.tasks.project_setup import ProjectSetup

    setup = ProjectSetup(Path.cwd(), agents, state)
    click.echo(setup.preview() if install is None else setup.install() if install else setup.uninstall())


@task.command(hidden=True)
@click.argument("agent", type=click.Choice(list(AGENTS)))
@flags_for(LedgerSettings)
def hook(agent: str, state: str | None) -> None:
    """What the installed hooks run. It always exits 0, and prints nothing that the agent would give to its model."""
    try:
        warnings = run_hook(AGENTS[agent], b"" if sys.stdin.isatty() else sys.stdin.buffer.read(), state)
    except Exception as error:
        warnings = [f"the hook did nothing: {error}"]
    for warning in warnings:
        print_stderr(warning)


def _print_event(event: tasks.Event, as_json: bool) -> None:
    for warning in event.warnings:
        print_stderr(warning)
    _, tokens_in, tokens_out, cost = (figure or _UNKNOWN for figure in _figures(event))
    change = f"{event.from_stage} -> {event.to_stage}" if event.from_stage else event.to_stage
    usage = f"model {event.model or _UNKNOWN}, tokens in {tokens_in}, out {tokens_out}, cost {cost}"
    click.echo(json.dumps(event.to_dict()) if as_json else one_line(f"{event.task}: {change} ({usage})"))


def _figures(usage: tasks.Event | Totals) -> list[str | None]:
    counts = [None if count is None else f"{count:,}" for count in (usage.tokens_in, usage.tokens_out)]
    cost = (
        None if usage.cost is None else figures.dollars(Usage(cost_usd=usage.cost, unpriced_calls=usage.unpriced_calls))
    )
    return [None if usage.duration_ms is None else figures.duration(usage.duration_ms), *counts, cost]


def _print_table(names: Sequence[str], rows: Sequence[Sequence[str | None]]) -> None:
    # Imported here so that a move does not load rich.
    from otel_runtree.cli.tables import aligned

    cells = [[_UNKNOWN if cell is None else cell for cell in row] for row in rows]
    header, *lines = aligned([[*names, *_FIGURES], *cells], "<" * len(names) + ">" * len(_FIGURES))
    click.secho(header, bold=True)
    for line in lines:
        click.echo(line)
