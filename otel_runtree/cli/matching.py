"""What `stats`, `select` and `export` share: `--where` and `--since`, and the index that answers them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import click

from otel_runtree.analysis.index import CURRENT, Index
from otel_runtree.analysis.label_tables import load_labels
from otel_runtree.analysis.rows import utc_time
from otel_runtree.cli.flags import Command, warn_of_flags_that_need_spans
from otel_runtree.cli.progress import ProgressLine
from otel_runtree.cli.terminal import counted, print_stderr, print_stderr_line
from otel_runtree.drivers.offline.building import ConvertSettings
from otel_runtree.model.item import Item
from otel_runtree.model.settings import resolve
from otel_runtree.pipeline.build import ItemSettings

_AGE = re.compile(r"(\d+(?:\.\d+)?) ?(min|[smhdw])")
_UNITS = {"s": "seconds", "m": "minutes", "min": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def time_of(text: str) -> str:
    """A date, a time or an age such as `36h`, as the index writes times. Raises ValueError."""
    try:
        if age := _AGE.fullmatch(text):
            return utc_time(datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: float(age[1])}))
        return utc_time(datetime.fromisoformat(text))
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is no date (2026-03-01), time (2026-03-01T14:00) or age (90min, 24h, 7d)") from None


def filters_items(command: Command) -> Command:
    """Add `--where` and `--since`. `Matches` takes them from the command's keyword arguments."""
    where = click.option(
        "--where", metavar="SQL", help="Only runs that meet this condition, as in \"status = 'error' AND cost > 0.1\"."
    )
    since = click.option(
        "--since", metavar="TIME", type=time_of, help="Only runs since this date or time (UTC), or this long ago: 24h."
    )
    return where(since(command))


ids_option = click.option(
    "--id",
    "ids",
    metavar="ID",
    multiple=True,
    help="Only the run with this id, or whose id starts so. It can be repeated.",
)


class Matches:
    """The items that a command's paths, `--where`, `--since` and settings select. It prints what cannot be read."""

    def __init__(self, paths: Sequence[str], given: Mapping[str, Any], *, tells_of_stale: bool = True) -> None:
        settings = resolve(ConvertSettings, given)
        self.index = Index(paths, resolve(ItemSettings, given), settings.by, settings.follow_links)
        click.get_current_context().call_on_close(self.index.close)
        where = given.get("where")
        if where is not None and not self.index.version:
            # A mistake in the condition is reported before the long first reading, not after it.
            self.index.where(where)
        progress = ProgressLine()
        try:
            self.index.update(progress.show)
        finally:
            progress.clear()
        if self.index.has_stored_items:
            warn_of_flags_that_need_spans(given)
        self.has_failed = False
        labels = load_labels(self.index)
        if labels.stale_ids and tells_of_stale:
            runs = counted(len(labels.stale_ids), "run")
            print_stderr(f"left out the stale labels of {runs}, which changed after labelling; `labels` lists them")
        for problem in (*self.index.problems, *labels.problems):
            self.fail(problem)
        self.condition = CURRENT if where is None else self.index.where(where)
        if ids := given.get("ids"):
            self.condition += f" AND {self.index.with_ids(ids)}"
        if since := given.get("since"):
            self.condition += f" AND number IN (SELECT number FROM items WHERE started_at >= '{since}')"

    def fail(self, problem: object) -> None:
        self.has_failed = True
        print_stderr_line(problem)

    def __iter__(self) -> Iterator[Item]:
        """Oldest first, one at a time, and only the newest revision of each."""
        return self.index.items(self.condition)
