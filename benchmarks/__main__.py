"""Run every benchmark, or those named, and print a Markdown table."""

import subprocess
import sys

import click

from benchmarks import (
    analysis,
    converting,
    diff,
    forget,
    in_process,
    overload,
    scaling,
    sidecar,
    sidecar_limits,
    transcripts,
    viewer,
)

GROUPS = {
    "in-process": in_process.measure,
    "cold-start": in_process.cold_start,
    "overload": overload.measure,
    "convert": converting.measure,
    "command": converting.command,
    "sidecar": sidecar.measure,
    "baseline": sidecar.beside_baseline,
    "workers": sidecar.workers,
    "limits": sidecar_limits.measure,
    "transcripts": transcripts.measure,
    "scaling": scaling.measure,
    "analysis": analysis.measure,
    "diff": diff.measure,
    "forget": forget.measure,
    "viewer": viewer.measure,
    "soak": sidecar.soak,
}


@click.command(help=__doc__)
@click.argument("groups", nargs=-1, type=click.Choice(list(GROUPS)))
@click.option("--no-header", is_flag=True, hidden=True)
def main(groups: tuple[str, ...], no_header: bool) -> None:
    if not no_header:
        click.echo("| Measure | Ours | Peer | Ratio | Goal |\n|---|---|---|---|---|")
    if len(groups) == 1:
        for row in GROUPS[groups[0]]():
            click.echo(row)
        return
    # Each group has a process of its own, since a child's peak memory starts from its parent's.
    for group in groups or GROUPS:
        subprocess.run([sys.executable, "-m", "benchmarks", "--no-header", group], check=True)


main()
