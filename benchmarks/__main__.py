"""Run every benchmark, or those named, and print a Markdown table."""

import click

from benchmarks import analysis, converting, in_process, overload, scaling, sidecar, sidecar_limits, transcripts, viewer

GROUPS = {
    "in-process": in_process.measure,
    "overload": overload.measure,
    "convert": converting.measure,
    "sidecar": sidecar.measure,
    "workers": sidecar.workers,
    "limits": sidecar_limits.measure,
    "transcripts": transcripts.measure,
    "scaling": scaling.measure,
    "analysis": analysis.measure,
    "viewer": viewer.measure,
    "soak": sidecar.soak,
}


@click.command(help=__doc__)
@click.argument("groups", nargs=-1, type=click.Choice(list(GROUPS)))
def main(groups: tuple[str, ...]) -> None:
    click.echo("| Measure | Ours | Peer | Ratio | Goal |\n|---|---|---|---|---|")
    for group in groups or GROUPS:
        for row in GROUPS[group]():
            click.echo(row)


main()
