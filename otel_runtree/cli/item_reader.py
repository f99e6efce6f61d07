"""What the commands that read items share: the paths and settings of `convert`, and a reader for them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import click

from otel_runtree.analysis.caches import clear_deleted
from otel_runtree.cli.flags import Command, flags_for
from otel_runtree.cli.terminal import one_line, print_stderr_line
from otel_runtree.drivers.offline.building import ConvertSettings
from otel_runtree.drivers.offline.convert import finished_traces
from otel_runtree.drivers.offline.inputs import Input, local_path
from otel_runtree.drivers.offline.report import Report
from otel_runtree.model.item import Item
from otel_runtree.model.settings import resolve
from otel_runtree.pipeline.build import ItemBuilder, ItemSettings
from otel_runtree.storage import buckets


def _local_paths(context: click.Context, parameter: click.Parameter, paths: Sequence[str]) -> tuple[str, ...]:
    local = []
    for path in paths:
        try:
            # Click reads the options before the arguments, so a command that has this one has its value by now.
            local.append(local_path(path, context.params.get("sink_ca")))
        except OSError as error:
            raise click.ClickException(one_line(f"{path}: {error}")) from None
        finally:
            # Bringing a bucket's copy up to date may have deleted files, even all of them.
            if path.startswith(buckets.SCHEME):
                clear_deleted()
    return tuple(local)


def paths_argument(command: Command) -> Command:
    """Files, folders and `-`. An `s3://` address arrives as the path of its copy."""
    kind = click.Path(readable=False, allow_dash=True)
    return click.argument("paths", nargs=-1, required=True, type=kind, callback=_local_paths)(command)


def reads_paths(command: Command) -> Command:
    return paths_argument(flags_for(ConvertSettings, ItemSettings)(command))


class ItemReader:
    def __init__(self, given: Mapping[str, Any], builder: ItemBuilder | None = None) -> None:
        self._settings = resolve(ConvertSettings, given)
        self._builder = builder or ItemBuilder(resolve(ItemSettings, given))
        self.has_failed = False

    def read(self, paths: Sequence[str | Input], report: Report) -> Iterator[Item]:
        traces = finished_traces(
            paths, self._settings.by, self._builder, report, follow_links=self._settings.follow_links
        )
        return (finished.item for finished in traces)

    def fail(self, problem: object) -> None:
        self.has_failed = True
        print_stderr_line(problem)
