"""`otel-runtree refused`."""

from __future__ import annotations

from datetime import UTC, datetime
from pathlib import Path

import click
import msgspec

from otel_runtree.cli.terminal import one_line, print_stderr
from otel_runtree.drivers.live.journal import refusals
from otel_runtree.drivers.sidecar.settings import default_states


@click.command()
@click.argument("ids", nargs=-1)
@click.option(
    "--state",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    envvar="OTEL_RUNTREE_STATE",
    help="The state folder of a sidecar or of agents.  [default: those of sidecars started without --state]",
)
@click.option("--retry", is_flag=True, help="Send them again, or convert them again.")
@click.option("--discard", is_flag=True, help="Delete them.")
@click.option("--json", "as_json", is_flag=True, help="List them as JSON Lines.")
def refused(ids: tuple[str, ...], state: Path | None, retry: bool, discard: bool, as_json: bool) -> None:
    """List, retry or discard what could not be delivered.

    These are the items that a target refused and the traces that could not be converted: all, or those that IDS name.
    It works while the sidecar runs.
    """
    if retry and discard:
        raise click.UsageError("choose one of --retry and --discard")
    states = [state] if state else sorted(default_states().glob("*"))
    folders = [folder for state_folder in states for folder in refusals.journal_folders(state_folder)]
    if not folders:
        raise click.UsageError(f"there is no journal in {state or default_states()}; name its folder with --state")
    by_folder = {
        folder: [refusal for refusal in refusals.refusals(folder) if not ids or refusal.id in ids] for folder in folders
    }
    chosen = [refusal for in_folder in by_folder.values() for refusal in in_folder]
    if unknown := set(ids).difference(refusal.id for refusal in chosen):
        raise click.UsageError(f"{one_line(min(unknown))} is not among the refused")
    for refusal in chosen:
        click.echo(_as_json(refusal) if as_json else _as_line(refusal))
    if not chosen:
        print_stderr("nothing was refused")
    elif retry or discard:
        for folder, in_folder in by_folder.items():
            (refusals.retry if retry else refusals.discard)(folder, in_folder)
        print_stderr(
            f"{len(chosen)} " + ("queued, for the running process or the next one to start" if retry else "deleted")
        )


def _as_line(refusal: refusals.Refusal) -> str:
    return one_line("  ".join([_time(refusal), refusal.id, refusal.target or "(not converted)", refusal.cause]))


def _as_json(refusal: refusals.Refusal) -> bytes:
    return msgspec.json.encode(msgspec.structs.asdict(refusal) | {"time": _time(refusal)})


def _time(refusal: refusals.Refusal) -> str:
    return datetime.fromtimestamp(refusal.time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
